"""Making a workspace, and editing its params.yaml without losing the comments."""

import io
import os
import shutil
from contextlib import chdir
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from mrdf.config.params import PARAMS_FILE, Params, load_params, validate_params
from mrdf.config.presets import Preset, preset_changes
from mrdf.config.section import merged
from mrdf.core import paths
from mrdf.core.access import close_folders
from mrdf.core.errors import InputError
from mrdf.core.files import write_text
from mrdf.core.paths import TEMPLATE
from mrdf.data.sheets.reader import Sheet, read_sheets
from mrdf.workflow.git_setup import set_up_git
from mrdf.workflow.model_check import check_models
from mrdf.workflow.preflight import describe_sheet
from mrdf.workflow.sizing import describe_cost, shape_of

DATA_README = "data/README.md"
OUTPUTS = (
    paths.WORK,
    paths.RESULTS,
    paths.LOCAL,
    paths.PHANTOM,
    paths.REGISTRY,
    paths.RECORDS,
    paths.MLFLOW_DATABASE,
    paths.MLFLOW_ARTIFACTS,
    Path("dvc.lock"),
)
COPIED = ("dvc.yaml", ".dvcignore", ".dvc/config", ".dvc/.gitignore", "pipelines/retrain.py", "pipelines/study.py")


def create_workspace(folder: Path, preset: Preset | None, changes: dict[str, Any], settings: list[str]) -> list[str]:
    """Nothing is written unless the settings and the sheet can be read. Returns what was understood."""
    _require_free(folder)
    keys = [setting.partition("=")[0].strip() for setting in settings]
    for key, setting in zip(keys, settings, strict=True):
        if keys.count(key) > 1:
            raise InputError(f"--set {key} is given twice. Give it once.")
        changes = merged(changes, _parse_setting(setting))
    given = validate_params({"data": changes["data"]}, "The settings").data
    # Images alone are a folder per class.
    given.sheet, given.images = (given.sheet, given.images) if given.sheet else (given.images, None)
    sheet = read_sheets(given, given.sheet) if given.sheet else None
    on_gpu = preset == "gpu" or (preset in (None, "retfound") and bool(sheet or preset) and _has_gpu(changes))
    preset = preset or (("gpu" if on_gpu else "cpu") if sheet else "demo")
    inputs = {key: changes[key] for key in ("data", "images", "phantom") if key in changes}
    shape = shape_of(sheet, validate_params(inputs, "The settings"))
    if preset == "demo":
        values = load_params(TEMPLATE / PARAMS_FILE).model_dump(exclude={"data"})
    else:
        values = merged(Params().model_dump(), preset_changes(preset, shape, changes, on_gpu))
    if sheet:
        values["ablations"] = {}
        if sheet.columns.split:
            values["split"]["folds"] = [0]
        given.sheet, given.images = (path and _from_workspace(path, folder) for path in (given.sheet, given.images))
        changes["data"] = given.model_copy(update={"columns": sheet.columns}).model_dump()
    params = validate_params(merged(values, changes), "The settings")
    lines = describe_sheet(sheet, params) if sheet else ["Data: a synthetic phantom, drawn by `dvc repro`."]
    if preset == "retfound" and not isinstance(params.model.pretrained, str):
        raise InputError(
            "--preset retfound needs RETFound's checkpoint, which its makers hand out: add --weights FILE."
        )
    check_models(params, weights_may_follow=True)
    if isinstance(weights := params.model.pretrained, str) and Path(weights).expanduser().is_file():
        params.model.pretrained = _from_workspace(weights, folder)
    elif isinstance(weights, str):
        lines.append(f"There is no {weights} yet. Put the weights in place before `dvc repro`.")
    _write(folder, params, sheet)
    return [*lines, f"Preset: {preset}", *(() if preset in ("demo", "paper") else describe_cost(params, shape, on_gpu))]


def save_params(params: Params, layout: Path, target: Path) -> None:
    """Write `params` into the comments and order of the file `layout`."""
    yaml = YAML()
    yaml.width = 120
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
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


def _parse_setting(setting: str) -> dict[str, Any]:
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


def _has_gpu(changes: dict[str, Any]) -> bool:
    from mrdf.training.hardware import has_gpu

    return not (isinstance(train := changes.get("train"), dict) and train.get("device") == "cpu") and has_gpu()


def _from_workspace(path: str, folder: Path) -> str:
    """Relative where it lies inside, so that the workspace can move. A link keeps its own name and folder."""
    given = Path(path).expanduser()
    full = given.resolve() if given.is_dir() else given.parent.resolve() / given.name
    return str(full.relative_to(folder.resolve()) if full.is_relative_to(folder.resolve()) else full)


def _require_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the workspace.")
    for name in (PARAMS_FILE, *COPIED):
        if (folder / name).exists():
            raise InputError(f"{folder} already has a {name}. Edit its params.yaml, or give another folder.")
    for name in OUTPUTS:
        if (path := folder / name).is_file() or (path.is_dir() and any(path.iterdir())):
            raise InputError(
                f"{folder} already has {name}, where the pipeline writes and deletes. Move it, or give a new folder."
            )
    if not shutil.which("git"):
        raise InputError("DVC needs git, which is not on the PATH. Install git.")


def _write(folder: Path, params: Params, sheet: Sheet | None) -> None:
    created = [name for name in (*COPIED, DATA_README) if not (folder / name).exists()]
    for name in created:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(TEMPLATE / name, folder / name)
    save_params(params, TEMPLATE / PARAMS_FILE, folder / PARAMS_FILE)
    root, views = folder.resolve(), (view for row in (sheet.rows if sheet else ()) for view in row.images if view.path)
    # By their folders, unless they lie loose in the workspace.
    images = {
        root / name if root == (parent := Path(place).resolve()) else parent
        for place, name in {os.path.split(view.path) for view in views}
    }
    set_up_git(
        folder, [str(PARAMS_FILE), *created], [*images, *([root / params.data.sheet] if params.data.sheet else ())]
    )
    with chdir(folder):
        close_folders()
