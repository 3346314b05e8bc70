"""The register stage and the registry's commands, on a trained workspace."""

import os
import re
import shutil
from pathlib import Path

import pytest

from mrdf.cli import manage_versions
from mrdf.config.params import load_params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import read_json
from mrdf.workflow.stages import register
from tests.helpers import run
from tests.registry.stand_ins import add_version, open_registry

PREDICT = ["predict", "--image", "cfp=data/phantom/images/synthetic-00000-cfp.jpg"]


@pytest.fixture
def registry(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    return open_registry()


def test_everyday_commands_do_not_import_mlflow_even_after_runs_were_logged(workspace):
    run(workspace, "mrdf", "stage", "report")
    for command in (["stage", "register"], ["models"], PREDICT, [*PREDICT, "--model", "models:/mrdf-synthetic/1"]):
        imported = run(workspace, "mrdf", *command, PYTHONPROFILEIMPORTTIME="1").stderr
        assert re.search(r"\| +pydantic\n", imported) and not re.search(r"\| +(mlflow|torch)\n", imported), command


def test_a_deleted_run_alias_or_folder_is_put_back(registry):
    def variant_run():
        return registry.client.get_run(read_json(paths.REGISTRATION)["runs"]["mrdf"]).info

    registry.client.delete_run(variant_run().run_id)
    registry.history()
    register.run(load_params())
    assert variant_run().lifecycle_stage == "active"
    for alias in ("challenger", "champion"):
        registry.client.delete_registered_model_alias(registry.name, alias)
        registry.history()
        register.run(load_params())
        assert registry.aliases() == {"champion": "1", "challenger": "1"}
    shutil.rmtree("mlartifacts")
    register.run(load_params())
    assert (registry.bundle("1") / "bundle.json").read_bytes() == (paths.BUNDLE / "bundle.json").read_bytes()


def test_a_withdrawn_model_is_not_crowned_when_the_database_and_its_files_are_lost(registry):
    registry.set_champion(add_version(registry, "earlier"), "Forced.")
    registry.set_champion("1", "Forced.")
    assert registry.roll_back() == ("2", "1")
    Path("mlflow.db").unlink()
    for folder in ("mlartifacts", ".mrdf"):
        shutil.rmtree(folder)
    register.run(load_params())
    assert registry.client.get_registered_model(registry.name).aliases == {"champion": 2, "challenger": 1}
    assert registry.versions()["1"].withdrawn and registry.has_files("1") and not registry.has_files("2")
    registry.client.delete_model_version(registry.name, "2")
    register.run(load_params())
    assert registry.aliases() == {"challenger": "1"}


def test_an_export_from_a_moved_workspace_is_readable_under_a_private_umask(registry, bundle):
    for path in registry.bundle("1").parent.rglob("*"):
        path.chmod(0o700)
    before = os.umask(0o077)
    try:
        manage_versions.export(exported := Path("exported"))
    finally:
        os.umask(before)
    assert (exported / "bundle.json").read_bytes() == (bundle / "bundle.json").read_bytes()
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in (exported, *exported.rglob("*"))}
    assert modes == {(True, 0o755), (False, 0o644)}
    with pytest.raises(InputError, match="not empty"):
        manage_versions.export(exported)
