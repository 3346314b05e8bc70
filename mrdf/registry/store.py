"""Opening MLflow's store, and keeping it and the workspace's history in step.

The store is SQLite in the workspace, unless the user names a server. It is the truth unless it is behind the history.
"""

import atexit
import logging
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from filelock import BaseFileLock, FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import read_json
from mrdf.core.terminal import say
from mrdf.registry.database import artifacts_uri, open_database
from mrdf.registry.history import History, database_stamp, history_path
from mrdf.registry.lookup import sqlite_uri, tracking_uri
from mrdf.registry.mirror import REVISION_TAG, is_local, read_history, restore_history


def open_store(params: Params) -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment that this workspace's runs go to."""
    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.ERROR)
    uri, name = tracking_uri(params), params.registered_name
    with store_lock():
        if uri == sqlite_uri():
            client = open_database()
            _synchronize_at_exit(Path.cwd(), name)
        else:
            _announce(uri)
            client = MlflowClient(uri, uri)
        experiment = _experiment_id(client, name)
        synchronize(client, name)
    return client, experiment


def store_lock() -> BaseFileLock:
    """Held around every change. Its holder may take it again."""
    paths.LOCAL.mkdir(exist_ok=True)
    return FileLock((paths.LOCAL / "mlflow.lock").absolute(), is_singleton=True)


def synchronize(client: MlflowClient, name: str) -> History:
    """Restore what the store has lost, then save what it holds as the history."""
    with store_lock():
        saved = History.of(name)
        if is_local(client) and not saved.is_current():
            open_database()
        registration = read_json(paths.REGISTRATION) if paths.REGISTRATION.exists() else {}
        # The stamp is taken before the reading, so that a write in between shows as a change.
        stamp, history = database_stamp(), read_history(client, saved)
        if history.revision < saved.revision:
            restore_history(client, saved, _experiment_id(client, name))
            stamp, history = database_stamp(), read_history(client, saved)
        if registration.get("name") == name and registration["version"] > history.highest_number:
            raise InputError(
                f"{paths.REGISTRATION} shows that {name} had a version {registration['version']}, but neither MLflow "
                f"nor {history_path(name)} knows it, so a withdrawn model could become the champion. Put back the "
                f"latest {paths.MLFLOW_DATABASE}, or check registry.tracking_uri. If it is lost for good, set a new "
                "registry.name in params.yaml: the current model then starts a new history as its champion."
            )
        changed = (history.versions, history.aliases) != (saved.versions, saved.aliases)
        if changed and history.revision == saved.revision:
            client.set_registered_model_tag(name, REVISION_TAG, history.revision + 1)
            stamp, history = database_stamp(), read_history(client, history)
        if is_local(client):
            history.stamp = stamp
            history.runs = [run_id for run_id in registration.get("runs", {}).values() if _is_active(client, run_id)]
        if history.all_versions and history != saved:
            history.save(history_path(name))
        return history


def _is_active(client: MlflowClient, run_id: str) -> bool:
    with suppress(MlflowException):
        return bool(client.get_run(run_id).info.lifecycle_stage == "active")
    return False


@cache
def _synchronize_at_exit(workspace: Path, name: str) -> None:
    """Logging a run changes the database's stamp, which would make the next command import MLflow."""

    @atexit.register
    def refresh() -> None:
        # The next command that needs the store reports whatever is wrong with it.
        with suppress(InputError, MlflowException, OSError):
            if Path.cwd() == workspace and database_stamp() and not History.of(name).is_current():
                synchronize(MlflowClient(sqlite_uri(), sqlite_uri()), name)


def _experiment_id(client: MlflowClient, name: str) -> str:
    experiment = client.get_experiment_by_name(name)
    if not experiment:
        return client.create_experiment(name, artifacts_uri() if is_local(client) else None)
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)


@cache
def _announce(uri: str) -> None:
    address = urlsplit(uri)
    say(f"MLflow records go to {address._replace(netloc=address.netloc.rpartition('@')[2]).geturl()}")
