"""A row's cells by name. A name is a column, a pair with a column for each eye, or a template over columns."""

import re

from mrdf.config.data_params import Columns
from mrdf.data.names import header_key
from mrdf.data.sheets.eyes import SIDES, eye_pairs
from mrdf.data.sheets.table_files import Table

ROLES = ("case", "patient", "eye", "modality", "path", "view", "report", "split")
DEFAULT_MODALITY = "image"
FIELD = re.compile(r"\{([^{}]+?)(?::0(\d)d?)?\}")


class ColumnsToPredict(Columns):
    slots: dict[str, list[str]] = {}
    """The image columns of a model that was trained on a wide sheet, which a long sheet's rows may name."""


def image_columns(columns: Columns) -> list[str]:
    return [name for names in columns.modalities.values() for name in names]


def named_columns(columns: Columns) -> list[str]:
    single = [name for role in ROLES if (name := getattr(columns, role))]
    return [*single, *image_columns(columns), *columns.label_columns, *columns.groups]


def fields_of(template: str) -> list[str]:
    return [name for name, _ in FIELD.findall(template)]


def names_in(header: list[str]) -> dict[str, str]:
    """The columns and the pairs that may be named, by their keys."""
    return {header_key(name): name for name in (*eye_pairs(header), *header) if name}


class Cells:
    def __init__(self, table: Table, columns: Columns) -> None:
        self.table, self.templates = table, columns.templates
        positions = {header_key(name): position for position, name in enumerate(table.header)}
        pairs = {header_key(name): pair for name, pair in eye_pairs(table.header).items()}
        names = [name for name in named_columns(columns) if name not in self.templates]
        names += [name for template in self.templates.values() for name in fields_of(template)]
        self.positions = {name: positions.get(header_key(name)) for name in names}
        self.pairs = {
            name: [positions[header_key(side)] for side in pairs[header_key(name)]]
            for name, position in self.positions.items()
            if position is None and header_key(name) in pairs
        }
        """The positions of the left and the right column."""
        paired = (position for pair in self.pairs.values() for position in pair)
        self.read = sorted({*paired, *(position for position in self.positions.values() if position is not None)})
        """The positions of all the columns that are read."""

    def of(self, row: list[str], eye: str = "") -> dict[str, str]:
        """A pair gives the cell of `eye`."""
        cells = {name: "" if position is None else row[position] for name, position in self.positions.items()}
        if eye:
            cells |= {name: row[pair[SIDES.index(eye)]] for name, pair in self.pairs.items()}
        return cells | {name: _filled(template, cells) for name, template in self.templates.items()}

    def column(self, name: str) -> set[str]:
        """Its distinct cells."""
        positions = [*self.pairs.get(name, ()), self.positions.get(name)]
        return {row[position] for position in positions if position is not None for _, row in self.table.rows}


def _filled(template: str, cells: dict[str, str]) -> str:
    """Empty if one of its cells is. `{id:03}` pads with zeros, and the # of an id such as #12 is dropped."""
    if not all(cells[name] for name in fields_of(template)):
        return ""
    return FIELD.sub(lambda field: re.sub(r"^#(?=\d)", "", cells[field[1]]).zfill(int(field[2] or 0)), template)
