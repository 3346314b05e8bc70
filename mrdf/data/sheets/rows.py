"""A table's rows, or a folder's images, each read into a case. Faults in cells are kept for the checks to report."""

import re
from collections.abc import Iterator
from pathlib import Path

from natsort import natsorted

from mrdf.config.data_params import Columns
from mrdf.core.errors import InputError
from mrdf.data.case import Case, View
from mrdf.data.names import eye_key, folded, header_key
from mrdf.data.sheets.cells import DEFAULT_MODALITY, Cells, ColumnsToPredict, image_columns
from mrdf.data.sheets.eyes import SIDES, agreed, eye_of_column, named_by, patient_and_eye, report_of_both
from mrdf.data.sheets.labels import UnreadableLabel, class_reader, has_zeros, ticked
from mrdf.data.sheets.locate import IMAGE_SUFFIXES, Locator
from mrdf.data.sheets.table_files import ERROR_CELL, Table

SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}
# How programs write a missing value. As an id, it would join unrelated patients.
MISSING = {"NaN", "nan", "NULL", "<NA>"}
NO_EYE = "a case is one eye, and neither an `eye` column nor a name says which this is"
BOTH_EYES = {"", "ou", "both", "b", "botheyes", "双", "双眼"}


def read_rows(table: Table, columns: Columns, images: Path) -> Iterator[Case]:
    """A wide row has a slot for each image column, and a long row one view. A column that is not there is empty."""
    reader = RowReader(table, columns, images)
    return (case for number, row in table.rows for case in reader.read(number, row))


