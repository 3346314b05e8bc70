"""Which column of a sheet holds what: the user's mapping, completed from the standard headers."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from natsort import natsorted

from mrdf.config.data_params import MAX_VIEWS, Columns
from mrdf.core.errors import InputError, did_you_mean
from mrdf.data.names import header_key
from mrdf.data.sheets.locate import IMAGE_SUFFIXES
from mrdf.data.sheets.table_files import Table
from mrdf.data.text.identifiers import without_identifiers

STANDARD = {
    "case": "case_id",
    "patient": "patient_id",
    "eye": "eye",
    "modality": "modality",
    "path": "path",
    "view": "view",
    "label": "label",
    "report": "report",
    "split": "split",
}
IMAGE_HEADER = re.compile(r"(cfp|ffa|octa|oct|icga|faf|slo|uwf)\d*")


def image_columns(columns: Columns) -> list[str]:
    return [name for names in columns.modalities.values() for name in names]


def named_columns(columns: Columns) -> list[str]:
    single = [name for role in STANDARD if (name := getattr(columns, role))]
    return [*single, *image_columns(columns), *columns.labels, *columns.other_labels, *columns.groups]


def header_score(row: list[str], columns: Columns) -> int:
    expected = {header_key(name) for name in (*STANDARD.values(), "labels", *named_columns(columns))}
    return sum(key in expected or bool(IMAGE_HEADER.fullmatch(key)) for key in set(map(header_key, row)))


def resolve_columns(tables: Sequence[Table], given: Columns) -> Columns:
    """The mapping for training, with every name spelled as in the first sheet that has it."""
    first = tables[0]
    spelled = {header_key(name): name for table in reversed(tables) for name in table.header if name}
    free = _unnamed(first.header, given)

    def find(name: str) -> str:
        if header_key(name) not in spelled:
            raise InputError(f"{first.name} has no column {name!r}. {did_you_mean(name, _quotable(spelled.values()))}")
        return spelled[header_key(name)]

    columns = Columns(modalities={modality: list(map(find, names)) for modality, names in given.modalities.items()})
    for role in ("labels", "other_labels", "groups"):
        setattr(columns, role, list(map(find, getattr(given, role))))
    for role, standard in STANDARD.items():
        name = getattr(given, role)
        offered = _unnamed(spelled.values(), given) if role == "report" else free
        setattr(columns, role, offered.get(header_key(standard)) if name is None else name and find(name))
    if given.labels:
        columns.label = None
    elif not given.label and "labels" in free:
        if columns.label:
            raise InputError(f"{first.name} has both `label` and `labels`. Choose one with --label or --labels.")
        columns.labels = [free["labels"]]
    if columns.modalities or not columns.path:
        columns.modality = columns.path = columns.view = None
        # The user has chosen among the first sheet's image columns, but not among those that came later.
        passed_over = set(free) if given.modalities else set()
        for table in tables:
            _add_image_columns(table, columns, passed_over)
    _require_essentials(first, columns)
    return columns


def columns_of_sheet(table: Table, columns: Columns) -> Columns:
    """One of several sheets may lack images, reports, groups and further targets, and may be the first with ids."""
    keys = set(map(header_key, table.header))
    optional = {*image_columns(columns), *columns.other_labels, *columns.groups, columns.report}
    for name in named_columns(columns):
        if name not in optional and header_key(name) not in keys:
            raise InputError(f"{table.name} has no column {name!r}, which every sheet needs once one has it.")
    free = _unnamed(table.header, columns)
    roles = ("case", "patient", "view") if columns.path else ("case", "patient")
    unset = [role for role in roles if getattr(columns, role) is None]
    columns = columns.model_copy(update={role: free.get(header_key(STANDARD[role])) for role in unset})
    _refuse_repeats(table, columns)
    return columns


def columns_to_predict(table: Table, trained: Columns) -> Columns:
    """The training layout without its targets. Image columns may be absent."""
    spelled = {header_key(name): name for name in table.header}
    columns = Columns(modalities=trained.modalities)
    for role in ("case", "patient", "eye", *(("modality", "path", "view") if trained.path else ())):
        setattr(columns, role, spelled.get(header_key(getattr(trained, role) or STANDARD[role])))
    images = image_columns(columns)
    long_needs = (columns.case, columns.path, columns.modality or not trained.modality)
    if not (all(long_needs) if trained.path else spelled.keys() & map(header_key, images)):
        expected = images or [name for name in (trained.case, trained.modality, trained.path) if name]
        raise InputError(
            f"{table.name} lacks the columns this model was trained with: {', '.join(expected)}. "
            f"It has: {', '.join(_quotable(table.header))}."
        )
    _refuse_repeats(table, columns)
    return columns


def unused_columns(table: Table, columns: Columns) -> dict[str, bool]:
    """Each column that is not read, and whether it holds images."""

    def holds_images(key: str, position: int) -> bool:
        cells = (row[position] for _, row in table.rows if row[position])
        if IMAGE_HEADER.fullmatch(key):
            return any(cells)
        return any(cell.lower().endswith(IMAGE_SUFFIXES) or ".dcm#" in cell for cell in cells)

    return {name: holds_images(key, table.header.index(name)) for key, name in _unnamed(table.header, columns).items()}


def _unnamed(header: Iterable[str], columns: Columns) -> dict[str, str]:
    named = set(map(header_key, named_columns(columns)))
    return {header_key(name): name for name in header if name and header_key(name) not in named}


def _add_image_columns(table: Table, columns: Columns, passed_over: set[str]) -> None:
    """A new column goes after those of earlier sheets, so that no view changes its slot."""
    for key, name in natsorted(_unnamed(table.header, columns).items()):
        if key not in passed_over and (match := IMAGE_HEADER.fullmatch(key)):
            siblings = (
                names
                for names in columns.modalities.values()
                if any(header_key(other).rstrip("0123456789") == match[1] for other in names)
            )
            names = next(siblings, None) or columns.modalities.setdefault(match[1], [])
            names.append(name)
            if len(names) > MAX_VIEWS:
                raise InputError(
                    f"{table.name} is over the limit of {MAX_VIEWS} columns a modality. Use one row an image."
                )


def _require_essentials(table: Table, columns: Columns) -> None:
    missing = []
    if not columns.modalities and not columns.path:
        missing.append("image columns (cfp, ffa_1...; or modality and path). Name them with --modality NAME=COL")
    if columns.path and not columns.case:
        missing.append("case_id column, which joins a case's rows. Name it with --case")
    if not columns.label and not columns.labels:
        missing.append("label or labels column. Name it with --label or --labels")
    if missing:
        lines = [f"{table.name} has no {what}, or under data.columns in params.yaml." for what in missing]
        raise InputError("\n".join([*lines, f"Its columns are: {', '.join(_quotable(table.header))}."]))


def _quotable(header: Iterable[str]) -> list[str]:
    """In a sheet that has lost its header, a case's row is taken for it, and errors reach the logs."""
    return [name for name in header if name and (name.isalpha() or name == without_identifiers(name))]


def _refuse_repeats(table: Table, columns: Columns) -> None:
    counts = Counter(map(header_key, table.header))
    for name in named_columns(columns):
        if counts[header_key(name)] > 1:
            raise InputError(f"{table.name} has two columns called {name!r}. Rename or remove one.")
