"""Slow drills of whole workspaces. `make drills` gives them namespaces of their own."""

import fcntl
import shutil
import socket
import struct

import pytest

from tests.drills.tools import silent
from tests.helpers import run, set_params

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@pytest.fixture(scope="session", autouse=True)
def loopback_only():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("The drills need a network of loopback alone. Run `make drills`.")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", IFF_UP))


@pytest.fixture(scope="session")
def first(tmp_path_factory):
    """A workspace with a champion, whose next `dvc repro` has every stage to run."""
    folder = tmp_path_factory.mktemp("drills") / "first"
    settings = ["phantom.cases=240", "split.folds=2", "train.epochs=6", "train.batch_size=8", "ablations={}"]
    run(folder.parent, "mrdf", "init", folder, *(f"--set={item}" for item in settings), "--set=train.precision=fp32")
    silent(folder, "dvc", "repro", "register")
    set_params(folder, phantom={"cases": 101}, train={"epochs": 4})
    return folder


@pytest.fixture(scope="session")
def undisturbed(first):
    folder = shutil.copytree(first, first.with_name("undisturbed"))
    silent(folder, "dvc", "repro", OMP_NUM_THREADS="1")
    return folder


@pytest.fixture
def waiting(first, tmp_path):
    return shutil.copytree(first, tmp_path / "waiting")
