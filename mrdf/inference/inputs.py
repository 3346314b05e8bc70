"""New cases, from a sheet or from files, laid out in a bundle's view slots."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mrdf.core.errors import InputError, did_you_mean
from mrdf.core.terminal import say
from mrdf.data.case import Case, View
from mrdf.data.names import header_key
from mrdf.data.sheets.columns import columns_to_predict, image_columns, unused_columns
from mrdf.data.sheets.join import join_rows
from mrdf.data.sheets.reader import group_by_id, images_folder, open_table
from mrdf.data.sheets.rows import read_folder, read_rows
from mrdf.data.sheets.table_files import Table
from mrdf.data.views import sampled

if TYPE_CHECKING:
    from mrdf.inference.bundle import Manifest

File = str | os.PathLike[str] | bytes | View
Files = Mapping[str, File | Sequence[File | None] | None]


def case_from_files(manifest: Manifest, files: Files, case_id: str) -> Case:
    """A key is a modality, with its views in order, or the name of one view's column."""
    slots = manifest.layout.views
    views: dict[str, list[View | None]] = {modality: [None] * count for modality, count in slots.items()}
    places = {name: (modality, slot) for modality in slots for slot, name in enumerate(manifest.view_names(modality))}
    places |= {modality: (modality, -1) for modality in slots}
    by_key = {header_key(name): place for name, place in places.items()}
    for key, value in files.items():
        if header_key(key) not in by_key:
            raise InputError(f"This model takes no {key!r}. {did_you_mean(key, places)}")
        modality, first = by_key[header_key(key)]
        listed = value if isinstance(value, Sequence) and not isinstance(value, str | bytes) else [value]
        given = [None if file is None else _view(file, key) for file in listed]
        room = slots[modality] if first < 0 else 1
        if first < 0 and manifest.is_sequence(modality):
            given = sampled([view for view in given if view], room)
        if len(given) > room:
            raise InputError(f"{key} takes at most {room} images, and {len(given)} were given.")
        for slot, view in enumerate(given, start=max(first, 0)):
            if view:
                column = manifest.view_names(modality)[slot]
                if views[modality][slot]:
                    raise InputError(f"{column} was given twice.")
                views[modality][slot] = replace(view, modality=modality, column=column)
    return Case(case_id, views)


def _view(file: File, key: str) -> View:
    if isinstance(file, bytes):
        file = View("", content=file, cell=f"the {key} image")
    if isinstance(file, View):
        return replace(file, content=io.BytesIO(file.content)) if isinstance(file.content, bytes) else file
    if not Path(file).is_file():
        raise InputError(f"There is no image at {file}.")
    return View("", os.fspath(file), cell=os.fspath(file))


def cases_from_sheet(manifest: Manifest, sheet: Path, images: Path | None, encoding: str) -> list[Case]:
    if sheet.is_dir():
        modality, *others = manifest.layout.views
        if others or manifest.layout.views[modality] > 1:
            raise InputError(f"{sheet} is a folder, but this model takes several images a case. Give a sheet.")
        cases = [replace(case, labels={}) for case in read_folder(sheet, modality)]
    elif sheet.is_file():
        table = open_table(sheet, manifest.columns, encoding)
        cases = cases_from_table(manifest, table, images_folder(images, sheet.parent))
    else:
        raise InputError(f"There is no sheet at {sheet}.")
    if not cases:
        raise InputError(f"{sheet} has no cases.")
    return cases


def cases_from_table(manifest: Manifest, table: Table, images: Path) -> list[Case]:
    table = replace(table, rows=list(table.rows))
    columns, taken = columns_to_predict(table, manifest.columns), manifest.layout.views
    cases = list(read_rows(table, columns, images))
    unused = [name for name, holds_images in unused_columns(table, columns).items() if holds_images]
    unused += sorted({view.modality for case in cases for view in case.images} - {*taken, ""})
    if unused:
        say(f"{table.name} has images that this model does not take, and they are not used: {', '.join(unused)}.")
    columns.modalities = {modality: names for modality, names in columns.modalities.items() if modality in taken}
    header = set(map(header_key, table.header))
    if absent := [name for name in image_columns(columns) if header_key(name) not in header]:
        say(f"{table.name} has no column {', '.join(absent)}: those views are taken as missing.")
    if columns.path:
        cases = [join_rows(rows) for rows in group_by_id(cases).values()]
        for case in cases:
            if not case.id:
                case.fault = f"row {case.row}: the case id is blank"
            elif unnamed := case.views.get(""):
                case.fault = f"row {unnamed[0] and unnamed[0].row}: the modality is blank"
    return [arrange_for(manifest, case) for case in cases]


def arrange_for(manifest: Manifest, case: Case) -> Case:
    """A copy of any case, with its views in this model's slots. A file that is missing becomes its fault."""
    views: dict[str, list[View | None]] = {}
    faults = [case.fault] if case.fault else []
    for modality, count in manifest.layout.views.items():
        slots, is_sequence = case.views.get(modality, []), manifest.is_sequence(modality)
        given, names = [view for view in slots if view], list(map(header_key, manifest.view_names(modality)))
        named = {key: view for view in given if (key := header_key(view.column)) in names}
        if named and (len(named) == len(given) or not is_sequence) and len({v.column for v in given}) == len(given):
            # A column that the model never saw must not stand in for one that it did.
            views[modality] = [named.get(name) for name in names]
            given = list(named.values())
        else:
            views[modality] = list(slots) if len(slots) == count and not is_sequence else sampled(given, count)
        faults += [f"{view.name} {view.fault}" for view in given if view.fault]
    return replace(case, views=views, fault=faults[0] if faults else "")
