"""A store that has lost something gets it back from the workspace, or the command stops."""

import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest
from mlflow import MlflowClient

from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import write_json
from mrdf.core.processes import end_tree
from mrdf.registry.lookup import sqlite_uri
from mrdf.workflow.servers import free_port
from tests.helpers import environment
from tests.registry.stand_ins import add_version, assert_rolled_back, open_registry, served, stand_in


def put_in_place(backup):
    Path(shutil.copy(backup, "copy.db")).replace("mlflow.db")


@pytest.mark.parametrize("backup", [None, "empty.db", "older.db"])
def test_a_process_that_is_running_restores_a_lost_or_older_database(rolled_back, backup, capsys):
    dates = [version.creation_timestamp for version in rolled_back.versions().values()]
    put_in_place(backup) if backup else Path("mlflow.db").unlink()
    assert served() == ("good", "1")
    assert "Restored the versions" in capsys.readouterr().err
    assert_rolled_back(rolled_back)
    assert [version.creation_timestamp for version in rolled_back.versions().values()] == dates
    assert add_version(rolled_back, "new") == "5"


def test_a_decision_is_recorded_on_a_restored_version(rolled_back):
    put_in_place("empty.db")
    rolled_back.log_decision("3", "gate", "the details", "the summary")
    version = rolled_back.client.get_model_version(rolled_back.name, "3")
    assert "the summary" in version.tags.values()
    assert [path.read_text() for path in Path("mlartifacts", version.run_id).rglob("gate.*.json")] == ["the details"]


def test_a_restoration_that_is_killed_after_every_write_still_ends(rolled_back, monkeypatch):
    def killed_after(method):
        def call(*arguments, **options):
            method(*arguments, **options)
            raise KeyboardInterrupt

        return call

    put_in_place("empty.db")
    writes = ["create_registered_model", "create_model_version", "delete_model_version"]
    with monkeypatch.context() as patch:
        for name in writes:
            patch.setattr(MlflowClient, name, killed_after(getattr(MlflowClient, name)))
        for _ in range(6):
            with pytest.raises(KeyboardInterrupt):
                open_registry()
    assert_rolled_back(open_registry())


def test_a_change_made_in_mlflow_is_followed_and_outlives_the_database(rolled_back):
    before = shutil.copy("mlflow.db", "before.db")
    rolled_back.client.set_registered_model_alias(rolled_back.name, "champion", "3")
    rolled_back.client.delete_model_version(rolled_back.name, "1")
    assert served() == ("bad", "3")
    put_in_place(before)
    assert served() == ("bad", "3") and list(rolled_back.versions()) == ["3"]


def test_a_store_that_gives_a_known_number_to_another_model_is_left_alone(rolled_back):
    put_in_place("empty.db")
    client, name = rolled_back.client, rolled_back.name
    client.create_registered_model(name)
    client.create_model_version(name, "elsewhere", tags={"mrdf.bundle": "bad"})
    for attempt in (open_registry, served):
        with pytest.raises(InputError, match="disagree on which model is version 1"):
            attempt()
    assert len(client.search_model_versions()) == 1 and not client.get_registered_model(name).aliases


def test_with_no_history_only_a_workspace_that_never_registered_starts_afresh(rolled_back):
    put_in_place("empty.db")
    shutil.rmtree(paths.REGISTRY)
    write_json(paths.REGISTRATION, {"name": rolled_back.name, "version": 3, "runs": {}})
    with pytest.raises(InputError, match=r"had a version 3.*set a new registry\.name"):
        open_registry()
    paths.REGISTRATION.unlink()
    assert add_version(open_registry(), "first") == "1"


def test_missing_files_are_named_and_can_be_put_back(rolled_back):
    put_in_place("empty.db")
    shutil.rmtree("mlartifacts")
    with pytest.raises(InputError, match="version 1 are missing"):
        served()
    assert_rolled_back(rolled_back)
    rolled_back.restore_files("1", stand_in("bundle", "good"))
    assert served() == ("good", "1")


@pytest.fixture
def empty_server(rolled_back, tmp_path):
    port, database = str(free_port()), Path(shutil.copy("empty.db", tmp_path))
    command = ["mlflow", "server", "--port", port, "--workers", "1", "--backend-store-uri", sqlite_uri(database)]
    variables = environment(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    # The backup's experiment keeps its files in the workspace; a server's would not.
    client = MlflowClient(sqlite_uri(database))
    client.rename_experiment(client.get_experiment_by_name(rolled_back.name).experiment_id, "other")
    server = psutil.Popen(command, cwd=tmp_path, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while server.poll() is None:
            with suppress(httpx.TransportError):
                if httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success:
                    break
            time.sleep(0.2)
        assert server.poll() is None
        yield f"http://127.0.0.1:{port}"
    finally:
        end_tree(server)


def test_an_empty_server_gets_the_history_and_the_way_back_is_as_safe(rolled_back, empty_server, monkeypatch):
    shutil.rmtree(rolled_back.versions()["3"].folder)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", empty_server)
    assert served() == ("good", "1")
    remote = open_registry()
    assert remote.client.tracking_uri == empty_server
    assert_rolled_back(remote)
    with pytest.raises(InputError, match="version 3 are missing"):
        remote.bundle("3")
    remote.restore_files("3", stand_in("bundle", "bad"))
    assert served(f"models:/{remote.name}/3") == ("bad", "3")
    remote.set_champion(add_version(remote, "new"), "Better.")
    assert served() == ("new", "5")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert served() == ("new", "5")
