"""Opening MLflow's store: SQLite in the workspace, unless the user names a server."""

import logging
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import mlflow
from filelock import FileLock
from mlflow import MlflowClient

from mrdf import paths
from mrdf.params import Params
from mrdf.terminal import say

ARTIFACT_PATH_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}


def tracking_uri(params: Params) -> str:
    return params.registry.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or _local_uri()


def _local_uri() -> str:
    return f"sqlite:///{paths.MLFLOW_DATABASE.absolute()}"


def open_store(params: Params) -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment that this workspace's runs go to."""
    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.ERROR)
    uri = tracking_uri(params)
    is_local = uri == _local_uri()
    if not is_local:
        address = urlsplit(uri)
        say(f"MLflow records go to {address._replace(netloc=address.netloc.rpartition('@')[2]).geturl()}")
    artifacts = str(paths.MLFLOW_ARTIFACTS.absolute())
    paths.LOCAL.mkdir(exist_ok=True)
    # MLflow's first use of a database fails when two processes make it at once.
    with FileLock(paths.LOCAL / "mlflow.lock"):
        client = MlflowClient(uri, uri)
        name = params.registered_name
        if found := client.get_experiment_by_name(name):
            experiment = found.experiment_id
            if found.lifecycle_stage == "deleted":
                client.restore_experiment(experiment)
            made_here = Path(found.artifact_location).name == paths.MLFLOW_ARTIFACTS.name
            if is_local and made_here and found.artifact_location != artifacts:
                _follow_move(found.artifact_location, artifacts)
        else:
            experiment = client.create_experiment(name, artifacts if is_local else None)
    mlflow.set_tracking_uri(uri)
    mlflow.set_registry_uri(uri)
    return client, experiment


def _follow_move(old: str, new: str) -> None:
    """MLflow stores absolute paths and has no call to change them, so a moved workspace would lose its models."""
    with closing(sqlite3.connect(paths.MLFLOW_DATABASE, timeout=60)) as database, database:
        for table, columns in ARTIFACT_PATH_COLUMNS.items():
            for column in columns:
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [old, new])
