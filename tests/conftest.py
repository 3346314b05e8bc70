"""One real `dvc repro` of a small phantom, which the tests of every later step share."""

import shutil

import pytest

import mrdf
from mrdf.data.phantom import DISCS
from tests.helpers import run

SMALL = ["phantom.cases=240", "split.folds=2", "split.holdout=0.25", "train.epochs=10", "train.batch_size=8"]
# So that PyTorch's figures can be compared closely with the bundle's, on any CPU.
SMALL += ["train.precision=fp32"]


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Read only. Tests that change a workspace take `workspace`."""
    folder = tmp_path_factory.mktemp("trained") / "demo 工作区"
    run(folder.parent, "mrdf", "init", folder, *(f"--set={setting}" for setting in SMALL))
    run(folder, "dvc", "repro")
    return folder


@pytest.fixture
def workspace(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copy")


@pytest.fixture(scope="session")
def bundle(trained):
    return trained / "work/bundle"


@pytest.fixture(scope="session")
def predictor(bundle):
    return mrdf.Predictor(bundle)


@pytest.fixture(scope="session")
def case_files(trained):
    return lambda number: {view: trained / f"data/phantom/images/synthetic-{number:05}-{view}.jpg" for view in DISCS}
