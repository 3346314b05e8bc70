"""CSV, TSV and xlsx files as rows of text under a header."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from mrdf.core.errors import InputError

MAX_ROWS = 2_000_000
MAX_BYTES = 500_000_000
HEADER_SEARCH_ROWS = 30
NOT_CALCULATED = "#UNCALCULATED!"
ERROR_CELL = re.compile(r"#(N/A|[A-Z/0]+[!?])")

HeaderScore = Callable[[list[str]], int]


@dataclass
class Table:
    name: str
    header: list[str]
    rows: list[tuple[int, list[str]]]
    """Rows that hold something, as wide as the header, numbered as a spreadsheet shows them."""
    worksheet: str | None = None
    hidden_rows: set[int] = field(default_factory=set)


def read_table(path: Path, score: HeaderScore, encoding: str, worksheet: str | None) -> Table:
    """`score` counts the cells of a row that are expected in the header, which may lie under a title."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB for a sheet.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: this format is not read. Save it as .xlsx or CSV.")
    hidden: set[int] = set()
    if is_workbook := path.suffix.lower() in (".xlsx", ".xlsm"):
        from mrdf.data.sheets.workbook import read_worksheet

        worksheet, values, hidden = read_worksheet(path, worksheet, lambda rows: _best_score(_texts(rows), score)[0])
    rows = _texts(values) if is_workbook else _text_rows(path, score, encoding)
    top = list(islice(rows, HEADER_SEARCH_ROWS))
    if not any(map(any, top)):
        raise InputError(f"{path} is empty.")
    header_row = max(range(len(top)), key=lambda i: (score(top[i]), len(set(top[i]) - {""})))
    header = top[header_row][: max(i for i, cell in enumerate(top[header_row]) if cell) + 1]

    def body() -> Iterator[tuple[int, list[str]]]:
        below = (row for part in (top[header_row + 1 :], rows) for row in part)
        for number, row in enumerate(below, start=header_row + 2):
            if number > MAX_ROWS:
                raise _too_long(path)
            if not is_workbook and any(row[len(top[header_row]) :]):
                raise InputError(
                    f"{path}, row {number}: it has more cells than the header's {len(header)}. "
                    "Put double quotes around text that contains the separator."
                )
            # A header comes again if it is merged over two rows, or if files were joined.
            if any(row[: len(header)]) and row[: len(header)] != header:
                yield number, (row + [""] * len(header))[: len(header)]

    return Table(str(path), header, list(body()), worksheet if is_workbook else None, hidden)


def _texts(rows: Iterable[Iterable[Any]]) -> Iterator[list[str]]:
    return ([cell_text(value) for value in row] for row in rows)


def _too_long(path: Path) -> InputError:
    return InputError(f"{path} is over the limit of {MAX_ROWS:,} rows.")


def _best_score(rows: Iterable[list[str]], score: HeaderScore) -> tuple[int, int]:
    return max(((score(row), len(row)) for row in islice(rows, HEADER_SEARCH_ROWS)), default=(0, 0))


def _text_rows(path: Path, score: HeaderScore, encoding: str) -> Iterator[list[str]]:
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text. Set data.encoding (`--set data.encoding=...` for init, "
            "`--encoding` for predict): gb18030 for Chinese Excel's CSV (GBK), utf-16 for its Unicode Text, "
            "cp1252 for Western Excel's CSV."
        ) from None
    if re.match(r'\s*(\[\s*)*\{\s*"|\s*\[\s*["\[]', text):
        raise InputError(f"{path} is JSON, not a sheet. Write it as CSV, with a header and a row a case or an image.")
    if text.count("\n") > MAX_ROWS:
        raise _too_long(path)
    start = text[: csv.field_size_limit()].splitlines()
    separator = max(",;\t", key=lambda mark: _best_score(csv.reader(start, delimiter=mark), score))
    number = 0
    try:
        for row in csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True):
            number += 1
            yield [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"{path}, row {number + 1}: {error}. Look for a double quote that is not closed.") from None


def cell_text(value: Any) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        # Excel keeps 15 digits: a longer id is already damaged, and is shown as such.
        if abs(value) >= 1e15:
            return f"{value:.5E}"
        return str(int(value)) if value == int(value) else str(value)
    return "" if value is None else re.sub(r"\r+\n?", "\n", str(value)).strip()
