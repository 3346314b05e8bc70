"""Commands on the registry."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from mrdf.cli.predict import Model
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.terminal import printable

if TYPE_CHECKING:
    from mrdf.registry.history import Version
    from mrdf.registry.versions import Registry


def _open_registry() -> Registry:
    from mrdf.config.params import load_params
    from mrdf.registry.versions import Registry

    return Registry.open(load_params())


def export(folder: Annotated[Path, Argument(metavar="DIR")], model: Model = None) -> None:
    """Copy the champion out as a self-contained bundle."""
    from mrdf.inference.bundle import read_manifest
    from mrdf.registry.registered_predictor import locate_bundle, warn_if_marked

    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Give a new folder.")
    source, version = locate_bundle(model)
    warn_if_marked(read_manifest(source))
    shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    # A bundle holds no case and is meant to be passed on, so it is readable whatever the umask.
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    print(f"Exported {read_manifest(folder).name}{f' version {version}' if version else ''} to {folder}")


def models() -> None:
    """List the registered versions and their aliases."""
    from datetime import datetime

    from mrdf.config.params import load_params
    from mrdf.registry.history import GATE_TAG
    from mrdf.registry.lookup import current_history
    from mrdf.study.tables import Table
    from mrdf.workflow.last_run import LastRun

    params = load_params()
    history = current_history(params, params.registered_name) or _open_registry().history()
    rows = [
        [
            number,
            ", ".join(history.aliases_of(number)),
            f"{datetime.fromtimestamp(version.creation_timestamp / 1000):%Y-%m-%d %H:%M}",
            *(version.tags.get(tag, "") for tag in ("cases", "cv_f1", GATE_TAG)),
            _note(version),
        ]
        for number, version in history.versions.items()
    ]
    table = Table([history.name, "Aliases", "Registered", "Cases", "CV F1", "Gate", "Note"], rows)
    print(printable(table.text()) if rows else f"No model is registered as {history.name} yet.")
    if paths.LAST_RUN.exists():
        print(printable(LastRun.load(paths.LAST_RUN).text()))


def _note(version: Version) -> str:
    from mrdf.registry.history import CROWNED_TAG, REFIT_TAG

    notes = {
        "Trained on a forgotten patient.": version.is_marked,
        f"Refit of version {version.tags.get(REFIT_TAG)}.": REFIT_TAG in version.tags,
        "Withdrawn by rollback." if version.withdrawn else version.tags.get(CROWNED_TAG, ""): True,
    }
    return " ".join(note for note, applies in notes.items() if applies)


def promote(
    version: Annotated[str, Argument(help="A number or an alias.")] = "challenger",
    force: Annotated[bool, Option("--force", help="Skip the gate.")] = False,
    reason: Annotated[str, Option(help="Why the gate is skipped. It is recorded on the version.")] = "",
) -> None:
    """Make a version the champion if it passes the gate. A refusal exits 1."""
    import json

    from mrdf.config.params import load_params
    from mrdf.registry.promotion import run_gate
    from mrdf.registry.registered_predictor import Predictor

    if force and not reason.strip():
        raise InputError("--force needs a --reason, which is recorded on the version.")
    registry = _open_registry()
    number = registry.resolve(version)
    if registry.aliases().get("champion") != number:
        # Even a forced champion must load.
        Predictor(registry.bundle(number))
        if force:
            registry.log_decision(number, "forced", json.dumps({"reason": reason}), reason)
            registry.set_champion(number, f"Forced: {reason}")
        else:
            verdict = run_gate(registry, number, load_params())
            print(printable("\n".join(verdict.lines())))
            if not verdict.passed:
                when = " for now" if verdict.outcome == "deferred" else ""
                print(f"Version {number} is refused{when}. To override: mrdf promote {number} --force --reason '...'")
                raise Exit(1)
    print(f"Version {number} is the champion.")


def rollback() -> None:
    """Make the previous champion the champion again."""
    restored, withdrawn = _open_registry().roll_back()
    print(f"Version {restored} is the champion again, and version {withdrawn} is withdrawn.")
