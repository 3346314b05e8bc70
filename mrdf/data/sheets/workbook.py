"""An xlsx worksheet's cells, as a spreadsheet shows them."""

import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import openpyxl
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.xml.functions import iterparse

from mrdf.core.errors import InputError, did_you_mean
from mrdf.data.sheets.table_files import NOT_CALCULATED

# Without any of these, a second pass over the worksheet would find nothing.
MARKUP = re.compile(rb"[<:]f[ >/]|mergeCell|hidden=")
Rows = Iterator[tuple[Any, ...]]


def read_worksheet(path: Path, name: str | None, score: Callable[[Rows], int]) -> tuple[str, list[list[Any]], set[int]]:
    """Its name, its rows, and the numbers of those that are hidden. Without `name`, the one that scores best."""

    def rows_of(name: str) -> Rows:
        # Some programs record the wrong extent, which would silently cut the rows short.
        book[name].reset_dimensions()
        return book[name].iter_rows(values_only=True)

    try:
        content = io.BytesIO(path.read_bytes())
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        # Programs that cannot calculate store 0 for every formula, and ask the spreadsheet to do it.
        zeros_are_stale = bool(re.search(rb'fullCalcOnLoad="[1t]', ZipFile(content).read("xl/workbook.xml")))
    except BadZipFile, KeyError, OSError:
        raise InputError(f"{path} is not a readable xlsx file. Save it again, without a password.") from None
    names = [sheet.title for sheet in book.worksheets]
    if name is None:
        scores = {name: score(rows_of(name)) for name in names}
        best = [name for name in names if scores[name] == max(scores.values())]
        if len(best) > 1 and scores[best[0]]:
            raise InputError(f"{path} has cases on worksheets {', '.join(best)}. Name one in data.worksheet.")
        name = best[0]
    elif name not in names:
        raise InputError(f"{path} has no worksheet {name!r}. {did_you_mean(name, names)}")
    rows = [[unescape(value) if isinstance(value, str) else value for value in row] for row in rows_of(name)]
    xml = book[name]._get_source().read()
    return name, rows, _apply_markup(xml, rows, zeros_are_stale) if MARKUP.search(xml) else set()


def _apply_markup(xml: bytes, rows: list[list[Any]], zeros_are_stale: bool) -> set[int]:
    """Mark formulas with no value, fill merged cells and list hidden rows: openpyxl's streaming mode shows none."""
    hidden, number = set(), 0
    for _, element in iterparse(io.BytesIO(xml)):
        if element.tag.endswith("}row"):
            number, space = int(element.get("r", number + 1)), element.tag.removesuffix("row")
            if element.get("hidden") in ("1", "true"):
                hidden.add(number)
            for position, cell in enumerate(element, start=1):
                if cell.find(space + "f") is not None:
                    value = cell.findtext(space + "v")
                    if (value == "0" and zeros_are_stale) or (not value and cell.get("t") != "str"):
                        column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else position
                        rows[number - 1][column - 1] = NOT_CALCULATED
            element.clear()
        elif element.tag.endswith("}mergeCell"):
            left, top, right, bottom = range_boundaries(element.get("ref"))
            merged = rows[(top or 1) - 1 : bottom]
            for row in merged:
                row += [None] * (right - len(row))
                row[left - 1 : right] = [merged[0][left - 1]] * (right - left + 1)
    return hidden
