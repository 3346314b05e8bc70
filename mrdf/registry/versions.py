"""Registered versions and their aliases: champion, challenger and previous."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from mrdf.config.params import Params, load_params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.registry.history import BUNDLE_IN_MODEL, BUNDLE_TAG, CROWNED_TAG, GATE_TAG, WITHDRAWN_TAG, History, Version
from mrdf.registry.mirror import has_model, is_local, read_history
from mrdf.registry.model_files import MODEL_FILE, active_run, local_folder, pyfunc_arguments, replace_code, upload_model
from mrdf.registry.store import open_store, store_lock, synchronize

__all__ = ["BUNDLE_TAG", "CROWNED_TAG", "GATE_TAG", "WITHDRAWN_TAG", "Registry"]

MAX_TAG_LENGTH = 5000


@dataclass
class Registry:
    client: MlflowClient
    name: str
    in_workspace: bool = True
    """Outside a workspace there is no history to keep, and the registry is only read."""

    @classmethod
    def open(cls, params: Params) -> Registry:
        return cls(open_store(params)[0], params.registered_name)

    def history(self) -> History:
        if not self.in_workspace:
            return read_history(self.client, History(name=self.name))
        saved = History.of(self.name)
        return saved if is_local(self.client) and saved.is_current() else synchronize(self.client, self.name)

    @contextmanager
    def _changing(self) -> Iterator[History]:
        """Every change starts from a store that has lost nothing, and ends in the history."""
        with store_lock():
            yield self.history()
            synchronize(self.client, self.name)

    def versions(self) -> dict[str, Version]:
        return self.history().versions

    def aliases(self) -> dict[str, str]:
        return self.history().aliases

    def resolve(self, reference: str) -> str:
        return self.history().resolve(reference)

    def version_of(self, bundle_id: str) -> str | None:
        return next((number for number, version in self.versions().items() if version.bundle_id == bundle_id), None)

    def past_champions(self) -> list[str]:
        """Versions that have been the champion, the present one too, less those withdrawn or marked."""
        crowned = {number: version for number, version in self.versions().items() if CROWNED_TAG in version.tags}
        return [number for number, version in crowned.items() if not (version.withdrawn or version.is_marked)]

    def set_alias(self, alias: str, number: str) -> None:
        with self._changing():
            self.client.set_registered_model_alias(self.name, alias, number)

    def set_tag(self, number: str, tag: str, text: str) -> None:
        with self._changing():
            self.client.set_model_version_tag(self.name, number, tag, text)

    def log_decision(self, number: str, kind: str, details: str, summary: str) -> None:
        """Keep a decision: its summary as a tag of the version, and its details with the version's run."""
        name = f"{kind}.{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
        self.set_tag(number, f"mrdf.{name}", summary[:MAX_TAG_LENGTH])
        if run_id := self.versions()[number].run_id:
            self.client.log_text(run_id, details, f"decisions/{name}.json")

    def set_champion(self, number: str, reason: str) -> None:
        """Make a version the champion, and the one it replaces `previous`."""
        with self._changing() as history:
            self.client.set_model_version_tag(self.name, number, WITHDRAWN_TAG, "false")
            self.client.set_model_version_tag(self.name, number, CROWNED_TAG, reason[:MAX_TAG_LENGTH])
            if (replaced := history.aliases.get("champion", number)) != number:
                self.client.set_registered_model_alias(self.name, "previous", replaced)
            self.client.set_registered_model_alias(self.name, "champion", number)

    def roll_back(self) -> tuple[str, str]:
        """Restore the previous champion. Returns it, and the version withdrawn."""
        with self._changing() as history:
            if not {"previous", "champion"} <= history.aliases.keys():
                raise InputError(f"{self.name} has no previous champion to go back to. See `mrdf models`.")
            restored, withdrawn = history.aliases["previous"], history.aliases["champion"]
            if history.versions[restored].is_marked:
                raise InputError(
                    f"Version {restored} was trained on a patient who has been forgotten, so it is not restored. "
                    f"If it must serve all the same: mrdf promote {restored} --force --reason '...'"
                )
            # A second rollback must go further back, not return to what was withdrawn.
            earlier = [
                number for number in self.past_champions() if int(number) < int(restored) and number != withdrawn
            ]
            # The mark comes first, so that a kill cannot lose it.
            self.client.set_model_version_tag(self.name, withdrawn, WITHDRAWN_TAG, "true")
            self.client.set_registered_model_alias(self.name, "champion", restored)
            self.set_champion(restored, f"Restored by rollback from version {withdrawn}.")
            if earlier:
                self.client.set_registered_model_alias(self.name, "previous", earlier[-1])
            else:
                self.client.delete_registered_model_alias(self.name, "previous")
        return restored, withdrawn

    def prune(self) -> list[str]:
        """Delete the versions that have no alias and that the gate does not compare with. Runs are kept.

        Of those that were trained on a forgotten patient, only the champion is spared.
        """
        with self._changing() as history:
            needed = {number for number in history.aliases.values() if not history.versions[number].is_marked}
            needed |= {history.aliases.get("champion", ""), *self.past_champions()}
            unneeded = [number for number in history.versions if number not in needed]
            for number in unneeded:
                self.client.delete_model_version(self.name, number)
                if (folder := history.versions[number].folder) and folder.exists():
                    shutil.rmtree(folder)
                paths.site_cases_path(history.versions[number].bundle_id).unlink(missing_ok=True)
        return unneeded

    def add(self, bundle: Path, bundle_id: str, run_id: str, tags: dict[str, str], description: str) -> str:
        """Log the bundle as a pyfunc, with the code that it needs, and make it a version."""
        with self._changing() as history, active_run(self.client, run_id), pyfunc_arguments(bundle) as arguments:
            model = mlflow.pyfunc.log_model(name="model", **arguments)
            if not has_model(self.client, self.name):
                self.client.create_registered_model(self.name, description=description)
            tags = tags | {BUNDLE_TAG: bundle_id}
            # Deleting a withdrawn version must not give its model a fresh start.
            for deleted in history.deleted.values():
                if deleted.bundle_id == bundle_id and deleted.withdrawn:
                    tags = deleted.tags | tags
            created = self.client.create_model_version(
                self.name, model.model_uri, run_id, tags, description=description, model_id=model.model_id
            )
        return str(created.version)

    def has_files(self, number: str) -> bool:
        location = self.client.get_model_version_download_uri(self.name, number)
        if folder := local_folder(location):
            return (folder / BUNDLE_IN_MODEL).is_dir()
        files = mlflow.artifacts.list_artifacts(location, tracking_uri=self.client.tracking_uri)
        return any(Path(file.path).name == MODEL_FILE for file in files)

    def restore_files(self, number: str, bundle: Path) -> None:
        """Give a version its files again. `bundle` must be the one that it was registered with."""
        folder = local_folder(self.client.get_model_version_download_uri(self.name, number))
        if folder:
            folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder and folder.parent) as scratch, pyfunc_arguments(bundle) as arguments:
            model = Path(scratch, "model")
            mlflow.pyfunc.save_model(model, **arguments)
            if folder:
                shutil.rmtree(folder, ignore_errors=True)
                model.replace(folder)
            else:
                source = str(self.client.get_model_version(self.name, number).source)
                upload_model(self.client, source.removeprefix("models:/"), model)

    def refresh_code(self) -> list[str]:
        """Give the versions whose files are in the workspace today's script and code. Returns their numbers."""
        refreshed = []
        with store_lock():
            for number, version in self.versions().items():
                if version.bundle_id and version.folder and (version.folder / MODEL_FILE).exists():
                    replace_code(version.folder)
                    refreshed.append(number)
        return refreshed

    def bundle(self, number: str) -> Path:
        """The version's own folder if it is on this machine; otherwise a downloaded copy, which is kept."""
        version = self.versions()[number]
        location = self.client.get_model_version_download_uri(self.name, number)
        if (folder := local_folder(location)) and self.has_files(number):
            return folder / BUNDLE_IN_MODEL
        copy = paths.CACHE / "bundles" / version.tags[BUNDLE_TAG]
        if not copy.is_dir():
            if not self.has_files(number):
                raise InputError(
                    f"The files of {self.name} version {number} are missing from {folder or location}. Put them back "
                    "from a backup. If it is the model that the pipeline makes now, `dvc repro` puts them back."
                )
            copy.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=copy.parent) as scratch:
                model = mlflow.artifacts.download_artifacts(
                    location, dst_path=scratch, tracking_uri=self.client.tracking_uri
                )
                Path(model, BUNDLE_IN_MODEL).replace(copy)
        return copy


def ask_for_bundle(params: Params | None, name: str, reference: str) -> tuple[Path, str]:
    """Outside a workspace, MLflow's own setting names the store."""
    try:
        if not params and mlflow.is_tracking_uri_set():
            registry = Registry(MlflowClient(), name, in_workspace=False)
        else:
            registry = Registry(open_store(params or load_params())[0], name)
        number = registry.resolve(reference)
        return registry.bundle(number), number
    except MlflowException as error:
        raise InputError(f"MLflow cannot give {reference} of {name}: {error.message}") from None
