"""Copying a registered model from MLflow into a history, and back."""

from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.terminal import say
from mrdf.registry.history import History, Version, history_path
from mrdf.registry.lookup import sqlite_uri
from mrdf.registry.model_files import active_run, local_folder, upload_model

REVISION_TAG = "mrdf.revision"
# The number that a restored version is meant to have. Under any other, it only fills a gap and is deleted.
RESTORED_TAG = "mrdf.restored_as"


def is_local(client: MlflowClient) -> bool:
    return bool(client.tracking_uri == sqlite_uri())


def has_model(client: MlflowClient, name: str) -> bool:
    return bool(client.search_registered_models(f"name = '{name}'"))


def read_history(client: MlflowClient, saved: History) -> History:
    """What the store holds now, with what only `saved` remembers. A number that has changed its model is an error."""
    # The revision is read last, so that it shows if a backup took the store's place meanwhile.
    history, stored_versions = History(name=saved.name), _stored_versions(client, saved.name)
    if has_model(client, saved.name):
        model = client.get_registered_model(saved.name)
        history.revision = int(model.tags.get(REVISION_TAG, 0))
        history.aliases = {alias: str(number) for alias, number in model.aliases.items()}
    for number, stored in stored_versions.items():
        tags = dict(stored.tags)
        if tags.pop(RESTORED_TAG, number) != number:
            continue
        known = saved.all_versions.get(number)
        version = history.versions[number] = Version(
            tags=tags,
            description=stored.description or "",
            creation_timestamp=(known or stored).creation_timestamp,
            run_id=stored.run_id or "",
            folder=(known and known.folder) or _workspace_folder(client, saved.name, number),
        )
        # A store that is behind cannot have a version that the history never saw.
        if (known and known.bundle_id != version.bundle_id) or (not known and history.revision < saved.revision):
            raise _disagreement(saved.name, number)
    history.deleted = {number: old for number, old in saved.all_versions.items() if number not in history.versions}
    return history


def restore_history(client: MlflowClient, history: History, experiment: str) -> None:
    """Make the store hold `history`. Each step can be repeated and the revision comes last, so a kill does no harm."""
    name = history.name
    if not has_model(client, name):
        client.create_registered_model(name)
    # MLflow numbers versions itself, so each is created until it gets its old number.
    last = max(map(int, _stored_versions(client, name)), default=0)
    for wanted in sorted({*map(int, history.versions), history.highest_number}):
        if last < wanted:
            last = _recreate(client, history, str(wanted), experiment)
    stored_versions = _stored_versions(client, name)
    for number, version in history.versions.items():
        stored = stored_versions.pop(number, None)
        if not stored or stored.tags.get(RESTORED_TAG, number) != number:
            raise _disagreement(name, number)
        for tag in stored.tags.keys() - version.tags.keys() - {RESTORED_TAG}:
            client.delete_model_version_tag(name, number, tag)
        for tag, text in version.tags.items() - stored.tags.items():
            client.set_model_version_tag(name, number, tag, text)
        client.update_model_version(name, number, version.description)
    for number in stored_versions:
        client.delete_model_version(name, number)
    for alias in client.get_registered_model(name).aliases.keys() - history.aliases.keys():
        client.delete_registered_model_alias(name, alias)
    for alias, number in history.aliases.items():
        client.set_registered_model_alias(name, alias, number)
    client.set_registered_model_tag(name, REVISION_TAG, history.revision)
    say(f"MLflow was behind {history_path(name)}. Restored the versions and aliases of {name} from that file.")


def _recreate(client: MlflowClient, history: History, number: str, experiment: str) -> int:
    version = history.all_versions[number]
    # The version's run was lost with it, and later decisions need one.
    run_id = client.create_run(experiment, run_name=f"version {number} restored").info.run_id
    with active_run(client, run_id):
        if is_local(client):
            folder = version.folder or paths.MLFLOW_ARTIFACTS / "models" / f"{history.name}-{number}"
            source, model_id = folder.absolute().as_uri(), None
        else:
            model_id = client.create_logged_model(experiment, "model", run_id).model_id
            if version.folder and version.local_bundle:
                upload_model(client, model_id, version.folder)
            source = client.finalize_logged_model(model_id, "READY").model_uri
        tags, given = version.tags | {RESTORED_TAG: number}, 0
        while given < int(number):
            given = int(client.create_model_version(history.name, source, run_id, tags, model_id=model_id).version)
    return given


def _stored_versions(client: MlflowClient, name: str) -> dict[str, ModelVersion]:
    versions = sorted(client.search_model_versions(f"name = '{name}'"), key=lambda stored: int(stored.version))
    return {str(stored.version): stored for stored in versions}


def _workspace_folder(client: MlflowClient, name: str, number: str) -> Path | None:
    folder = local_folder(client.get_model_version_download_uri(name, number)) if is_local(client) else None
    inside = folder and folder.is_relative_to(paths.MLFLOW_ARTIFACTS.absolute())
    return folder.relative_to(Path.cwd()) if folder and inside else None


def _disagreement(name: str, number: str) -> InputError:
    return InputError(
        f"MLflow and {history_path(name)} disagree on which model is version {number} of {name}. Check "
        f"registry.tracking_uri and MLFLOW_TRACKING_URI. If {paths.MLFLOW_DATABASE} is the wrong one, move it away "
        "and the versions are restored. To share a server with another study, set another registry.name."
    )
