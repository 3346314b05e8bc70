"""A table's rows, or a folder's images, each read into a case. Faults in cells are kept for the checks to report."""

import re
from collections.abc import Iterator
from pathlib import Path

from natsort import natsorted

from mrdf.config.data_params import Columns
from mrdf.core.errors import InputError
from mrdf.data.case import Case, View
from mrdf.data.names import class_key, eye_key, folded, header_key
from mrdf.data.sheets.columns import named_columns
from mrdf.data.sheets.locate import IMAGE_SUFFIXES, Locator
from mrdf.data.sheets.table_files import Table

DEFAULT_MODALITY = "image"
LIST_SEPARATOR = re.compile(r"[;,|；，｜、\n]")
NEVER_IN_A_CLASS = re.compile(r"[;|；｜]")
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
FLAGS = dict.fromkeys(("1", "true", "yes", "y", "是"), True) | dict.fromkeys(("0", "false", "no", "n", "否"), False)
SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}


def read_rows(table: Table, columns: Columns, images: Path) -> Iterator[Case]:
    """A wide row has a slot for each image column, and a long row one view. A column that is not there is empty."""
    locator, diagnosis = Locator(images), columns.target_names[0]
    positions = {header_key(name): position for position, name in enumerate(table.header)}
    used = {name: positions.get(header_key(name)) for name in named_columns(columns)}
    flags = columns.labels if len(columns.labels) > 1 else []
    # Some sheets only tick what is there. Among explicit zeros, a blank is unknown.
    flag_positions = [positions[header_key(name)] for name in flags]
    blank_is_no = not any(_flag(row[position]) is False for position in flag_positions for _, row in table.rows)

    def located(case: Case, modality: str, column: str, cell: str, order: str = "") -> View | None:
        if not cell:
            return None
        return locator.locate(View(modality, sheet=case.sheet, row=case.row, column=column, cell=cell, order=order))

    for number, row in table.rows:
        cells = {name: "" if position is None else row[position] for name, position in used.items()}
        case = Case("", sheet=table.name, row=number)
        for modality, names in columns.modalities.items():
            case.views[modality] = [located(case, modality, name, cells[name]) for name in names]
        if columns.path and cells[columns.path]:
            modality = folded(cells[columns.modality]) if columns.modality else DEFAULT_MODALITY
            order = cells[columns.view] if columns.view else ""
            case.views[modality] = [located(case, modality, columns.path, cells[columns.path], order)]
        case.id = cells[columns.case] if columns.case else next((view.cell for view in case.images), f"row {number}")
        case.patient_id = cells[columns.patient] if columns.patient else case.id
        case.eye = eye_key(cells[columns.eye]) if columns.eye else ""
        case.report = cells[columns.report] if columns.report else ""
        side = folded(cells[columns.split]) if columns.split else ""
        case.split = SPLIT_NAMES.get(side, side)
        case.groups = {name: cells[name] for name in columns.groups}
        if flags:
            _read_flags(case, diagnosis, {name: cells[name] for name in flags}, blank_is_no)
        elif column := columns.label or next(iter(columns.labels), None):
            _read_classes(case, diagnosis, column, cells[column], several=not columns.label)
        for column in columns.other_labels:
            _read_classes(case, column, column, cells[column], several=False)
        yield case


def _flag(cell: str) -> bool | None:
    return FLAGS.get(class_key(cell))


def _read_flags(case: Case, target: str, cells: dict[str, str], blank_is_no: bool) -> None:
    if not any(cells.values()):
        return
    unclear = [(name, cell) for name, cell in cells.items() if _flag(cell) is None and (cell or not blank_is_no)]
    if unclear:
        case.label_fault = unclear[0]
    else:
        case.labels[target] = [name for name, cell in cells.items() if _flag(cell)]


def _read_classes(case: Case, target: str, column: str, cell: str, several: bool) -> None:
    names = [name.strip() for name in (LIST_SEPARATOR.split(cell) if several else [cell]) if class_key(name)]
    if SPREADSHEET_ERROR.fullmatch(cell) or (not several and NEVER_IN_A_CLASS.search(cell)):
        case.label_fault = (column, cell)
    elif names:
        case.labels[target] = names


def read_folder(folder: Path, modality: str) -> Iterator[Case]:
    """Each image under `folder` as a case, labelled by the folder it lies in."""
    target = Columns().target_names[0]
    for path in natsorted(folder.rglob("*")):
        inside = path.relative_to(folder)
        hidden = any(part.startswith((".", "__MACOSX")) for part in inside.parts)
        if not hidden and path.is_file() and path.suffix.lower() in (*IMAGE_SUFFIXES, ""):
            name = inside.as_posix()
            if re.search("[\ud800-\udfff]", name):
                raise InputError(
                    f"The name {name!r} in {folder} is not UTF-8, as happens with old archives. Rename it."
                )
            view = View(modality, str(path.absolute()), sheet=str(path), cell=name)
            labels = {target: [inside.parts[0]]} if len(inside.parts) > 1 else {}
            yield Case(name, {modality: [view]}, patient_id=name, labels=labels, sheet=str(path))
