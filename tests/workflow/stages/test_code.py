import shutil
import sys

import pytest

from mrdf.config.params import load_params
from mrdf.core import paths, source_hash
from mrdf.core.paths import PACKAGE, TEMPLATE
from mrdf.core.source_hash import imported_sources
from mrdf.workflow.stages import code
from tests.helpers import run, set_params

STAGES = PACKAGE / "workflow/stages"


def uses(stage):
    return {path.relative_to(PACKAGE).as_posix() for path in imported_sources(STAGES / f"{stage}.py")}


def test_training_depends_on_the_model_and_not_on_sheets_pages_serving_or_the_gate():
    assert {"models/paper/cfft.py", "training/loop.py", "data/images/prepare.py", "config/recipe.py"} <= uses("train")
    apart = ("study/", "service/", "data/sheets/", "training/calibration", "config/operation", "config/evaluation")
    assert not [name for name in uses("train") | uses("final") if name.startswith(apart)]
    assert "study/templates/study.html" in uses("report")


def test_a_change_of_preparation_makes_a_new_image_cache_and_a_comment_does_not(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "mrdf", ignore=shutil.ignore_patterns("__pycache__"))
    script = "from mrdf.data.images.image_store import *; print(ImageStore(Path('cache'), ImageParams()).folder)"
    folders, source = [], tmp_path / "mrdf/data/images/prepare.py"
    for old, new in (("", ""), ('"""From', '# A note.\n"""Reworded: from'), ("BICUBIC", "BILINEAR")):
        assert old in source.read_text()
        source.write_text(source.read_text().replace(old, new))
        folders.append(run(tmp_path, sys.executable, "-c", script).stdout)
    assert folders[0] == folders[1] != folders[2]


def test_a_librarys_version_is_in_the_key_of_the_stages_that_use_it(monkeypatch):
    before = [source_hash.source_digest(STAGES / f"{stage}.py") for stage in ("train", "split")]
    installed = source_hash._version
    monkeypatch.setattr(source_hash, "_version", lambda name: "0" if name == "timm" else installed(name))
    after = [source_hash.source_digest(STAGES / f"{stage}.py") for stage in ("train", "split")]
    assert before[0] != after[0] and before[1] == after[1]


@pytest.mark.parametrize(
    ("pretrained", "file"), [("own.pth", "own.pth"), (True, "weights/vit_tiny_patch16_224.safetensors")]
)
def test_other_weights_under_the_same_name_retrain(tmp_path, monkeypatch, pretrained, file):
    monkeypatch.chdir(tmp_path)
    for name in ("params.yaml", "dvc.yaml"):
        shutil.copy(TEMPLATE / name, name)
    set_params(tmp_path, model={"pretrained": pretrained})
    paths.WEIGHTS.mkdir()
    digests = []
    for content in ("first", "first", "other"):
        (tmp_path / file).write_text(content)
        code.run(load_params())
        digests.append((paths.CODE / "files_of_candidates").read_text())
    assert digests[0] == digests[1] != digests[2]


def test_heavy_imports_wait(tmp_path):
    def loaded(module):
        return set(run(tmp_path, sys.executable, "-c", f"import sys, {module}; print(*sys.modules)").stdout.split())

    assert not loaded("mrdf.service.server") & {"torch", "pandas", "jieba", "nltk", "mlflow"}
    assert not loaded("mrdf.cli") & {"numpy", "pydantic"}
