"""Finding the store and a version's bundle. MLflow is imported only if the workspace's history may be out of date."""

import os
from pathlib import Path

from mrdf.config.params import PARAMS_FILE, Params, load_params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.registry.history import History


def tracking_uri(params: Params) -> str:
    return _named_store(params) or sqlite_uri()


def _named_store(params: Params) -> str | None:
    return params.registry.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")


def sqlite_uri(database: Path = paths.MLFLOW_DATABASE) -> str:
    from sqlalchemy import URL

    # SQLAlchemy's versions differ in what they unquote, so it does the quoting.
    return URL.create("sqlite", database=str(database.absolute())).render_as_string()


def current_history(params: Params, name: str) -> History | None:
    """The history, if the store is mlflow.db and that has not changed since it was read."""
    history = History.of(name)
    is_local = not _named_store(params) or _named_store(params) == sqlite_uri()
    return history if is_local and history.is_current() else None


def fetch_bundle(uri: str | None) -> tuple[Path, str]:
    """The folder and the version of models:/NAME@ALIAS or models:/NAME/VERSION; by default, the champion's."""
    params = None if uri and not PARAMS_FILE.exists() else load_params()
    reference = f"{params.registered_name}@champion" if params and not uri else str(uri).removeprefix("models:/")
    name, _, wanted = reference.replace("@", "/").partition("/")
    if not wanted or "'" in name:
        raise InputError(f"{uri} is not of the form models:/NAME@ALIAS or models:/NAME/VERSION.")
    if params and (history := current_history(params, name)):
        number = history.resolve(wanted)
        if bundle := history.versions[number].local_bundle:
            return bundle, number
    from mrdf.registry.versions import ask_for_bundle

    return ask_for_bundle(params, name, wanted)
