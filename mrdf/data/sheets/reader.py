"""One sheet, several monthly sheets, or a folder per class, read as one sheet."""

import glob
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from natsort import natsorted

from mrdf.config.data_params import Columns, DataParams
from mrdf.core.errors import InputError
from mrdf.data.case import Case
from mrdf.data.names import folded, header_key
from mrdf.data.renaming import rename_labels, require_valid
from mrdf.data.sheets.cells import DEFAULT_MODALITY
from mrdf.data.sheets.columns import (
    IMAGE_HEADER,
    columns_of_sheet,
    header_score,
    require_header,
    resolve_columns,
    unused_columns,
)
from mrdf.data.sheets.dicom_folder import require_class_folders
from mrdf.data.sheets.rows import RowReader, read_folder
from mrdf.data.sheets.table_files import Table, read_table


@dataclass
class Source:
    """What was taken from one file."""

    name: str
    rows: int
    duplicate_rows: int = 0
    columns: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)


@dataclass
class Sheet:
    columns: Columns
    rows: list[Case] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    """About how it was read. Each has the sheet that it was first true of."""
    linked: set[str] = field(default_factory=set)
    """The ids of the cases whose patient comes from a name such as 10_left. `join_cases` links them."""

    @cached_property
    def rows_by_case(self) -> dict[str, list[Case]]:
        return group_by_id(self.rows)

    @property
    def num_cases(self) -> int:
        return len(self.rows_by_case)

    @property
    def has_reports(self) -> bool:
        return any(row.report for row in self.rows)


def group_by_id(rows: Iterable[Case]) -> dict[str, list[Case]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.id].append(row)
    return groups


def read_sheets(data: DataParams, source: str) -> Sheet:
    """`source` is a sheet, a pattern that matches several, or a folder with a folder per class."""
    sheet = _read_source(data, source)
    require_valid(sheet.columns.target_names, data.rename_classes)
    rename_labels(sheet.rows, sheet.columns.target_names, data.rename_classes)
    return sheet


def _read_source(data: DataParams, source: str) -> Sheet:
    path = Path(source).expanduser()
    if path.is_dir():
        return _class_folders(path, data.columns)
    paths = [path] if path.is_file() else [Path(name) for name in natsorted(glob.glob(str(path)))]  # noqa: PTH207
    # Excel keeps a ~$ file beside a workbook that is open.
    paths = [path for path in paths if not path.name.startswith("~$")]
    if not paths:
        raise InputError(f"There is no sheet at {source}. Correct data.sheet (--sheet).")
    tables = [open_table(path, data.columns, data.encoding, data.worksheet) for path in paths]
    sheet = Sheet(resolve_columns(tables, data.columns))
    seen = set(map(header_key, tables[0].header))
    rows_seen: dict[tuple[str, ...], list[Case]] = {}
    for path, table in zip(paths, tables, strict=True):
        columns = columns_of_sheet(table, sheet.columns)
        unused = unused_columns(table, columns)
        _add_rows(sheet, RowReader(table, columns, images_folder(data.images, path.parent)), rows_seen, list(unused))
        for name in filter(None, table.header):
            if unused.get(name):
                sheet.warnings.setdefault(f"column {name!r} holds images, and is not read", table.name)
            elif header_key(name) not in seen:
                fate = "is not read" if name in unused else "is taken in; in sheets without it, it is absent"
                sheet.warnings[f"column {name!r} is new, and {fate}"] = table.name
        seen.update(map(header_key, table.header))
    if not sheet.rows:
        raise InputError(f"{source} has a header but no cases.")
    return sheet


