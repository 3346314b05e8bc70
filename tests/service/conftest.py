import shutil
from types import SimpleNamespace

import pytest

from mrdf.core import paths
from mrdf.data.records import Records
from mrdf.service.recorder import Recorder
from mrdf.service.routes import create_app
from mrdf.service.worklist import Source, Worklist
from tests.helpers import write_rows
from tests.service.tools import chromium, running


@pytest.fixture
def served(predictor):
    """Assign to its `predictor` to switch the model, as a promotion does."""
    return SimpleNamespace(predictor=predictor)


@pytest.fixture
def service(served):
    with running(create_app(lambda: served.predictor)) as address:
        yield address


@pytest.fixture
def sheet(tmp_path, case_files, monkeypatch):
    """Cases A, B and C, in the working folder. C lacks views, so it is flagged."""
    monkeypatch.chdir(tmp_path)
    rows = [["case_id", "patient_id", *case_files(0)]]
    for number, name in enumerate("ABC", start=1):
        files = [shutil.copy(path, f"{name}-{view}.jpg") for view, path in case_files(number).items()]
        rows.append([name, f"patient-{name}", *(files if name != "C" else [files[0], "", "", "", ""])])
    return write_rows(tmp_path / "morning.csv", rows)


@pytest.fixture
def room_app(served, sheet, monkeypatch):
    monkeypatch.setattr("mrdf.service.worklist.POLL_SECONDS", 0.1)

    def create(record=True, token=None, source=sheet):
        recorder = Recorder(Records(paths.RECORDS) if record else None)
        worklist = Worklist(Source(source), lambda: served.predictor, recorder)
        return create_app(lambda: served.predictor, token, recorder, worklist)

    return create


@pytest.fixture
def room(room_app):
    """A service that records, with `sheet` as its worklist."""
    with running(room_app()) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium on the PATH")
    with chromium() as launched:
        yield launched
