"""New cases, from a sheet, a frame or a folder, laid out in a bundle's view slots."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from mrdf.config.data_params import Columns
from mrdf.core.errors import InputError
from mrdf.core.terminal import say
from mrdf.data.case import Case, View
from mrdf.data.names import header_key
from mrdf.data.sheets import dicom_folder
from mrdf.data.sheets.cells import image_columns, names_in
from mrdf.data.sheets.columns import STANDARD, columns_to_predict, unused_columns
from mrdf.data.sheets.dicom_modality import modality_named
from mrdf.data.sheets.dicom_tags import NOT_DICOM
from mrdf.data.sheets.eyes import SIDES, eye_pairs
from mrdf.data.sheets.join import join_rows
from mrdf.data.sheets.reader import group_by_id, images_folder, open_table
from mrdf.data.sheets.rows import read_folder, read_rows
from mrdf.data.sheets.table_files import Table, cell_text
from mrdf.data.views import sampled, with_frames
from mrdf.inference.results import IDENTIFIERS
from mrdf.inference.single_case import one_eye

if TYPE_CHECKING:
    from pandas import DataFrame

    from mrdf.inference.bundle import Manifest

SHOWN_SKIPS = 10


def is_data_frame(value: object) -> bool:
    """The base install has no pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def table_from_frame(frame: DataFrame) -> Table:
    import pandas as pd

    def text(value: Any, column: str) -> str:
        if isinstance(value, bytes | Image.Image) or getattr(value, "ndim", 0) > 0:
            raise InputError(
                f"The frame's column {column!r} holds {type(value).__name__}, and a frame takes the images' paths. "
                "Give images in memory to `predict` as a dict, a case at a time."
            )
        # Unlike a workbook's, a frame's long integers are exact.
        return "" if pd.isna(value) is True else str(value) if isinstance(value, int) else cell_text(value)

    if frame.index.name and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    header = [str(name).strip() for name in frame.columns]
    cells = [list(map(text, row, header, strict=True)) for row in frame.itertuples(index=False)]
    return Table("The input", header, list(enumerate(cells, start=1)))


def cases_from_sheet(manifest: Manifest, sheet: Path, images: Path | None, encoding: str) -> list[Case]:
    sheet = dicom_folder.export_folder(sheet)
    if sheet.is_dir():
        cases = (_cases_from_export if dicom_folder.holds_dicom(sheet) else _cases_from_images)(manifest, sheet)
    elif sheet.is_file():
        table = open_table(sheet, manifest.columns, encoding)
        cases = cases_from_table(manifest, table, images_folder(images, sheet.parent))
    else:
        raise InputError(f"There is no sheet at {sheet}.")
    if not cases:
        raise InputError(f"{sheet} has no cases.")
    return cases


def _cases_from_images(manifest: Manifest, folder: Path) -> list[Case]:
    modality, *others = manifest.layout.views
    if others or manifest.layout.views[modality] > 1:
        raise InputError(f"{folder} is a folder, but this model takes several images a case. Give a sheet.")
    cases = [replace(case, labels={}) for case in read_folder(folder, modality, manifest.columns.eye_pattern)]
    _show_eyes(cases)
    return [arrange_for(manifest, with_frames(case, manifest.images.frame)) for case in cases]


def _cases_from_export(manifest: Manifest, folder: Path) -> list[Case]:
    export = dicom_folder.read_export(folder, folder)
    table, position = export.table, dicom_folder.COLUMNS.index("modality")
    photographs = _photographs_beside(manifest, folder, export)
    for note in export.notes(SHOWN_SKIPS):
        say(note)
    renamed = _modality_names(manifest, {row[position] for _, row in table.rows})
    for _, row in table.rows:
        row[position] = renamed.get(row[position], row[position])
    roles = {role: STANDARD[role] for role in ("case", "patient", "eye", "modality", "path", "view")}
    columns = Columns.model_validate(roles | {"groups": IDENTIFIERS})
    return read_cases(manifest, table, columns, folder.resolve()) + photographs


def _photographs_beside(manifest: Manifest, folder: Path, export: dicom_folder.Export) -> list[Case]:
    """Ordinary images are an export's previews, unless the folder mostly holds those."""
    others = set(export.skipped.get(NOT_DICOM, ()))
    num_dicom = len(export.table.rows) + sum(map(len, export.skipped.values())) - len(others)
    if len(others) <= num_dicom or sum(manifest.layout.views.values()) > 1:
        return []
    cases = [case for case in _cases_from_images(manifest, folder) if case.id in others]
    if len(cases) <= num_dicom:
        return []
    export.skipped[NOT_DICOM] = sorted(others - {case.id for case in cases})
    return [replace(case, groups=dict.fromkeys(IDENTIFIERS, "") | case.groups) for case in cases]


