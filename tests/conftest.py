"""One real `dvc repro` of a small phantom, which the tests of every later step share."""

import os
import shutil

import pytest
from filelock import FileLock

import mrdf
from mrdf.data.phantom import DISCS
from tests.helpers import run

SMALL = ["phantom.cases=240", "split.folds=2", "split.holdout=0.25", "train.epochs=10", "train.batch_size=8"]
# So that PyTorch's figures can be compared closely with the bundle's, on any CPU.
SMALL += ["train.precision=fp32"]


def pytest_configure():
    # The tests run in two processes, whose idle threads would spin on each other's cores.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    """One process builds the shared workspace at once, while the other takes the tests that do without it."""
    needing = [item for item in items if "trained" in item.fixturenames]
    others = [item for item in items if "trained" not in item.fixturenames]
    items[:] = [*needing[:1], *others, *needing[1:]]


@pytest.fixture(scope="session")
def trained(tmp_path_factory, worker_id):
    """Read only. Tests that change a workspace take `workspace`."""
    root = tmp_path_factory.getbasetemp()
    folder = (root if worker_id == "master" else root.parent) / "demo 工作区"
    with FileLock(folder.with_name("trained.lock")):
        if not folder.exists():
            run(folder.parent, "mrdf", "init", folder, *(f"--set={setting}" for setting in SMALL))
            run(folder, "dvc", "repro")
    assert (folder / "results/report.html").exists()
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
