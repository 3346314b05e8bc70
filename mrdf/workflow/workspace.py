"""Making a workspace, and editing its params.yaml without losing the comments."""

import io
import shutil
import subprocess
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from mrdf.config.params import PARAMS_FILE, Params, checked_params, load_params, merged
from mrdf.config.presets import Preset, preset_changes
from mrdf.core.errors import InputError
from mrdf.core.files import write_text
from mrdf.core.paths import TEMPLATE
from mrdf.data.checks.findings import NO_PATIENT_COLUMN
from mrdf.data.names import patient_key
from mrdf.data.sheets.join import class_names, join_cases
from mrdf.data.sheets.reader import Sheet, read_sheets

COPIED = ("dvc.yaml", ".dvcignore", ".dvc/config", ".dvc/.gitignore", "pipelines/retrain.py", "pipelines/study.py")


def create_workspace(folder: Path, preset: Preset | None, data: dict[str, Any], settings: list[str]) -> list[str]:
    """Nothing is written unless the settings and the sheet can be read. Returns what was understood."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the workspace.")
    for name in (PARAMS_FILE, *COPIED):
        if (folder / name).exists():
            raise InputError(f"{folder} already has a {name}. Edit its params.yaml, or give another folder.")
    if not shutil.which("git"):
        raise InputError("DVC needs git, which is not on the PATH. Install git.")
    changes: dict[str, Any] = {"data": data}
    for setting in settings:
        changes = merged(changes, _parsed(setting))
    given = checked_params({"data": changes["data"]}, "The settings").data
    # Images alone are a folder per class.
    given.sheet, given.images = (given.sheet, given.images) if given.sheet else (given.images, None)
    sheet = read_sheets(given, given.sheet) if given.sheet else None
    preset = preset or (_preset_for_hardware() if sheet else "demo")
    if preset == "demo":
        values = load_params(TEMPLATE / PARAMS_FILE).model_dump(exclude={"data"})
    else:
        has_reports = not sheet or any(entry.report for entry in sheet.entries)
        cases = len({entry.case_id for entry in sheet.entries}) if sheet else Params().phantom.cases
        values = merged(Params().model_dump(), preset_changes(preset, cases, has_reports))
    if sheet:
        values["ablations"] = {}
        if sheet.columns.split:
            values["split"]["folds"] = [0]
        given.sheet, given.images = (path and _from_workspace(path, folder) for path in (given.sheet, given.images))
        changes["data"] = given.model_copy(update={"columns": sheet.columns}).model_dump()
    params = checked_params(merged(values, changes), "The settings")
    lines = _understood(sheet, params) if sheet else ["Data: a synthetic phantom, drawn by `dvc repro`."]
    _write(folder, params)
    return [*lines, f"Preset: {preset}"]


def save_params(params: Params, layout: Path, target: Path) -> None:
    """Write `params` into the comments and order of the file `layout`."""
    yaml = YAML()
    yaml.width = 120
    yaml.representer.add_representer(type(None), lambda own, _: own.represent_scalar("tag:yaml.org,2002:null", "null"))
    document = yaml.load(layout.read_bytes())
    values = params.model_dump()
    for group in ("candidates", "ablations"):
        values[group] = {name: each.model_dump(exclude_defaults=True) for name, each in getattr(params, group).items()}
    _update(document, values)
    text = io.StringIO()
    yaml.dump(document, text)
    write_text(target, text.getvalue())


def _update(node: CommentedMap, values: dict[str, Any]) -> None:
    for key in [key for key in node if key not in values]:
        del node[key]
    for key, value in values.items():
        if isinstance(value, dict) and isinstance(node.get(key), CommentedMap):
            _update(node[key], value)
        elif key not in node or node[key] != value:
            node[key] = _on_one_line(value)


def _on_one_line(value: Any) -> Any:
    if not isinstance(value, dict | list):
        return value
    node = CommentedMap(value) if isinstance(value, dict) else CommentedSeq(value)
    node.fa.set_flow_style()
    return node


def _parsed(setting: str) -> dict[str, Any]:
    key, equals, text = setting.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, such as train.epochs=5, not {setting!r}.")
    try:
        value = YAML(typ="safe").load(text)
    except YAMLError:
        raise InputError(f"--set {setting}: the value is not valid YAML. Put text in quotes.") from None
    if key == "split.folds" and isinstance(value, int):
        value = list(range(value))
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return value


def _preset_for_hardware() -> Preset:
    import torch

    return "gpu" if torch.cuda.is_available() else "cpu"


def _from_workspace(path: str, folder: Path) -> str:
    """Relative where it lies inside, so that the workspace can move. A link keeps its own name and folder."""
    given = Path(path).expanduser()
    full = given.resolve() if given.is_dir() else given.parent.resolve() / given.name
    return str(full.relative_to(folder.resolve()) if full.is_relative_to(folder.resolve()) else full)


def _understood(sheet: Sheet, params: Params) -> list[str]:
    cases, columns = join_cases(sheet, params.data.max_views), sheet.columns
    pictures = [picture for entry in sheet.entries for picture in entry.pictures]
    patients = {patient_key(case.patient_id) for case in cases}
    lines = [f"{len(cases):,} cases of {len(patients):,} patients, with {len(pictures):,} images"]
    for modality, slots in cases[0].views.items():
        source = ", ".join(columns.modalities.get(modality, ())) or f"a sequence of up to {len(slots)}"
        lines.append(f"Modality {modality}: {source}")
    roles = columns.model_dump(exclude={"modalities"}).items()
    if named := [f"{role} = {own if isinstance(own, str) else ', '.join(own)}" for role, own in roles if own]:
        lines.append("Columns: " + "; ".join(named))
    if sheet.ignored:
        lines.append("Ignored columns: " + ", ".join(sheet.ignored))
    classes = list(class_names(cases).values())
    listed = "; ".join(classes[:30]) + ("; ..." if len(classes) > 30 else "")
    lines.append(f"{'Multi' if columns.labels else 'Single'}-label, {len(classes)} classes: {listed}")
    lines.append(f"Reports: {sum(bool(case.report) for case in cases):,}")
    if missing := sum(not picture.path for picture in pictures):
        lines.append(f"{missing:,} images were not found. `mrdf check` lists them, and says how to go on.")
    return lines if columns.patient else [*lines, f"{NO_PATIENT_COLUMN} Name one with --patient."]


def _write(folder: Path, params: Params) -> None:
    for name in (".dvc", "data", "pipelines"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name in COPIED:
        shutil.copyfile(TEMPLATE / name, folder / name)
    save_params(params, TEMPLATE / PARAMS_FILE, folder / PARAMS_FILE)
    ignored = (TEMPLATE / ".gitignore").read_text(encoding="utf-8")
    # The user's data may lie in the workspace, outside data/. Naming it could put a patient's name in git.
    kept = [
        "params.yaml",
        "dvc.yaml",
        "dvc.lock",
        ".gitignore",
        ".dvcignore",
        ".dvc/",
        "pipelines/",
        "methods/",
        "results/",
    ]
    ignored = "# Only these are for git.\n/*\n" + "".join(f"!/{name}\n" for name in kept) + "\n" + ignored
    with (folder / ".gitignore").open("a", encoding="utf-8") as file:
        file.write("\n" * bool(file.tell()) + ignored)
    if not (folder / ".git").exists():
        # `dvc exp` and MLflow's record of the commit need a first commit.
        author = [
            "-c",
            "user.name=mrdf init",
            "-c",
            "user.email=mrdf@localhost",
            "-c",
            "commit.gpgsign=false",
        ]
        files = [str(PARAMS_FILE), ".gitignore", *COPIED]
        for command in (
            ["init"],
            ["add", "--force", *files],
            [*author, "commit", "-m", "Create the workspace"],
        ):
            subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
