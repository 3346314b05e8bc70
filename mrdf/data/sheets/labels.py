"""A label's cells read as classes."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache

from mrdf.data.names import class_key
from mrdf.data.sheets.table_files import ERROR_CELL

LIST_SEPARATOR = re.compile(r"[;,|；，｜、\n]")
NEVER_IN_A_CLASS = re.compile(r"[;|；｜]")
BRACKETED = re.compile(r"""(?s)\[(.*)\]|c?\(\s*(['"].*|[\d.\s]+,[\d.,\s]*|)\)|\{(.*)\}""")
ITEM = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^\s;,|；，｜、][^;,|；，｜、\n]*)""")
NUMBERS = re.compile(r"[\d.\s]+|((True|False)\s*)+")
FLAGS = dict.fromkeys(("1", "true", "yes", "y", "是"), True) | dict.fromkeys(("0", "false", "no", "n", "否"), False)
NEVER_A_CLASS = {"", "nan", "<na>", "null"}
BLANK_AMONG_NUMBERS = {"na", "n/a", "none", "-", "--", "/", ".", "?"}


class UnreadableLabel(ValueError):
    """Its arguments are the column and the cell."""


def class_reader(column: str, cells: Iterable[str], several: bool) -> Callable[[str], list[str] | None]:
    """What a cell means depends on all the `cells` of its column. The reader gives None for no label."""
    distinct = {cell for cell in set(cells) if class_key(cell) not in NEVER_A_CLASS}
    named = {cell for cell in distinct if class_key(cell) not in BLANK_AMONG_NUMBERS}
    lists = [_items(cell, several) for cell in named if not ERROR_CELL.fullmatch(cell)]
    numeric = lists and all(re.fullmatch(r"-?[\d.,]+|true|false", class_key(item)) for each in lists for item in each)
    vectors = len({len(items) for items in lists}) == 1 and all(map(_is_vector, lists))
    labelled = named if numeric else distinct

    @cache
    def read(cell: str) -> list[str] | None:
        if cell not in labelled:
            return None
        names = _items(cell, several)
        if vectors and _is_vector(names):
            names = [str(position) for position, name in enumerate(names) if _flag(name)]
        # A vector among cells of other kinds, or a dict.
        elif (len(names) > 2 and _is_vector(names)) or re.match(r"\{.*:", cell):
            raise UnreadableLabel(column, cell)
        if ERROR_CELL.fullmatch(cell) or (not several and (len(names) > 1 or NEVER_IN_A_CLASS.search(cell))):
            raise UnreadableLabel(column, cell)
        names = [name for name in names if class_key(name) not in NEVER_A_CLASS]
        return names if names or (several and (vectors or not cell.strip("[](){} "))) else None

    return read


def ticked(cells: dict[str, str], blank_is_no: bool) -> list[str] | None:
    """The names of the 0/1 columns that are 1."""
    blank = {name for name, cell in cells.items() if class_key(cell) in NEVER_A_CLASS | BLANK_AMONG_NUMBERS}
    if len(blank) == len(cells):
        return None
    for name, cell in cells.items():
        if _flag(cell) is None and not (blank_is_no and class_key(cell) in NEVER_A_CLASS):
            raise UnreadableLabel(name, cell)
    return [name for name, cell in cells.items() if _flag(cell)]


def has_zeros(cells: Iterable[str]) -> bool:
    return any(_flag(cell) is False for cell in cells)


def _flag(cell: str) -> bool | None:
    return FLAGS.get(class_key(cell))


def _is_vector(items: Sequence[str]) -> bool:
    return len(items) > 1 and all(class_key(item) in ("0", "1", "true", "false") for item in items)


def _items(cell: str, several: bool) -> list[str]:
    """Not by ast.literal_eval, which would join numpy's ['a' 'b'] into one name."""
    if match := BRACKETED.fullmatch(cell):
        cell = match[match.lastindex or 0]
    elif not several:
        return [cell]
    if NUMBERS.fullmatch(cell):
        items = cell.split()
    else:
        items = [bare or _unescaped(single or double) for single, double, bare in ITEM.findall(cell)]
    return [re.sub(r"^(\d+)\.$", r"\1", item.strip()) for item in items if class_key(item)]


def _unescaped(text: str) -> str:
    with suppress(ValueError):
        return json.loads(f'"{text}"')
    return text.replace("\\'", "'")
