"""What became of every row, case and image of the sheet."""

from collections.abc import Iterable
from typing import NamedTuple

from mrdf.data.case import Case, View
from mrdf.data.checks.problems import ProblemLog
from mrdf.data.sheets.reader import Sheet


class Totals(NamedTuple):
    """The others add up to `listed`. An image is a cell that names a file, however many frames that has."""

    listed: int
    duplicates: int
    left_out: int
    not_sampled: int
    used: int


def count_totals(sheet: Sheet, cases: list[Case], log: ProblemLog) -> dict[str, Totals]:
    """`cases` are those that are kept."""

    def places(views: Iterable[View]) -> set[tuple[str, int, str, str]]:
        return {(view.sheet, view.row, view.column, view.cell) for view in views}

    kept = [row for case in cases for row in sheet.rows_by_case[case.id]]
    used_rows = len({(row.sheet, row.row) for row in kept})
    listed_rows, duplicates = (sum(getattr(each, key) for each in sheet.sources) for key in ("rows", "duplicate_rows"))
    images = len(places(view for row in sheet.rows for view in row.images))
    used = places(view for case in cases for view in case.images)
    dropped = places(view for views in log.dropped_views.values() for view in views.values())
    not_sampled = len(places(view for row in kept for view in row.images) - used - dropped)
    return {
        "Rows": Totals(listed_rows, duplicates, listed_rows - duplicates - used_rows, 0, used_rows),
        "Cases": Totals(sheet.num_cases, 0, len(log.dropped_cases), 0, len(cases)),
        "Images": Totals(images, 0, images - not_sampled - len(used), not_sampled, len(used)),
    }
