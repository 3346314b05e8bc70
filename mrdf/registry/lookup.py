"""Where the records are, and two look-ups in the workspace's own database, since importing MLflow takes seconds.

They only read. Whatever they do not find is left to MLflow.
"""

import os
import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Any

from mrdf.config.params import PARAMS_FILE, Params, load_params
from mrdf.core import paths
from mrdf.core.errors import InputError

BUNDLE_IN_MODEL = "artifacts/bundle"


def tracking_uri(params: Params) -> str:
    return params.registry.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or local_uri()


def local_uri() -> str:
    return f"sqlite:///{paths.MLFLOW_DATABASE.absolute()}"


def aliased(params: Params, name: str) -> dict[str, tuple[Path, str]]:
    """Each alias's bundle and version."""
    query = "SELECT alias, version, storage_location FROM registered_model_aliases NATURAL JOIN model_versions"
    return {
        alias: (Path(location, BUNDLE_IN_MODEL), str(version))
        for alias, version, location in _rows(params, f"{query} WHERE name = ?", name)
        # In a workspace that was moved or copied, the paths must be mended first.
        if Path(location).is_relative_to(paths.MLFLOW_ARTIFACTS.absolute())
    }


def has_runs(params: Params, run_ids: Collection[str]) -> bool:
    query = "SELECT 1 FROM runs WHERE lifecycle_stage = 'active' AND run_uuid = ?"
    return all(_rows(params, query, run_id) for run_id in run_ids)


def _rows(params: Params, query: str, value: str) -> list[Any]:
    if tracking_uri(params) != local_uri():
        return []
    try:
        with closing(sqlite3.connect(f"{paths.MLFLOW_DATABASE.absolute().as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(query, [value]).fetchall()
    except sqlite3.DatabaseError:
        return []


def fetch_bundle(uri: str | None) -> tuple[Path, str]:
    """The folder and the version of models:/NAME@ALIAS or models:/NAME/VERSION; by default, the champion's."""
    params = None if uri and not PARAMS_FILE.exists() else load_params()
    reference = f"{params.registered_name}@champion" if params and not uri else str(uri).removeprefix("models:/")
    name, _, wanted = reference.replace("@", "/").partition("/")
    if not wanted or "'" in name:
        raise InputError(f"{uri} is not of the form models:/NAME@ALIAS or models:/NAME/VERSION.")
    if params and (found := aliased(params, name).get(wanted)):
        return found
    from mrdf.registry.versions import ask_for_bundle

    return ask_for_bundle(params, name, wanted)
