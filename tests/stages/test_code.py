import sys

from mrdf.stages.code import PACKAGE, stage_sources
from tests.helpers import run


def uses(stage):
    return {path.relative_to(PACKAGE).as_posix() for path in stage_sources(stage)}


def test_training_depends_on_the_model_and_not_on_pages_or_serving():
    assert {"models/cfft.py", "training/loop.py", "data/vocabulary.py"} <= uses("train")
    assert not any(name.startswith(("pages/", "serving/", "tracking/")) for name in uses("train") | uses("final"))
    assert "pages/templates/study.html" in uses("report")


def test_imports_point_one_way(tmp_path):
    def loaded(module):
        return set(run(tmp_path, sys.executable, "-c", f"import sys, {module}; print(*sys.modules)").stdout.split())

    orchestration = {"dvc", "prefect", "mlflow", "great_expectations"}
    assert not loaded("mrdf.training.run") & orchestration
    assert not loaded("mrdf.serving.server") & {"torch", "pandas", "jieba", "nltk", *orchestration}
    assert not loaded("mrdf.cli") & {"numpy", "pydantic"}
