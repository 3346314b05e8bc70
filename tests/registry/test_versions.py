import shutil
import sys
from pathlib import Path
from tempfile import mkdtemp

import mlflow
import pytest

from mrdf.registry import model_files
from mrdf.registry.history import GATE_TAG
from mrdf.registry.promotion import waiting_versions
from tests.registry.stand_ins import add_version, served


def test_a_withdrawn_model_that_is_deleted_and_registered_again_is_still_withdrawn(rolled_back):
    rolled_back.client.delete_model_version(rolled_back.name, "3")
    number = add_version(rolled_back, "bad")
    assert number == "5" and rolled_back.versions()[number].withdrawn


def test_a_second_rollback_goes_further_back(rolled_back):
    for bundle_id in ("better", "best"):
        rolled_back.set_champion(add_version(rolled_back, bundle_id), "Passed.")
    assert [rolled_back.roll_back(), rolled_back.roll_back()] == [("5", "6"), ("1", "5")]
    assert rolled_back.past_champions() == ["1"] and "previous" not in rolled_back.aliases()


def test_outside_a_workspace_mlflows_setting_names_the_store_and_nothing_is_written(rolled_back, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", rolled_back.client.tracking_uri)
    (tmp_path / "outside").mkdir()
    monkeypatch.chdir(tmp_path / "outside")
    assert served(f"models:/{rolled_back.name}@champion") == ("good", "1")
    assert list(Path().iterdir()) == []


def test_refreshed_code_loads_and_a_kill_leaves_the_old_code_whole(rolled_back, tmp_path, monkeypatch):
    def load():
        # MLflow unquotes the path of a model that it loads in place, which a `%25` does not survive.
        return mlflow.pyfunc.load_model(shutil.copytree(folder, mkdtemp(dir=tmp_path), dirs_exist_ok=True))

    def killed(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr("mrdf.Predictor", lambda bundle: Path(bundle, "id").read_text())
    folder = rolled_back.versions()["1"].folder
    shutil.rmtree(rolled_back.versions()["3"].folder)
    (folder / "pyfunc_model.py").write_text("import mrdf.moved_away")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model_files, "write_text", killed)
        rolled_back.refresh_code()
    with pytest.raises(Exception, match="moved_away"):
        load()
    assert rolled_back.refresh_code() == ["1"]
    assert load().unwrap_python_model().predictor == "good"
    assert len(list(folder.glob("code*"))) == len(list(folder.glob("*.py"))) == 1


def test_a_flow_judges_again_the_latest_versions_that_lacked_evidence_and_never_a_withdrawn_one(rolled_back):
    assert waiting_versions(rolled_back) == []
    for number, outcome in enumerate(["deferred", "deferred", "refused", "deferred", "refused"]):
        rolled_back.set_tag(version := add_version(rolled_back, f"month {number}"), GATE_TAG, outcome)
    rolled_back.set_alias("challenger", version)
    assert waiting_versions(rolled_back) == ["8", "6"]
    rolled_back.set_champion("6", "Passed the gate.")
    rolled_back.set_tag("9", GATE_TAG, "deferred")
    assert waiting_versions(rolled_back) == ["9", "8"]
