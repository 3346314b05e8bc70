"""New cases, from a sheet or from files, laid out in a bundle's view slots."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mrdf.core.errors import InputError, did_you_mean
from mrdf.core.terminal import say
from mrdf.data.images.decode import Source
from mrdf.data.names import header_key
from mrdf.data.sheets.columns import present_columns
from mrdf.data.sheets.join import rows_by_case
from mrdf.data.sheets.reader import Entry, Picture, entries_of, folder_entries, images_folder, open_table
from mrdf.data.sheets.table_files import Table
from mrdf.data.views import arranged, sampled
from mrdf.inference.bundle import Manifest


@dataclass(slots=True)
class View:
    source: Source
    name: str
    """How an error refers to it."""
    frame: int | None = None


@dataclass(slots=True)
class NewCase:
    id: str
    views: dict[str, list[View | None]] = field(default_factory=dict)
    error: str = ""


File = str | os.PathLike[str] | bytes | View
Files = Mapping[str, File | Sequence[File | None] | None]


def case_from_files(manifest: Manifest, files: Files, case_id: str) -> NewCase:
    """A key is a modality, with its views in order, or the name of one view's column."""
    slots = manifest.layout.views
    views: dict[str, list[View | None]] = {modality: [None] * count for modality, count in slots.items()}
    places = {name: (modality, slot) for modality in slots for slot, name in enumerate(manifest.view_names(modality))}
    places |= {modality: (modality, -1) for modality in slots}
    by_key = {header_key(name): place for name, place in places.items()}
    for key, value in files.items():
        if header_key(key) not in by_key:
            raise InputError(f"This model takes no {key!r}. {did_you_mean(key, places)}")
        modality, slot = by_key[header_key(key)]
        listed = value if isinstance(value, Sequence) and not isinstance(value, str | bytes) else [value]
        given = [None if file is None else _view(file, key) for file in listed]
        room = slots[modality] if slot < 0 else 1
        if slot < 0 and manifest.is_sequence(modality):
            given = sampled([view for view in given if view], room)
        if len(given) > room:
            raise InputError(f"{key} takes at most {room} images, and {len(given)} were given.")
        for place, view in enumerate(given, start=max(slot, 0)):
            if view and views[modality][place]:
                raise InputError(f"{manifest.view_names(modality)[place]} was given twice.")
            views[modality][place] = view or views[modality][place]
    return NewCase(case_id, views)


def _view(file: File, key: str) -> View:
    if isinstance(file, View):
        return file
    if isinstance(file, bytes):
        return View(io.BytesIO(file), f"the {key} image")
    if not Path(file).is_file():
        raise InputError(f"There is no image at {file}.")
    return View(Path(file), str(file))


def cases_from_sheet(manifest: Manifest, sheet: Path, images: Path | None, encoding: str) -> list[NewCase]:
    if sheet.is_dir():
        modality, *others = manifest.layout.views
        if others or manifest.layout.views[modality] > 1:
            raise InputError(f"{sheet} is a folder, but this model takes several images a case. Give a sheet.")
        cases = [case_from_entries(manifest, [entry]) for entry in folder_entries(sheet, modality)]
    elif sheet.is_file():
        table = open_table(sheet, manifest.columns, encoding)
        cases = cases_from_table(manifest, table, images_folder(images, sheet.parent))
    else:
        raise InputError(f"There is no sheet at {sheet}.")
    if not cases:
        raise InputError(f"{sheet} has no cases.")
    return cases


def cases_from_table(manifest: Manifest, table: Table, images: Path) -> list[NewCase]:
    columns = present_columns(table.name, table.header, manifest.columns)
    used = (name for modality in manifest.layout.views for name in columns.modalities.get(modality, ()))
    if absent := [name for name in used if name not in table.header]:
        say(f"{table.name} has no column {', '.join(absent)}: those views are taken as missing.")
    entries = entries_of(table, columns, images)
    joined = rows_by_case(entries).values() if columns.path else ([entry] for entry in entries)
    return [case_from_entries(manifest, rows) for rows in joined]


def case_from_entries(manifest: Manifest, rows: list[Entry]) -> NewCase:
    def name(picture: Picture) -> str:
        return f"row {picture.row}, column {picture.column}: {picture.cell!r}" if picture.row else picture.cell

    case_id, pictures = rows[0].case_id, [picture for row in rows for picture in row.pictures]
    if not case_id and manifest.columns.path:
        return NewCase(case_id, error=f"row {rows[0].row}: the case id is blank")
    for picture in pictures:
        if picture.fault and picture.modality in manifest.layout.views:
            return NewCase(case_id, error=f"{name(picture)} {picture.fault}")
    views = {
        modality: [View(Path(each.path), name(each), each.frame) if each else None for each in slots]
        for modality, slots in arranged(pictures, manifest.layout.views).items()
    }
    return NewCase(case_id, views)
