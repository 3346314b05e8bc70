"""init, check, upgrade, and the entry point of DVC's stages."""

import gc
import importlib
import json
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from mrdf.core.errors import InputError
from mrdf.core.terminal import printable, say

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def _column(text: str) -> Any:
    return Option(metavar="COL", help=text)


def _names(listed: str) -> list[str]:
    return [name.strip() for name in listed.replace("，", ",").split(",") if name.strip()]


def init(
    folder: Annotated[Path, Argument(metavar="DIR")],
    sheet: Annotated[str | None, Option(metavar="FILE", help="CSV, TSV or xlsx, or a pattern of several.")] = None,
    images: Annotated[
        str | None, Option(metavar="DIR", help="Where image paths start; with no sheet, a folder per class.")
    ] = None,
    preset: Annotated[
        Literal["demo", "cpu", "gpu", "retfound", "paper"] | None,
        Option(help="By default, cpu or gpu by the hardware."),
    ] = None,
    weights: Annotated[
        str | None, Option(metavar="FILE", help="The backbone's, such as RETFound's checkpoint.")
    ] = None,
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any key of params.yaml.")] = None,
    case: Annotated[str | None, _column("The case's id.")] = None,
    patient: Annotated[str | None, _column("The patient's id.")] = None,
    eye: Annotated[str | None, _column("Left or right.")] = None,
    by_eye: Annotated[bool, Option("--by-eye", help="Split the rows of a case by their eye.")] = False,
    eye_pattern: Annotated[
        str | None, Option(metavar="REGEX", help='Finds (?P<patient>...) and (?P<eye>...) in names; "" for none.')
    ] = None,
    path: Annotated[
        str | None, Option(metavar="[NAME=]COL", help="A long sheet's images, and their modality if it has no column.")
    ] = None,
    modality: Annotated[
        list[str] | None, Option(metavar="NAME=COL[,COL...]", help="A modality's columns, one a view.")
    ] = None,
    label: Annotated[list[str] | None, _column("One class a case. Repeat it for further targets.")] = None,
    labels: Annotated[str | None, Option(metavar="COL[,COL...]", help="One list column, or 0/1 columns.")] = None,
    grades: Annotated[str | None, Option(metavar="A,B,C", help="The first target's classes, in order.")] = None,
    refer: Annotated[
        str | None, Option(metavar="CLASS,...", help="Screening: the first target's classes that need a referral.")
    ] = None,
    sensitivity: Annotated[
        float | None, Option(metavar="SHARE", help="The share of them that --refer must catch; by default 0.9.")
    ] = None,
    ungradable: Annotated[
        str | None, Option(metavar="COL=VALUE", help="Learn image quality from a column, where VALUE means poor.")
    ] = None,
    report: Annotated[str | None, _column('The report; "" for none.')] = None,
    skip: Annotated[
        list[str] | None, Option(metavar="KIND", help="Leave out what has this problem, such as missing_image.")
    ] = None,
) -> None:
    """Make a workspace for a sheet of cases, or for the synthetic demo."""
    from mrdf.config.data_params import OnProblem
    from mrdf.data.names import header_key
    from mrdf.workflow.workspace import create_workspace

    modalities: dict[str, list[str]] = {}
    for given in modality or ():
        name, equals, listed = given.partition("=")
        if equals and not (name.strip() and _names(listed)):
            raise InputError(f"--modality takes NAME=COL[,COL...], such as ffa=early,late, not {given!r}.")
        modalities.setdefault(name.strip().lower(), []).extend(_names(listed or name))
    # With --labels as the diagnosis, every --label is a further target.
    first, *others = [None, *(label or ())] if labels or not label else label
    evaluation = _evaluation_settings(grades, refer, sensitivity, ungradable)
    # Image quality is a target like any other, unless it is a class of one that is there already.
    taken = [first or ("labels" if labels else "label"), *others]
    others += [
        name
        for name in evaluation.get("ungradable", ())
        if header_key(name) not in map(header_key, filter(None, taken))
    ]
    columns: dict[str, Any] = {"case": case, "patient": patient, "modalities": modalities, "report": report}
    columns |= {"eye": eye, "by_eye": by_eye, "eye_pattern": eye_pattern, "path": path}
    if path and "=" in path:
        name, _, columns["path"] = path.partition("=")
        columns |= {"modality": "modality", "templates": {"modality": name}}
    on_problem = {kind: OnProblem.least_skip(kind) for kind in skip or ()}
    targets = {"label": first, "labels": _names(labels or ""), "other_labels": others}
    data = {"sheet": sheet, "images": images, "columns": columns | targets, "on_problem": on_problem}
    changes = {"data": data} | ({"evaluation": evaluation} if evaluation else {})
    changes |= {"model": {"pretrained": weights}} if weights else {}
    for line in create_workspace(folder, preset, changes, settings or []):
        print(printable(line))
    print(f"Next: cd {shlex.quote(str(folder))} && dvc repro")
    if not shutil.which("mrdf"):
        say(f"DVC's stages run `mrdf`: activate this environment, or add {Path(sys.executable).parent} to PATH.")


