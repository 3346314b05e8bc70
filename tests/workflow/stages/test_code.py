import sys

from mrdf.workflow.stages.code import PACKAGE, stage_sources
from tests.helpers import run


def uses(stage):
    return {path.relative_to(PACKAGE).as_posix() for path in stage_sources(stage)}


def test_training_depends_on_the_model_and_not_on_pages_or_serving():
    assert {"models/paper/cfft.py", "training/loop.py", "data/text/vocabulary.py"} <= uses("train")
    assert not any(name.startswith(("study/", "service/", "registry/")) for name in uses("train") | uses("final"))
    assert "study/templates/study.html" in uses("report")


def test_imports_point_one_way(tmp_path):
    def loaded(module):
        return set(run(tmp_path, sys.executable, "-c", f"import sys, {module}; print(*sys.modules)").stdout.split())

    orchestration = {"dvc", "prefect", "mlflow", "great_expectations"}
    assert not loaded("mrdf.training.run") & orchestration
    assert not loaded("mrdf.service.server") & {"torch", "pandas", "jieba", "nltk", *orchestration}
    assert not loaded("mrdf.cli.app") & {"numpy", "pydantic"}
