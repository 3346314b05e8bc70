"""A real registry of stand-in bundles, which needs no training."""

import shutil
from contextlib import chdir

import pytest

from mrdf.core.paths import TEMPLATE
from tests.registry.stand_ins import add_version, open_registry


@pytest.fixture(scope="session")
def _rolled_back(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rolled_back")
    shutil.copy(TEMPLATE / "params.yaml", folder)
    with chdir(folder):
        registry = open_registry()
        shutil.copy("mlflow.db", "empty.db")
        registry.set_champion(add_version(registry, "good"), "First.")
        add_version(registry, "pruned")
        registry.set_alias("challenger", add_version(registry, "bad"))
        registry.set_champion("3", "Forced.")
        shutil.copy("mlflow.db", "older.db")
        add_version(registry, "pruned too")
        registry.roll_back()
        assert registry.prune() == ["2", "4"]
    return folder


@pytest.fixture
def rolled_back(_rolled_back, tmp_path, monkeypatch):
    """Version 1 is the champion, 3 is the challenger and withdrawn, and 2 and 4 are pruned.

    empty.db and older.db are backups from before any version and from before the rollback.
    """
    monkeypatch.chdir(shutil.copytree(_rolled_back, tmp_path / "moved %25 ?# 工作区"))
    return open_registry()