def _evaluation_settings(
    grades: str | None, refer: str | None, sensitivity: float | None, ungradable: str | None
) -> dict[str, Any]:
    settings: dict[str, Any] = {"grades": _names(grades)} if grades else {}
    if refer is not None or sensitivity is not None:
        settings["refer"] = _names(refer or "")
        if not settings["refer"]:
            raise InputError("Screening needs the classes to refer, such as --refer 2,3,4.")
    if sensitivity is not None:
        if not 0 < sensitivity < 1:
            raise InputError(f"--sensitivity takes a share above 0 and below 1, such as 0.9, not {sensitivity:g}.")
        settings["sensitivity"] = sensitivity
    if ungradable is not None:
        column, _, values = ungradable.rpartition("=")
        if not (column.strip() and _names(values)):
            raise InputError(f"--ungradable takes COL=VALUE, such as quality=poor, not {ungradable!r}.")
        settings["ungradable"] = {column.strip(): _names(values)}
    return settings


def check(as_json: AsJson = False) -> None:
    """Check the workspace's data and settings, and write results/checks.html."""
    from mrdf.config.params import load_params
    from mrdf.core import paths
    from mrdf.core.access import close_folders
    from mrdf.workflow.last_run import refuse_during_flow
    from mrdf.workflow.model_check import check_models
    from mrdf.workflow.preflight import check_workspace

    params = load_params()
    close_folders()
    refuse_during_flow()
    check_models(params)
    summary = check_workspace(params)
    lines = [*summary.lines(), f"No errors. {paths.CHECKS_PAGE} shows what the model will see."]
    print(json.dumps(summary.model_dump()) if as_json else printable("\n".join(lines)))


def upgrade() -> None:
    """Bring a workspace that an earlier MRDF made up to date, keeping your edits."""
    from mrdf.config.params import load_params
    from mrdf.workflow.last_run import refuse_during_flow
    from mrdf.workflow.upgrade import upgrade_workspace

    params = load_params()
    refuse_during_flow()
    print("\n".join(upgrade_workspace(params)))


def stage(name: str, arguments: Annotated[list[str] | None, Argument()] = None) -> None:
    """Run one stage of dvc.yaml."""
    from filelock import FileLock

    from mrdf.config.params import load_params
    from mrdf.core import paths
    from mrdf.workflow.dvc_driver import exit_with_dvc
    from mrdf.workflow.last_run import refuse_during_flow
    from mrdf.workflow.stage_channel import reporting_to_flow

    exit_with_dvc()
    refuse_during_flow()
    arguments = arguments or []
    # A stage outlives a killed `dvc` by a moment, and the next run must wait for it.
    with reporting_to_flow(name), FileLock(paths.LOCKS / "-".join([name, *arguments])):
        params = load_params()
        # Searching torch's and MLflow's modules for garbage, as they load and at exit, costs seconds a stage.
        gc.disable()
        module = importlib.import_module(f"mrdf.workflow.stages.{name}")
        gc.freeze()
        gc.enable()
        try:
            module.run(params, *arguments)
        finally:
            # Triton reports its frozen objects as leaks at exit.
            if "triton" in sys.modules:
                gc.unfreeze()
