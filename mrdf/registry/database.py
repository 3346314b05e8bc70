"""Keeping mlflow.db usable: it may be absent, damaged, made by another MLflow, or moved."""

import os
import shutil
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.db
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException
from sqlalchemy import NullPool, create_engine
from sqlalchemy.exc import DatabaseError

from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.terminal import say
from mrdf.registry.lookup import sqlite_uri

# A service or a schedule that kept its connection would go on reading a database that was deleted or replaced.
os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")

ARTIFACT_PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]


def artifacts_uri() -> str:
    # MLflow unquotes even a plain path, so only a URI is safe for every folder name.
    return paths.MLFLOW_ARTIFACTS.absolute().as_uri()


def open_database() -> MlflowClient:
    """Call this with the store's lock held."""
    if not paths.MLFLOW_DATABASE.exists():
        # SQLite would create it without write access for a group.
        paths.MLFLOW_DATABASE.touch()
    try:
        _upgrade(_checked_schema())
        client = MlflowClient(sqlite_uri(), sqlite_uri())
        locations = {experiment.artifact_location for experiment in client.search_experiments(ViewType.ALL)}
    except (DatabaseError, MlflowException) as error:
        raise _unreadable(str(error)) from None
    for location in locations - {artifacts_uri()}:
        if Path(location).name == paths.MLFLOW_ARTIFACTS.name:
            _follow_move(location)
    return client


def _unreadable(reason: str) -> InputError:
    return InputError(
        f"{paths.MLFLOW_DATABASE} cannot be used: {reason.splitlines()[0]}. If it is damaged, put a backup in its "
        f"place or move it away, and run again: the versions and aliases are then restored from {paths.REGISTRY}/."
    )


def _checked_schema() -> str | None:
    with create_engine(sqlite_uri(), poolclass=NullPool, connect_args={"timeout": 60}).connect() as connection:
        if (verdict := connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok":
            raise _unreadable(" ".join(str(verdict).split()))
        return MigrationContext.configure(connection).get_current_revision()


@cache
def _known_schemas() -> list[str]:
    """The newest comes first."""
    scripts = ScriptDirectory(str(Path(mlflow.__file__).parent / "store/db_migrations"))
    return [script.revision for script in scripts.walk_revisions()]


def _upgrade(schema: str | None) -> None:
    """Create or migrate the tables. MLflow would do it in place, where a kill leaves half a schema."""
    database = paths.MLFLOW_DATABASE.resolve()
    if schema == _known_schemas()[0]:
        return
    if schema and schema not in _known_schemas():
        raise InputError(f"{database.name} was written by a newer MLflow than {mlflow.__version__}. Upgrade MLflow.")
    with TemporaryDirectory(prefix=f"{database.name}.", dir=database.parent) as scratch:
        upgraded = Path(shutil.copy(database, scratch))
        try:
            mlflow.db.commands.main(["upgrade", sqlite_uri(upgraded)], standalone_mode=False)
        # A migration is a script, and may raise anything.
        except Exception as error:
            raise _unreadable(f"MLflow {mlflow.__version__} could not upgrade it: {error}") from None
        if database.stat().st_size:
            backup = shutil.copy(database, f"{database}.schema-{schema}")
            say(f"Upgraded {database.name} for MLflow {mlflow.__version__}. The old one is {Path(backup).name}.")
        upgraded.replace(database)


def _follow_move(old_root: str) -> None:
    """MLflow stores absolute paths and has no call to change them, so this takes SQL.

    Without it, a moved workspace would lose its runs' files, and a copy would write into the original.
    """
    with closing(sqlite3.connect(paths.MLFLOW_DATABASE, timeout=60)) as database, database:
        for table, column in ARTIFACT_PATH_COLUMNS:
            database.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE instr({column}, :old) = 1",
                {"old": old_root, "new": artifacts_uri()},
            )
