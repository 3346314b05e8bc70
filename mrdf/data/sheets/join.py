"""Entries joined into cases, with their images in view slots."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from natsort import natsorted

from mrdf.config.params import Columns
from mrdf.core.errors import InputError
from mrdf.core.files import Record
from mrdf.data.names import class_key
from mrdf.data.sheets.reader import Entry, Picture, Sheet
from mrdf.data.views import arranged

MAX_MODALITIES = 12


@dataclass(slots=True)
class SheetCase:
    """A case as the sheet gives it. In a long sheet its values may stand on any of its rows."""

    sheet: str
    row: int
    id: str
    patient_id: str
    labels: list[str] | None
    report: str
    split: str
    groups: dict[str, str]
    views: dict[str, list[Picture | None]]

    @property
    def pictures(self) -> Iterator[Picture]:
        return (picture for slots in self.views.values() for picture in slots if picture)


class CheckedCases(Record):
    columns: Columns
    cases: list[SheetCase]


def rows_by_case(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    rows = defaultdict(list)
    for entry in entries:
        rows[entry.case_id].append(entry)
    return rows


def slot_counts(sheet: Sheet, max_views: int) -> dict[str, int]:
    if sheet.columns.modalities:
        return {modality: len(names) for modality, names in sheet.columns.modalities.items()}
    frames = Counter((p.modality, entry.case_id) for entry in sheet.entries for p in entry.pictures if p.modality)
    slots: dict[str, int] = {}
    for (modality, _), count in sorted(frames.items()):
        slots[modality] = min(max_views, max(count, slots.get(modality, 0)))
    if len(slots) > MAX_MODALITIES:
        raise InputError(
            f"{sheet.entries[0].sheet}, column {sheet.columns.modality}: {len(slots)} modalities, over the limit "
            f"of {MAX_MODALITIES}. Is this the right column? It holds {', '.join(list(slots)[:3])}..."
        )
    return slots


def join_cases(sheet: Sheet, max_views: int) -> list[SheetCase]:
    """Sorted by id, so that the order of the rows changes nothing."""
    slots = slot_counts(sheet, max_views)
    return [
        SheetCase(
            rows[0].sheet,
            rows[0].row,
            case_id,
            max(row.patient_id for row in rows),
            max((row.labels for row in rows if row.labels is not None), default=None),
            max(row.report for row in rows),
            max(row.split for row in rows),
            {name: max(row.groups.get(name, "") for row in rows) for name in sheet.columns.groups},
            arranged([picture for row in rows for picture in row.pictures], slots),
        )
        for case_id, rows in sorted(rows_by_case(sheet.entries).items())
    ]


def class_names(cases: Iterable[SheetCase]) -> dict[str, str]:
    """Each class's key and its most common spelling, in natural order."""
    spellings = Counter(label for case in cases for label in case.labels or ())
    names: dict[str, str] = {}
    for spelling in sorted(spellings, key=lambda spelling: (-spellings[spelling], spelling)):
        key = class_key(spelling)
        names.setdefault(key, key if key.isdigit() else " ".join(spelling.split()))
    return {key: names[key] for key in natsorted(names)}
