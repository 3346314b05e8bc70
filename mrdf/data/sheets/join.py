"""Rows joined into cases, with their images in view slots."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from mrdf.core.errors import InputError
from mrdf.data.case import Case
from mrdf.data.sheets.reader import Sheet
from mrdf.data.views import in_order, sampled

MAX_MODALITIES = 12


def join_cases(sheet: Sheet, max_views: int) -> list[Case]:
    """Sorted by id, so that the order of the rows changes nothing. A case of one wide row is that row itself."""
    groups = (sheet.rows_by_case[case_id] for case_id in sorted(sheet.rows_by_case))
    if sheet.columns.modalities:
        return [rows[0] if len(rows) == 1 else replace(join_rows(rows), views=rows[0].views) for rows in groups]
    slots, cases = _sequence_slots(sheet, max_views), list(map(join_rows, groups))
    for case in cases:
        case.views = {name: sampled(case.views.get(name, []), count) for name, count in slots.items()}
    return cases


def join_rows(rows: Sequence[Case]) -> Case:
    """A case's values may stand on any of its rows. Each modality's views become a whole sequence."""
    views = [view for row in rows for view in row.images]
    modalities = dict.fromkeys(view.modality for view in views)
    targets = dict.fromkeys(target for row in rows for target in row.labels)
    eyes = {row.eye for row in rows} - {""}
    return Case(
        rows[0].id,
        {name: [*in_order(view for view in views if view.modality == name)] for name in modalities},
        patient_id=max(row.patient_id for row in rows),
        eye=eyes.pop() if len(eyes) == 1 else "",
        labels={target: max(row.labels.get(target, []) for row in rows) for target in targets},
        report=max(row.report for row in rows),
        split=max(row.split for row in rows),
        groups={name: max(row.groups[name] for row in rows) for name in rows[0].groups},
        sheet=rows[0].sheet,
        row=rows[0].row,
    )


def _sequence_slots(sheet: Sheet, max_views: int) -> dict[str, int]:
    frames = Counter((modality, row.id) for row in sheet.rows for modality in row.views if modality)
    slots: dict[str, int] = {}
    for (modality, _), count in frames.items():
        slots[modality] = min(max_views, max(count, slots.get(modality, 0)))
    if len(slots) > MAX_MODALITIES:
        raise InputError(
            f"{sheet.rows[0].sheet}, column {sheet.columns.modality}: {len(slots)} modalities, over the limit "
            f"of {MAX_MODALITIES}. Is this the right column? It holds {', '.join(list(slots)[:3])}..."
        )
    return dict(sorted(slots.items()))
