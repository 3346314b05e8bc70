"""The files of an MLflow model: a bundle, the script that loads it, and a copy of this package."""

import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote, urlsplit
from uuid import uuid4

import mlflow
from mlflow import MlflowClient
from ruamel.yaml import YAML

from mrdf.core.files import write_text
from mrdf.core.paths import PACKAGE

SCRIPT = PACKAGE / "registry" / "pyfunc_model.py"
MODEL_FILE = "MLmodel"


def local_folder(location: str) -> Path | None:
    address = urlsplit(location)
    return {"": Path(location), "file": Path(unquote(address.path))}.get(address.scheme)


@contextmanager
def active_run(client: MlflowClient, run_id: str) -> Iterator[None]:
    """Logging and registering a model work only through MLflow's global state, which must not outlive them."""
    before = os.environ.get("MLFLOW_TRACKING_URI")
    mlflow.set_tracking_uri(client.tracking_uri)
    try:
        with mlflow.start_run(run_id):
            yield
    finally:
        mlflow.set_tracking_uri(before)  # type: ignore[arg-type]


@contextmanager
def pyfunc_arguments(bundle: Path) -> Iterator[dict[str, Any]]:
    """What MLflow's `log_model` and `save_model` need."""
    with TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        # MLflow keeps an artifact under its folder's name.
        copy = shutil.copytree(bundle, Path(scratch, "bundle"), copy_function=shutil.copyfile)
        yield {
            "python_model": str(SCRIPT),
            "artifacts": {"bundle": str(copy)},
            "code_paths": [str(_copy_package(Path(scratch)))],
            "pip_requirements": _requirements(),
        }


def upload_model(client: MlflowClient, model_id: str, folder: Path) -> None:
    """MLmodel goes last, so that it marks a whole upload."""
    with TemporaryDirectory() as scratch:
        shutil.copytree(folder, scratch, ignore=shutil.ignore_patterns(MODEL_FILE), dirs_exist_ok=True)
        client.log_model_artifacts(model_id, scratch)
    client.log_model_artifact(model_id, str(folder / MODEL_FILE))


def replace_code(folder: Path) -> None:
    """The new code is written beside the old, and one write of MLmodel switches to it, so a kill does no harm."""
    suffix = uuid4().hex[:8]
    code, script = folder / f"code_{suffix}", folder / f"{SCRIPT.stem}_{suffix}.py"
    _copy_package(code)
    shutil.copyfile(SCRIPT, script)
    model = mlflow.models.Model.from_dict(YAML(typ="safe").load(folder / MODEL_FILE))
    model.flavors["python_function"] |= {"code": code.name, "model_code_path": script.name}
    write_text(folder / MODEL_FILE, model.to_yaml())
    write_text(folder / "requirements.txt", "\n".join(_requirements()))
    for old_code in set(folder.glob("code*")) - {code}:
        shutil.rmtree(old_code)
    for old_script in set(folder.glob("*.py")) - {script}:
        old_script.unlink()


def _copy_package(parent: Path) -> Path:
    return shutil.copytree(PACKAGE, parent / "mrdf", ignore=shutil.ignore_patterns("__pycache__", "template"))


def _requirements() -> list[str]:
    return [f"mlflow=={version('mlflow')}", *(line for line in requires("mrdf") or () if "extra ==" not in line)]