class RowReader:
    def __init__(self, table: Table, columns: Columns, images: Path) -> None:
        self.table, self.columns, self.locator, self.cells = table, columns, Locator(images), Cells(table, columns)
        self.warnings: dict[str, int] = {}
        """The first row that each is true of."""
        self.flags = columns.labels if len(columns.labels) > 1 else []
        # Some sheets only tick what is there. Among explicit zeros, a blank is unknown.
        self.blank_is_no = not any(has_zeros(self.cells.column(name)) for name in self.flags)
        first = columns.label or (columns.labels[0] if len(columns.labels) == 1 else None)
        listed = {columns.target_names[0]: first} | {name: name for name in columns.other_labels}
        self.targets = {
            target: (name, class_reader(name, self.cells.column(name), several=name in columns.labels))
            for target, name in listed.items()
            if name
        }
        self.image_columns = [*image_columns(columns), *filter(None, [columns.path])]
        pairs = self.cells.pairs
        self.row_holds_both_eyes = any(name in pairs for name in self.image_columns)
        self.label_pairs = [pairs[name] for name in columns.label_columns if name in pairs]
        # Where both eyes' labels may stand on one row, a blank says nothing about the row's own eye.
        self.labels_name_the_eye = bool(self.label_pairs) and all(
            len(self._labelled_eyes(row)) < 2 for _, row in table.rows
        )

    def read(self, number: int, row: list[str]) -> list[Case]:
        """One case, or one for each eye where the images have a column for each."""
        if not self.row_holds_both_eyes:
            return [self._case(number, row, self._eye(number, row))]
        cases = [self._case(number, row, eye) for eye in SIDES]
        return [case for case in cases if case.labels or any(case.images)] or cases[:1]

    def _labelled_eyes(self, row: list[str]) -> set[str]:
        cells = ((eye, row[position]) for pair in self.label_pairs for eye, position in zip(SIDES, pair, strict=True))
        return {eye for eye, cell in cells if cell and cell not in MISSING}

    def _eye(self, number: int, row: list[str]) -> str:
        """From the eye column, else from the label column that is filled, else from the names."""
        columns, cells = self.columns, self.cells.of(row)
        if columns.eye and (cell := cells[columns.eye]):
            if not eye_key(cell) and header_key(cell) not in BOTH_EYES:
                warning = f"column {columns.eye!r} has values that are not an eye (L, R, OS, OD), and are not read"
                self.warnings.setdefault(warning, number)
            return eye_key(cell)
        files = [cells[name] for name in self.image_columns if cells[name]]
        _, named = named_by(cells[columns.case] if columns.case else "", files, columns.eye_pattern)
        if self.labels_name_the_eye and (labelled := self._labelled_eyes(row)):
            if named and named not in labelled:
                self.warnings.setdefault(
                    "some files are named for one eye, and read as the other, whose label is filled", number
                )
            return labelled.pop()
        return named

    def _case(self, number: int, row: list[str], eye: str) -> Case:
        columns, cells = self.columns, self.cells.of(row, eye if self.columns.by_eye else "")
        case = Case("", eye=eye, sheet=self.table.name, row=number)

        def text(column: str | None, cell: str | None = None) -> str:
            cell = (cells[column] if column else "") if cell is None else cell
            if cell.startswith("#") and ERROR_CELL.fullmatch(cell):
                case.fault, case.label_fault = f"row {number}, column {column} holds {cell}", (column or "", cell)
                return ""
            return "" if cell in MISSING else cell

        def located(modality: str, column: str, order: str = "") -> View | None:
            if not (cell := cells[column]) or (self.row_holds_both_eyes and eye_of_column(column) not in ("", eye)):
                return None
            view = View(modality, sheet=case.sheet, row=number, column=column, cell=cell, order=order)
            return self.locator.locate(view)

        for modality, names in columns.modalities.items():
            case.views[modality] = [located(modality, name) for name in names]
        if columns.path and cells[columns.path]:
            modality = folded(text(columns.modality)) if columns.modality else DEFAULT_MODALITY
            case.views[modality] = [view := located(modality, columns.path, text(columns.view))]
            if view and isinstance(columns, ColumnsToPredict):
                view.column = _slot(columns.slots.get(modality, []), view.order, eye) or view.column
        case.id = text(columns.case) if columns.case else next((view.cell for view in case.images), f"row {number}")
        case.patient_id = text(columns.patient) if columns.patient else case.id
        if self.row_holds_both_eyes and not (columns.case or columns.patient):
            files = (self.cells.of(row, side)[name] for side in SIDES for name in self.image_columns)
            first = next(filter(None, files), case.id)
            case.patient_id = patient_and_eye(first, columns.eye_pattern)[0] or first
        if (
            columns.by_eye
            and columns.case
            and case.id
            and eye
            and patient_and_eye(case.id, columns.eye_pattern)[1] != eye
        ):
            case.id += f"_{eye}"
        case.report = text(columns.report)
        if (pair := self.cells.pairs.get(columns.report or "")) and not (columns.by_eye and eye):
            case.report = report_of_both(*(text(columns.report, row[position]) for position in pair))
        side = folded(text(columns.split))
        case.split = SPLIT_NAMES.get(side, side)
        case.groups = {name: text(name) for name in columns.groups}
        try:
            self._read_labels(case, cells)
        except UnreadableLabel as error:
            case.fault, case.label_fault = "", (error.args[0], error.args[1])
        # Otherwise both eyes' images would join in one case.
        if columns.by_eye and not eye and (self._labelled_eyes(row) or (columns.path and case.views)):
            case.fault, case.label_fault = f"row {number}: {NO_EYE}", (columns.eye or self.image_columns[0], NO_EYE)
        return case

    def _read_labels(self, case: Case, cells: dict[str, str]) -> None:
        if self.flags and (names := ticked({name: cells[name] for name in self.flags}, self.blank_is_no)) is not None:
            case.labels[self.columns.target_names[0]] = names
        for target, (column, read) in self.targets.items():
            if (names := read(cells[column])) is not None:
                case.labels[target] = list(names)


def _slot(names: list[str], view: str, eye: str) -> str:
    """The column that the `view` cell names, or else the only one of that eye."""
    named = [name for name in names if header_key(name) == header_key(view)]
    return agreed(set(named or (name for name in names if eye and eye_of_column(name) == eye)))


def read_folder(folder: Path, modality: str, eye_pattern: str | None = None) -> Iterator[Case]:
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
            eye = patient_and_eye(name, eye_pattern)[1]
            yield Case(name, {modality: [view]}, patient_id=name, eye=eye, labels=labels, sheet=str(path))
