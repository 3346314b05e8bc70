"""Opening MLflow's store: SQLite in the workspace, unless the user names a server."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import ViewType

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.terminal import say
from mrdf.registry.lookup import local_uri, tracking_uri

ARTIFACT_PATH_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}


def open_store(params: Params) -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment that this workspace's runs go to."""
    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.ERROR)
    uri = tracking_uri(params)
    is_local = uri == local_uri()
    if not is_local:
        _announce(uri)
    artifacts = str(paths.MLFLOW_ARTIFACTS.absolute())
    paths.LOCAL.mkdir(exist_ok=True)
    # MLflow's first use of a database fails when two processes make it at once.
    with FileLock(paths.LOCAL / "mlflow.lock"):
        client = MlflowClient(uri, uri)
        for known in client.search_experiments(ViewType.ALL) if is_local else ():
            if (
                known.artifact_location != artifacts
                and Path(known.artifact_location).name == paths.MLFLOW_ARTIFACTS.name
            ):
                _follow_move(known.artifact_location, artifacts)
                break
        found = client.get_experiment_by_name(params.registered_name)
        if not found:
            return client, client.create_experiment(params.registered_name, artifacts if is_local else None)
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        return client, found.experiment_id


@cache
def _announce(uri: str) -> None:
    address = urlsplit(uri)
    say(f"MLflow records go to {address._replace(netloc=address.netloc.rpartition('@')[2]).geturl()}")


@contextmanager
def active_run(client: MlflowClient, run_id: str) -> Iterator[None]:
    """Logging a model works only through MLflow's global state, which must not outlive it."""
    before = os.environ.get("MLFLOW_TRACKING_URI")
    mlflow.set_tracking_uri(client.tracking_uri)
    try:
        with mlflow.start_run(run_id):
            yield
    finally:
        mlflow.set_tracking_uri(before)  # type: ignore[arg-type]


def _follow_move(old: str, new: str) -> None:
    """MLflow stores absolute paths and has no call to change them, so a moved workspace would lose its models."""
    with closing(sqlite3.connect(paths.MLFLOW_DATABASE, timeout=60)) as database, database:
        for table, columns in ARTIFACT_PATH_COLUMNS.items():
            for column in columns:
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [old, new])
