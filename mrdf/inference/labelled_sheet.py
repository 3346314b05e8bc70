"""Another site's labelled sheet, read for a bundle. It may differ from the training sheet in columns and classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mrdf.config.data_params import Columns
from mrdf.core.errors import InputError, did_you_mean
from mrdf.data.case import Case
from mrdf.data.names import class_key, header_key, patient_key
from mrdf.data.schema import Target
from mrdf.data.sheets.cells import Cells, image_columns, names_in
from mrdf.data.sheets.columns import columns_to_predict, unused_columns
from mrdf.data.sheets.eyes import eye_pairs, patients_by_name
from mrdf.data.sheets.labels import NEVER_A_CLASS
from mrdf.data.sheets.reader import group_by_id, images_folder, open_table
from mrdf.data.sheets.rows import read_folder
from mrdf.data.sheets.table_files import Table
from mrdf.data.text.identifiers import without_identifiers
from mrdf.data.views import with_frames
from mrdf.inference.bundle import Manifest
from mrdf.inference.inputs import arrange_for, read_cases


@dataclass
class LabelledSheet:
    name: str
    cases: list[Case] = field(default_factory=list)
    """Arranged for the model, with their labels under its targets' names. Ids may repeat."""
    unlabelled_classes: list[str] = field(default_factory=list)
    """Of a multi-label diagnosis: those that the sheet has no 0/1 column for, so that it says nothing of them."""
    has_patients: bool = False
    notes: list[str] = field(default_factory=list)


def read_labelled(manifest: Manifest, path: Path, images: Path | None, given: Columns, encoding: str) -> LabelledSheet:
    """`given` has the columns that the user named. The rest are found as `mrdf predict` finds them."""
    sheet = LabelledSheet(path.name)
    if path.is_dir():
        sheet.cases, targets = _class_folders(manifest, path, given), {"label": manifest.layout.diagnosis.name}
    elif path.is_file():
        table = open_table(path, manifest.columns, encoding)
        table = replace(table, rows=list(table.rows))
        columns = _image_columns(table, manifest, given, sheet)
        targets = _add_labels(columns, table, manifest, given, sheet)
        has_eye_column = "eye" in map(header_key, table.header)
        columns.groups = [name for name in given.groups if name != "eye" or has_eye_column]
        for name in columns.groups:
            _in_sheet(table, name, "--by")
        if manifest.layout.reports:
            columns.report = _first_in(table, manifest.columns.report, "report")
        sheet.cases = read_cases(manifest, table, columns, images_folder(images, path.parent))
        sheet.has_patients = bool(columns.patient)
    else:
        raise InputError(f"There is no sheet at {path}.")
    if not sheet.cases:
        raise InputError(f"{path} has no cases.")
    named = patients_by_name(group_by_id(sheet.cases), manifest.columns.eye_pattern)
    for case in sheet.cases:
        case.labels = {targets[name]: labels for name, labels in case.labels.items()}
        case.patient_id = named.get(patient_key(case.patient_id or case.id)) or case.patient_id or case.id
    return sheet


def clean_reports(sheet: LabelledSheet, patterns: Sequence[str]) -> None:
    """The page quotes some of the reports, so they lose their identifiers as training reports do."""
    try:
        reports = [without_identifiers(case.report, patterns, (case.id, case.patient_id)) for case in sheet.cases]
    except ModuleNotFoundError:
        reports = [""] * len(sheet.cases)
        sheet.notes.append("The reports were not read: removing Chinese names from them needs the train extra.")
    for case, report in zip(sheet.cases, reports, strict=True):
        case.report = report


def _class_folders(manifest: Manifest, folder: Path, given: Columns) -> list[Case]:
    modality, *others = manifest.layout.views
    if others or set(given.groups) - {"eye"}:
        raise InputError(f"{folder} is a folder, and {'this model' if others else '--by'} needs a sheet.")
    cases = read_folder(folder, modality, manifest.columns.eye_pattern)
    return [arrange_for(manifest, with_frames(replace(c, groups={"eye": c.eye}), manifest.images.frame)) for c in cases]


def _first_in(table: Table, *names: str | None) -> str | None:
    spelled = names_in(table.header)
    return next((spelled[header_key(name)] for name in names if name and header_key(name) in spelled), None)


def _in_sheet(table: Table, name: str, option: str) -> str:
    """A left and a right column may be named together."""
    pairs = {frozenset(map(header_key, pair)): joint for joint, pair in eye_pairs(table.header).items()}
    if spelling := _first_in(table, name) or pairs.get(frozenset(map(header_key, name.split(",")))):
        return spelling
    raise InputError(
        f"{table.name} has no column {name!r} ({option}). {did_you_mean(name, filter(None, table.header))}"
    )


