"""Sheets, or a folder per class, read into entries. Faults in cells are kept for the checks to report."""

import glob
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from natsort import natsorted

from mrdf.config.params import Columns, DataParams
from mrdf.core.errors import InputError
from mrdf.core.files import Record
from mrdf.data.names import class_key, folded
from mrdf.data.sheets.columns import IMAGE_HEADER, header_score, named_columns, resolve_columns
from mrdf.data.sheets.locate import IMAGE_SUFFIXES, Locator
from mrdf.data.sheets.table_files import Table, read_table

DEFAULT_MODALITY = "image"
LIST_SEPARATOR = re.compile(r"[;,|；，｜、\n]")
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
FLAGS = dict.fromkeys(("1", "true", "yes", "y", "是"), True) | dict.fromkeys(("0", "false", "no", "n", "否"), False)
SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}


@dataclass(slots=True)
class Picture:
    sheet: str
    row: int
    column: str
    cell: str
    modality: str
    slot: int | None = None
    """Its column's place in a wide sheet; None in a sequence."""
    view: str = ""
    path: str = ""
    fault: str = ""
    """Why there is no path."""
    frame: int | None = None
    digest: str = ""


@dataclass(slots=True)
class Entry:
    """One row."""

    sheet: str
    row: int
    case_id: str
    pictures: list[Picture]
    patient_id: str = ""
    labels: list[str] | None = None
    """None is unlabelled; an empty list is a row of explicit zeros."""
    label_fault: tuple[str, str] | None = None
    """The column and the text of a label cell that cannot be read."""
    report: str = ""
    split: str = ""
    groups: dict[str, str] = field(default_factory=dict)


class Sheet(Record):
    columns: Columns
    ignored: list[str] = []
    entries: list[Entry]
    expected_classes: list[str] | None = None
    """Set in an unattended run: the champion's classes, or none if there is no champion."""


def read_sheets(data: DataParams, source: str) -> Sheet:
    """`source` is a sheet, a pattern that matches several, or a folder with a folder per class."""
    path = Path(source).expanduser()
    if path.is_dir():
        return _class_folders(path, data.columns)
    paths = [path] if path.is_file() else [Path(name) for name in natsorted(glob.glob(str(path)))]  # noqa: PTH207
    # Excel keeps a ~$ file beside a workbook that is open.
    paths = [path for path in paths if not path.name.startswith("~$")]
    if not paths:
        raise InputError(f"There is no sheet at {source}. Correct data.sheet (--sheet).")
    sheets: list[Sheet] = []
    for path in paths:
        # Later sheets must have the first one's columns.
        given = sheets[0].columns if sheets else data.columns
        table = open_table(path, given, data.encoding, data.worksheet)
        columns = resolve_columns(table.name, table.header, given)
        ignored = [name for name in table.header if name and name not in named_columns(columns)]
        entries = list(entries_of(table, columns, images_folder(data.images, path.parent)))
        sheets.append(Sheet(columns=columns, ignored=ignored, entries=entries))
    sheets[0].entries = [entry for sheet in sheets for entry in sheet.entries]
    if not sheets[0].entries:
        raise InputError(f"{source} has a header but no cases.")
    return sheets[0]


def open_table(path: Path, columns: Columns, encoding: str, worksheet: str | None = None) -> Table:
    return read_table(path, partial(header_score, columns=columns), encoding, worksheet)


def images_folder(given: str | Path | None, default: Path) -> Path:
    folder = Path(given).expanduser() if given else default
    if not folder.is_dir():
        raise InputError(f"There is no folder of images at {folder}. Correct data.images (--images).")
    return folder


def entries_of(table: Table, columns: Columns, images: Path) -> Iterator[Entry]:
    locator = Locator(images)
    rows: Iterable[tuple[int, dict[str | None, str]]] = (
        (number, dict(zip(table.header, row, strict=True))) for number, row in table.rows
    )
    blank_is_no = False
    if len(columns.labels) > 1:
        rows = list(rows)
        # Some sheets only tick what is there. Among explicit zeros, a blank is unknown.
        blank_is_no = not any(_flag(cells[name]) is False for _, cells in rows for name in columns.labels)
    for number, cells in rows:
        pictures = list(_pictures(table.name, number, cells, columns, locator))
        first_image = pictures[0].cell if pictures else f"row {number}"
        entry = Entry(table.name, number, cells[columns.case] if columns.case else first_image, pictures)
        entry.patient_id = cells[columns.patient] if columns.patient else entry.case_id
        entry.report = cells[columns.report] if columns.report else ""
        side = folded(cells[columns.split]) if columns.split else ""
        entry.split = SPLIT_NAMES.get(side, side)
        entry.groups = {name: cells[name] for name in columns.groups}
        if len(columns.labels) > 1:
            _read_flags(entry, {name: cells[name] for name in columns.labels}, blank_is_no)
        elif column := columns.label or next(iter(columns.labels), None):
            _read_names(entry, column, cells[column], several=not columns.label)
        yield entry