def _modality_names(manifest: Manifest, exported: set[str]) -> dict[str, str]:
    """The model's name for each modality of an export. A model's only one may say nothing of its kind."""
    name, *others = names = list(manifest.layout.views)
    kinds = list(map(modality_named, names))
    if others or kinds[0] or not exported:
        return {kind: name for kind, name in zip(kinds, names, strict=True) if kinds.count(kind) == 1}
    if "cfp" not in exported and len(exported) > 1:
        raise InputError(
            f"This model takes {name!r}, and the export has {', '.join(sorted(exported))}. Run `mrdf sheet`, "
            f"change the right modality to {name!r} in the sheet, and predict from that."
        )
    chosen = "cfp" if "cfp" in exported else min(exported)
    say(f"This model takes {name!r}, and is given the export's {chosen} images as that.")
    return {chosen: name}


def cases_from_table(manifest: Manifest, table: Table, images: Path) -> list[Case]:
    table = replace(table, rows=list(table.rows))
    return read_cases(manifest, table, columns_to_predict(table, manifest.columns), images)


def read_cases(manifest: Manifest, table: Table, columns: Columns, images: Path) -> list[Case]:
    taken = manifest.layout.views
    cases = list(read_rows(table, columns, images))
    spelled = {header_key(modality): modality for modality in taken}
    for case in cases:
        case.views = {spelled.get(header_key(name), name): slots for name, slots in case.views.items()}
        for view in case.images:
            view.modality = spelled.get(header_key(view.modality), view.modality)
    unused = [name for name, holds_images in unused_columns(table, columns).items() if holds_images]
    unused += sorted({view.modality for case in cases for view in case.images} - {*taken, ""})
    if unused:
        say(f"{table.name} has images that this model does not take, and they are not used: {', '.join(unused)}.")
    columns.modalities = {modality: names for modality, names in columns.modalities.items() if modality in taken}
    header = names_in(table.header).keys() | map(header_key, columns.templates)
    if absent := [name for name in image_columns(columns) if header_key(name) not in header]:
        say(f"{table.name} has no column {', '.join(absent)}: those views are taken as missing.")
    _show_eyes(cases, has_column=bool(columns.eye))
    if columns.path:
        cases = [_joined(rows, bool(columns.patient)) for rows in group_by_id(cases).values()]
    return [arrange_for(manifest, with_frames(case, manifest.images.frame)) for case in cases]


def _show_eyes(cases: Sequence[Case], has_column: bool = False) -> None:
    """Predictions repeat `groups`, and all their rows need the same columns."""
    if has_column or any(case.eye for case in cases):
        for case in cases:
            case.groups["eye"] = case.eye


def _joined(rows: Sequence[Case], has_patients: bool) -> Case:
    case = join_rows(rows)
    if "eye" in case.groups:
        case.groups["eye"] = one_eye({row.eye for row in rows})
    if not case.id:
        case.fault = f"row {case.row}: the case id is blank"
    elif unnamed := case.views.get(""):
        case.fault = f"row {unnamed[0] and unnamed[0].row}: the modality is blank"
    elif has_patients and len({row.patient for row in rows} - {""}) > 1:
        case.fault = f"row {case.row}: the rows of this case name different patients"
    return case


def arrange_for(manifest: Manifest, case: Case) -> Case:
    """A copy of any case, with its views in this model's slots. A file that is missing becomes its fault."""
    views: dict[str, list[View | None]] = {}
    faults = [case.fault] if case.fault else []
    for modality, count in manifest.layout.views.items():
        slots, is_sequence = case.views.get(modality, []), manifest.is_sequence(modality)
        given, names = [view for view in slots if view], list(map(header_key, manifest.view_names(modality)))
        named = [[view for view in given if header_key(view.column) == name] for name in names]
        if any(named) and (sum(map(bool, named)) == len(given) or not is_sequence):
            # Neither a column that the model never saw nor another slot's spare image may stand in for a view.
            views[modality] = [sampled(candidates, 1)[0] for candidates in named]
            given = list(chain(*named))
        elif case.eye and (pairs := eye_pairs(manifest.view_names(modality))):
            # The model has slots for each eye, and one eye must not fill the other's.
            of_eye = [header_key(pair[SIDES.index(case.eye)]) for pair in pairs.values()]
            chosen = dict(zip(of_eye, sampled(given, len(of_eye)), strict=True))
            views[modality] = [chosen.get(name) for name in names]
        else:
            views[modality] = list(slots) if len(slots) == count and not is_sequence else sampled(given, count)
        faults += [f"{view.name} {view.fault}" for view in given if view.fault]
    return replace(case, views=views, fault=faults[0] if faults else "")
