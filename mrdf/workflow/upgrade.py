"""Bringing a workspace of an earlier format up to date. Its params.yaml, bundles and registry open as they are."""

import re
import shutil
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.access import close_folders
from mrdf.core.errors import InputError
from mrdf.core.files import replacing, write_text

FORMAT = 2
STAGES_FILE = Path("dvc.yaml")

# From format 1: in a stage's list, the item to remove and the items to add.
STAGE_EDITS: list[tuple[str, str, str | None, list[Any]]] = [
    ("validate", "params", None, ["evaluation.grades", "evaluation.refer", "evaluation.ungradable"]),
    ("validate", "outs", None, ["results/left_out.csv"]),
    ("split", "params", None, ["train.keep_epoch", "train.schedule", "train.start_from", "candidates", "ablations"]),
    ("split", "outs", None, ["work/start"]),
    (
        "train",
        "outs",
        "work/candidates/${item.variant}/${item.fold}.json",
        ["work/candidates/${item.variant}/${item.fold}"],
    ),
    (
        "train_ablation",
        "outs",
        "work/ablations/${item.variant}/${item.fold}.json",
        ["work/ablations/${item.variant}/${item.fold}"],
    ),
    ("evaluate", "outs", None, ["work/calibration.json", "work/out_of_fold"]),
    ("export", "deps", None, ["work/calibration.json"]),
    ("export", "outs", "work/holdout.json", ["work/holdout.npz"]),
    ("register", "deps", "work/holdout.json", []),
    ("ablation", "deps", "work/candidates", ["work/out_of_fold"]),
    ("baselines", "deps", "work/candidates", ["work/out_of_fold", "work/code/files_of_candidates"]),
    ("report", "deps", "work/candidates", ["work/out_of_fold"]),
    ("report", "deps", "work/holdout.json", ["work/bundle", "work/checked.json", "work/holdout.npz"]),
    ("report", "outs", "results/tables", [{"results/tables": {"persist": True}}]),
    ("report", "outs", None, [{"results/figures": {"persist": True}}]),
    ("report", "outs", None, ["results/holdout.csv", "results/suspect_labels.csv"]),
]
FLOW_NAMES = {"mrdf.operations.tasks": "mrdf.workflow.tasks", "sole_run": "exclusive_run"}
# Where the retrain flow gains the monitor, unless the user has rewritten these lines.
RETRAIN_IMPORT = re.compile(r"^from mrdf\.workflow\.tasks import .*\bmeasure_drift(?=,|$)", re.MULTILINE)
RETRAIN_STEP = re.compile(r'^( +)summary \+= reproduce\("register", unattended=True\)', re.MULTILINE)
# How the two files began that held reports with their identifiers.
RAW_REPORTS = b'{"format":1,"columns":'


def require_current_format() -> None:
    if (stored := _format_of(_read_stages(YAML(typ="safe")))) < FORMAT:
        raise InputError(
            f"This workspace has format {stored}. Run `mrdf upgrade`, which keeps your edits and your models."
        )


def upgrade_workspace(params: Params) -> list[str]:
    """Returns what was done. dvc.yaml is written last, so an upgrade that was stopped can be run again."""
    from mrdf.registry.versions import Registry

    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 120, True
    yaml.indent(sequence=4, offset=2)
    document = _read_stages(yaml)
    if _format_of(document) == FORMAT:
        return [f"This workspace has format {FORMAT} already."]
    _edit_stages(document["stages"])
    close_folders()
    Registry.open(params).refresh_code()
    for flow in paths.PIPELINES.glob("*.py"):
        write_text(flow, _edit_flow(flow.read_text("utf-8")))
    copies = [
        path for path in (paths.SHEET, paths.CHECKED, *Path(".dvc/cache/files").glob("*/*/*")) if _has_raw_reports(path)
    ]
    for path in copies:
        path.unlink()
    shutil.rmtree(paths.CACHE, ignore_errors=True)
    with replacing(STAGES_FILE) as scratch:
        yaml.dump(document, scratch)
    return [
        f"Updated {STAGES_FILE} and the flows in {paths.PIPELINES}/. `git diff` shows how.",
        f"Deleted {len(copies)} working files that held reports with their identifiers. Any DVC remote still has "
        f"its copies.",
        "The champion serves as before. The next `dvc repro` or flow trains a challenger.",
    ]


def _read_stages(yaml: YAML) -> Any:
    try:
        return yaml.load(STAGES_FILE.read_bytes())
    except YAMLError as error:
        raise InputError(f"{STAGES_FILE} is not valid YAML: {error}") from None


def _format_of(document: Any) -> int:
    stored = document["stages"]["code"].get("meta", {}).get("format", 1)
    if stored > FORMAT:
        raise InputError(f"{STAGES_FILE} has format {stored}; this MRDF reads {FORMAT}. Upgrade MRDF.")
    return stored


def _edit_stages(stages: Any) -> None:
    stages["code"].setdefault("meta", {})["format"] = FORMAT
    # A stage that the user has removed stays removed.
    for stage, key, removed, added in (edit for edit in STAGE_EDITS if edit[0] in stages):
        items = stages[stage].setdefault(key, [])
        for item in [item for item in items if item == removed or (isinstance(item, dict) and removed in item)]:
            items.remove(item)
        items += [item for item in added if item not in items]


def _edit_flow(text: str) -> str:
    names = "|".join(map(re.escape, FLOW_NAMES))
    text = re.sub(rf"\b({names})\b", lambda match: FLOW_NAMES[match[0]], text)
    if "monitor_service" not in text and RETRAIN_STEP.search(text) and RETRAIN_IMPORT.search(text):
        text = RETRAIN_IMPORT.sub(r"\g<0>, monitor_service", text, count=1)
        text = RETRAIN_STEP.sub(r"\1summary += monitor_service()\n\g<0>", text, count=1)
    return text


def _has_raw_reports(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(RAW_REPORTS)) == RAW_REPORTS