def _image_columns(table: Table, manifest: Manifest, given: Columns, sheet: LabelledSheet) -> Columns:
    modalities = list(manifest.layout.views)
    for name in given.modalities.keys() - set(modalities):
        raise InputError(f"This model takes no {name!r} (--modality). {did_you_mean(name, modalities)}")
    for name in image_columns(given):
        _in_sheet(table, name, "--modality")
    roles = {
        role: _in_sheet(table, name, f"--{role}")
        for role in ("case", "patient", "path")
        if (name := getattr(given, role))
    }
    trained = manifest.columns.model_copy(update=roles)
    if given.modalities:
        trained.modalities, trained.sequences = trained.modalities | trained.sequences | given.modalities, {}
    try:
        return columns_to_predict(table, trained).model_copy(update=roles)
    except InputError as error:
        holders = (
            [given.path] if given.path else [name for name, has in unused_columns(table, Columns()).items() if has]
        )
        if len(holders) != 1 or len(modalities) > 1:
            raise InputError(f"{error} Name its columns with --modality NAME=COL, or with --path and --case.") from None
    sheet.notes.append(f"Column {holders[0]!r} was read as the {modalities[0]} images.")
    columns = columns_to_predict(table, trained.model_copy(update={"modalities": {modalities[0]: holders}}))
    if columns.case:
        # So that a case may have a row for each of its images.
        columns.modalities, columns.path, columns.modality = {}, holders[0], "modality"
        columns.templates["modality"] = modalities[0]
    return columns


def _add_labels(
    columns: Columns, table: Table, manifest: Manifest, given: Columns, sheet: LabelledSheet
) -> dict[str, str]:
    """Returns the model's name for each target that `columns` now reads."""
    diagnosis, *others = manifest.layout.targets
    if len(given.other_labels) > len(others):
        names = ", ".join(target.name for target in manifest.layout.targets)
        raise InputError(f"--label is given more often than this model has targets. In order, they are: {names}.")
    named = [_in_sheet(table, name, "--label") if name else None for name in given.other_labels]
    targets = {}
    for number, target in enumerate(others):
        if name := (named[number] if number < len(named) else None) or _first_in(table, target.name):
            targets[name] = target.name
    columns.other_labels, first = list(targets), [*filter(None, [given.label]), *given.labels]
    first = [_in_sheet(table, name, "--label") for name in first] or _diagnosis_columns(table, columns, manifest, sheet)
    if len(first) > 1 and not diagnosis.multi_label:
        raise InputError("This model gives one class a case, so it needs one column of labels. Name it with --label.")
    if len(first) > 1:
        sheet.unlabelled_classes = [name for name in diagnosis.classes if class_key(name) not in map(class_key, first)]
    if diagnosis.multi_label:
        columns.labels = first
    else:
        columns.label = next(iter(first), None)
    if not columns.label_columns:
        raise InputError(
            f"{table.name} has no column {diagnosis.name!r} with the labels to score against. Name it with --label. "
            f"The model's classes are {', '.join(diagnosis.classes)}."
        )
    columns.by_eye |= any(name not in table.header for name in columns.label_columns)
    return ({columns.target_names[0]: diagnosis.name} if first else {}) | targets


def _diagnosis_columns(table: Table, columns: Columns, manifest: Manifest, sheet: LabelledSheet) -> list[str]:
    diagnosis, trained = manifest.layout.diagnosis, manifest.columns
    ticks = [name for each in diagnosis.classes if diagnosis.multi_label and (name := _first_in(table, each))]
    if len(ticks) > 1 and len(trained.labels) > 1:
        return ticks
    if name := _first_in(table, trained.label, *trained.labels[: len(trained.labels) == 1], "label", "labels"):
        return [name]
    if len(ticks) > 1:
        return ticks
    fitting = [name for name in unused_columns(table, columns) if _holds_classes(table, name, diagnosis)]
    if len(fitting) == 1:
        sheet.notes.append(f"Column {fitting[0]!r} holds the model's classes, and was read as the labels.")
    return fitting if len(fitting) == 1 else []


def _holds_classes(table: Table, name: str, target: Target) -> bool:
    """Numbers must be all of three classes or more, since other columns hold small numbers too."""
    cells = Cells(table, Columns(groups=[name])).column(name)
    values = {class_key(part) for cell in cells for part in cell.split(";")} - NEVER_A_CLASS
    classes = set(map(class_key, target.classes))
    if all(key.isdigit() or key in ("yes", "no", "true", "false") for key in classes):
        return values == classes and len(classes) > 2
    return 2 * len(values & classes) > max(len(values), 2)