def _add_rows(sheet: Sheet, reader: RowReader, seen: dict[tuple[str, ...], list[Case]], ignored: list[str]) -> None:
    """A row that repeats an earlier one in every column that is read counts once."""
    table = reader.table
    positions = sorted(reader.cells.read, key=lambda position: header_key(table.header[position]))
    origin = "\n".join([reader.locator.root, *(header_key(table.header[position]) for position in positions)])
    name = f"{table.name}, worksheet {table.worksheet}" if table.worksheet else table.name
    source = Source(name, len(table.rows), columns=[table.header[i] for i in reader.cells.read], ignored=ignored)
    rows: list[Case] = []
    for number, row in table.rows:
        if (key := (origin, *(row[position] for position in positions))) in seen:
            source.duplicate_rows += 1
        else:
            rows += seen.setdefault(key, reader.read(number, row))
    corrected = _correct_earlier(sheet.rows, rows)
    sheet.rows += [row for row in rows if row.id not in corrected]
    sheet.sources.append(source)
    # A still later sheet may put a label back.
    for key in [key for key, cases in seen.items() if any(case.id in corrected for case in cases)] if corrected else ():
        del seen[key]
    warnings = [f"{warning} (first in row {number})" for warning, number in reader.warnings.items()]
    if source.duplicate_rows:
        warnings.append(f"{source.duplicate_rows:,} rows repeat an earlier row, and count once")
    if corrected:
        warnings.append(f"{len(corrected):,} cases are in a sheet whose name sorts earlier, and this one corrects them")
    if hidden := [number for number, _ in table.rows if number in table.hidden_rows]:
        warnings.append(f"{len(hidden):,} rows are hidden, from row {hidden[0]}, and are read: delete them if unwanted")
    sheet.warnings = dict.fromkeys(warnings, table.name) | sheet.warnings


def _correct_earlier(earlier: list[Case], later: list[Case]) -> set[str]:
    """A case that comes again, with its patient and no other image, is a correction. Returns their ids."""
    known, corrected = group_by_id(earlier), set()
    for case_id, rows in group_by_id(later).items() if known else ():
        if not (case_id and (originals := known.get(case_id))):
            continue
        # Rows that are at odds with themselves are left for the checks to report.
        is_sound = len({str(row.labels) for row in rows if row.labels}) < 2 and not any(row.label_fault for row in rows)
        if is_sound and _identity(rows) <= _identity(originals):
            for row in rows:
                correct(originals, row.labels, row.report)
            corrected.add(case_id)
    return corrected


def _identity(rows: list[Case]) -> set[tuple[str, str]]:
    """What a correction cannot change."""
    facts = {("patient", row.patient) for row in rows} | {("split", row.split) for row in rows}
    facts |= {("eye", row.eye) for row in rows}
    facts |= {(view.modality, f"{view.path or view.cell}#{view.frame}") for row in rows for view in row.images}
    return {fact for fact in facts if fact[1]}


def correct(rows: list[Case], labels: dict[str, list[str]], report: str) -> None:
    """Give the rows of one case these labels, and the report if there is one."""
    for row in rows:
        row.labels, row.report = row.labels | labels, report or row.report


def open_table(path: Path, columns: Columns, encoding: str, worksheet: str | None = None) -> Table:
    table = read_table(path, partial(header_score, columns=columns), encoding, worksheet)
    require_header(table)
    return table


def images_folder(given: str | Path | None, default: Path) -> Path:
    folder = Path(given).expanduser() if given else default
    if not folder.is_dir():
        raise InputError(f"There is no folder of images at {folder}. Correct data.images (--images).")
    return folder


def _class_folders(folder: Path, given: Columns) -> Sheet:
    if given.other_labels:
        raise InputError(f"{folder} is a folder, which has no column {given.other_labels[0]!r}. Give a sheet.")
    require_class_folders(folder)
    standard = IMAGE_HEADER.fullmatch(folder.resolve().name.lower())
    modality = next(iter(given.modalities), standard[1] if standard else DEFAULT_MODALITY)
    rows = list(read_folder(folder, modality, given.eye_pattern))
    classes = {folded(label) for row in rows for labels in row.labels.values() for label in labels}
    if not classes:
        raise InputError(f"{folder} has no folders of images. Give a sheet, or a folder with a folder per class.")
    if classes & {"train", "training"}:
        raise InputError(f"{folder} holds splits, not classes. Give its train folder, or a sheet with `split`.")
    columns = Columns(modalities={modality: [modality]}, eye_pattern=given.eye_pattern)
    return Sheet(columns, rows, [Source(str(folder), len(rows))])
