"""Registered versions and their aliases: champion, challenger and previous."""

import shutil
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import requires, version
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from mrdf.config.params import Params, load_params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.paths import PACKAGE
from mrdf.registry.lookup import BUNDLE_IN_MODEL
from mrdf.registry.store import active_run, open_store

BUNDLE_TAG = "mrdf.bundle"
CROWNED_TAG = "mrdf.crowned"
WITHDRAWN_TAG = "mrdf.withdrawn"
GATE_TAG = "mrdf.gate"
MAX_TAG = 5000


@dataclass
class Registry:
    client: MlflowClient
    name: str

    @classmethod
    def open(cls, params: Params) -> "Registry":
        return cls(open_store(params)[0], params.registered_name)

    def versions(self) -> dict[str, ModelVersion]:
        found = self.client.search_model_versions(f"name = '{self.name}'")
        return {str(each.version): each for each in sorted(found, key=lambda each: int(each.version))}

    def aliases(self) -> dict[str, str]:
        models = self.client.search_registered_models(f"name = '{self.name}'")
        if not models:
            return {}
        return {alias: str(number) for alias, number in self.client.get_registered_model(self.name).aliases.items()}

    def set_alias(self, alias: str, number: str) -> None:
        self.client.set_registered_model_alias(self.name, alias, number)

    def crown(self, number: str, reason: str) -> None:
        """Make a version the champion, and the one it replaces `previous`."""
        old = self.aliases().get("champion")
        self.note(number, WITHDRAWN_TAG, "false")
        self.note(number, CROWNED_TAG, reason)
        if old and old != number:
            self.set_alias("previous", old)
        self.set_alias("champion", number)

    def roll_back(self) -> tuple[str, str]:
        """Restore the previous champion. Returns it, and the version withdrawn."""
        aliases = self.aliases()
        if "previous" not in aliases:
            raise InputError(f"{self.name} has no previous champion to go back to. See `mrdf models`.")
        restored, withdrawn = aliases["previous"], aliases["champion"]
        self.crown(restored, f"Restored by rollback from version {withdrawn}.")
        self.note(withdrawn, WITHDRAWN_TAG, "true")
        # A second rollback must go further back, not return to what was withdrawn.
        if earlier := [number for number in self.past_champions() if int(number) < int(restored)]:
            self.set_alias("previous", earlier[-1])
        else:
            self.client.delete_registered_model_alias(self.name, "previous")
        return restored, withdrawn

    def prune(self) -> list[str]:
        """Delete the versions that have no alias and that the gate does not compare with. Runs are kept."""
        needed = {*self.aliases().values(), *self.past_champions()}
        unneeded = [number for number in self.versions() if number not in needed]
        for number in unneeded:
            files = Path(self.client.get_model_version_download_uri(self.name, number))
            self.client.delete_model_version(self.name, number)
            if files.is_relative_to(paths.MLFLOW_ARTIFACTS.absolute()):
                shutil.rmtree(files)
        return unneeded

    def past_champions(self) -> list[str]:
        """Versions that have been the champion, the present one too, less those withdrawn."""
        versions = self.versions().items()
        return [number for number, own in versions if CROWNED_TAG in own.tags and own.tags[WITHDRAWN_TAG] != "true"]

    def record(self, number: str, kind: str, details: str, summary: str) -> None:
        """Keep a decision for good: its summary on the version, and its details with the version's run."""
        name = f"{kind}.{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
        self.note(number, f"mrdf.{name}", summary[:MAX_TAG])
        if run_id := self.versions()[number].run_id:
            self.client.log_text(run_id, details, f"decisions/{name}.json")

    def note(self, number: str, tag: str, text: str) -> None:
        self.client.set_model_version_tag(self.name, number, tag, text)

    def version_of(self, bundle_id: str) -> str | None:
        return next((n for n, each in self.versions().items() if each.tags.get(BUNDLE_TAG) == bundle_id), None)

    def add(self, bundle: Path, bundle_id: str, run_id: str, tags: dict[str, str], description: str) -> str:
        """Log the bundle as a pyfunc, with the code that it needs, and make it a version."""
        with (
            TemporaryDirectory() as scratch,
            active_run(self.client, run_id),
            warnings.catch_warnings(action="ignore"),
        ):
            code = shutil.copytree(
                PACKAGE, Path(scratch, "mrdf"), ignore=shutil.ignore_patterns("__pycache__", "template")
            )
            # MLflow keeps an artifact under its folder's name.
            bundle = shutil.copytree(bundle, Path(scratch, "bundle"), copy_function=shutil.copyfile)
            model = mlflow.pyfunc.log_model(
                name="model",
                python_model=str(PACKAGE / "registry" / "pyfunc_model.py"),
                artifacts={"bundle": str(bundle)},
                code_paths=[str(code)],
                pip_requirements=[f"mlflow=={version('mlflow')}", *_base_requirements()],
            )
        if not self.client.search_registered_models(f"name = '{self.name}'"):
            self.client.create_registered_model(self.name, description=description)
        created = self.client.create_model_version(
            self.name,
            model.model_uri,
            run_id,
            tags | {BUNDLE_TAG: bundle_id},
            description=description,
            model_id=model.model_id,
        )
        return str(created.version)

    def bundle(self, number: str) -> Path:
        """A local store's own folder; from a server, a copy that is kept."""
        location = self.client.get_model_version_download_uri(self.name, number)
        if Path(location).is_dir():
            return Path(location, BUNDLE_IN_MODEL)
        copy = paths.CACHE / "bundles" / self.versions()[number].tags[BUNDLE_TAG]
        if not copy.is_dir():
            copy.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=copy.parent) as scratch:
                model = mlflow.artifacts.download_artifacts(
                    location, dst_path=scratch, tracking_uri=self.client.tracking_uri
                )
                Path(model, BUNDLE_IN_MODEL).replace(copy)
        return copy

    def resolve(self, reference: str) -> str:
        """The version that a number or an alias means."""
        aliases, versions = self.aliases(), self.versions()
        number = aliases.get(reference, reference)
        if number in versions:
            return number
        if not versions:
            raise InputError(f"No model is registered as {self.name} yet. Run `dvc repro` first.")
        advice = f"Its versions are {', '.join(versions)}; see `mrdf models`."
        if reference == "champion":
            advice = f"Use --model models:/{self.name}/{max(versions, key=int)}, or see `mrdf promote`."
        raise InputError(f"{self.name} has no {'version ' if reference.isdigit() else ''}{reference}. {advice}")


def _base_requirements() -> list[str]:
    return [line for line in requires("mrdf") or () if "extra ==" not in line]


def ask_for_bundle(params: Params | None, name: str, wanted: str) -> tuple[Path, str]:
    """Outside a workspace, MLflow's own setting names the store."""
    outside = not params and mlflow.is_tracking_uri_set()
    try:
        registry = Registry(MlflowClient() if outside else open_store(params or load_params())[0], name)
        number = registry.resolve(wanted)
        return registry.bundle(number), number
    except MlflowException as error:
        raise InputError(f"MLflow cannot give {wanted} of {name}: {error.message}") from None