def _pictures(
    sheet: str, row: int, cells: dict[str | None, str], columns: Columns, locator: Locator
) -> Iterator[Picture]:
    pictures = [
        Picture(sheet, row, name, cells.get(name, ""), modality, slot)
        for modality, names in columns.modalities.items()
        for slot, name in enumerate(names)
    ]
    if columns.path:
        modality = folded(cells[columns.modality]) if columns.modality else DEFAULT_MODALITY
        view = cells[columns.view] if columns.view else ""
        pictures = [Picture(sheet, row, columns.path, cells[columns.path], modality, view=view)]
    for picture in pictures:
        if picture.cell:
            locate(picture, locator)
            yield picture


def locate(picture: Picture, locator: Locator) -> None:
    found = locator.find(picture.cell)
    if not found and (framed := re.fullmatch(r"(.+)#(\d+)", picture.cell)):
        found, picture.frame = locator.find(framed[1]), int(framed[2])
    if len(found) == 1:
        picture.path = str(found[0])
    elif found:
        picture.fault = f"could mean {' or '.join(path.name for path in found)}"
    else:
        picture.fault = f"was not found in {locator.root}"


def _flag(cell: str) -> bool | None:
    return FLAGS.get(class_key(cell))


def _read_flags(entry: Entry, cells: dict[str, str], blank_is_no: bool) -> None:
    if not any(cells.values()):
        return
    unclear = [(name, cell) for name, cell in cells.items() if _flag(cell) is None and (cell or not blank_is_no)]
    if unclear:
        entry.label_fault = unclear[0]
    else:
        entry.labels = [name for name, cell in cells.items() if _flag(cell)]


def _read_names(entry: Entry, column: str, cell: str, several: bool) -> None:
    names = [name.strip() for name in (LIST_SEPARATOR.split(cell) if several else [cell]) if folded(name)]
    if SPREADSHEET_ERROR.fullmatch(cell) or (not several and re.search(r"[;|；｜]", cell)):
        entry.label_fault = (column, cell)
    elif names:
        entry.labels = names


def folder_entries(folder: Path, modality: str) -> Iterator[Entry]:
    """Each image under `folder` as a case, labelled by the folder it lies in."""
    for path in natsorted(folder.rglob("*")):
        inside = path.relative_to(folder)
        hidden = any(part.startswith((".", "__MACOSX")) for part in inside.parts)
        if not hidden and path.is_file() and path.suffix.lower() in (*IMAGE_SUFFIXES, ""):
            name = inside.as_posix()
            if re.search("[\ud800-\udfff]", name):
                raise InputError(
                    f"The name {name!r} in {folder} is not UTF-8, as happens with old archives. Rename it."
                )
            picture = Picture(str(path), 0, "", name, modality, 0, path=str(path.absolute()))
            labels = [inside.parts[0]] if len(inside.parts) > 1 else None
            yield Entry(str(path), 0, name, [picture], name, labels)


def _class_folders(folder: Path, given: Columns) -> Sheet:
    named = IMAGE_HEADER.fullmatch(folder.resolve().name.lower())
    modality = next(iter(given.modalities), named[1] if named else DEFAULT_MODALITY)
    entries = list(folder_entries(folder, modality))
    classes = {folded(label) for entry in entries for label in entry.labels or ()}
    if not classes:
        raise InputError(f"{folder} has no folders of images. Give a sheet, or a folder with a folder per class.")
    if classes & {"train", "training"}:
        raise InputError(f"{folder} holds splits, not classes. Give its train folder, or a sheet with `split`.")
    return Sheet(columns=Columns(modalities={modality: [modality]}), entries=entries)
