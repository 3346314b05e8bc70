import sqlite3
from contextlib import closing
from pathlib import Path

import mlflow
import pytest
from alembic import command
from mlflow.store.db.utils import _get_alembic_config

from mrdf.core.errors import InputError
from mrdf.registry.lookup import sqlite_uri
from tests.registry.stand_ins import add_version, assert_rolled_back, open_registry, served


@pytest.mark.parametrize("damage", [lambda data: b"not SQLite" * 99, lambda data: data[: len(data) // 2]])
def test_a_damaged_database_stops_the_command_and_is_kept(rolled_back, damage):
    database = Path("mlflow.db")
    database.write_bytes(damaged := damage(database.read_bytes()))
    for attempt in (open_registry, served, rolled_back.aliases):
        with pytest.raises(InputError, match=r"mlflow\.db cannot be used.*move it away"):
            attempt()
    assert database.read_bytes() == damaged


def test_an_older_schema_is_upgraded_and_a_copy_is_kept(rolled_back):
    command.downgrade(_get_alembic_config(sqlite_uri()), "-1")
    older = Path("mlflow.db").read_bytes()
    assert_rolled_back(open_registry())
    assert [path.read_bytes() for path in Path().glob("mlflow.db.*")] == [older]
    assert Path("mlflow.db").read_bytes() != older


def test_a_newer_schema_is_refused(rolled_back):
    with closing(sqlite3.connect("mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(InputError, match=f"newer MLflow than {mlflow.__version__}"):
        open_registry()


def test_a_copy_under_an_awkward_name_keeps_all_its_files_to_itself(rolled_back, tmp_path):
    number = add_version(rolled_back, "new")
    rolled_back.log_decision(number, "gate", "details", "summary")
    assert all(rolled_back.bundle(each).is_relative_to(Path.cwd()) for each in ("1", number))
    assert len(list(Path("mlartifacts").rglob("gate.*.json"))) == 1
    assert list(tmp_path.iterdir()) == [Path.cwd()]
