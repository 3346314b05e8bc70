"""Which column of a sheet holds what: the user's mapping, completed from the standard headers."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from natsort import natsorted

from mrdf.config.data_params import MAX_VIEWS, Columns
from mrdf.core.errors import InputError, did_you_mean
from mrdf.data.names import folded, header_key
from mrdf.data.sheets.cells import (
    DEFAULT_MODALITY,
    ROLES,
    Cells,
    ColumnsToPredict,
    fields_of,
    image_columns,
    named_columns,
    names_in,
)
from mrdf.data.sheets.eyes import eye_pairs
from mrdf.data.sheets.locate import IMAGE_SUFFIXES
from mrdf.data.sheets.table_files import Table
from mrdf.data.text.identifiers import without_identifiers

STANDARD = {role: role for role in (*ROLES, "label")} | {"case": "case_id", "patient": "patient_id"}
IMAGE_HEADER = re.compile(r"(cfp|ffa|octa|oct|icga|faf|slo|uwf)\d*")
PAIR_ADVICE = "Two columns, one for each eye, must differ only by left and right, L and R, OS and OD, or 左 and 右."


def header_score(row: list[str], columns: Columns) -> int:
    names = (*STANDARD.values(), "labels", *named_columns(columns), *columns.templates.values())
    expected = {header_key(part) for name in names for part in (name, *fields_of(name))}
    return sum(key in expected or bool(IMAGE_HEADER.fullmatch(key)) for key in set(map(header_key, row)))


def require_header(table: Table) -> None:
    """Otherwise a case would be taken for the header, and lost."""
    names_a_file = any(word.lower().endswith(IMAGE_SUFFIXES) for name in table.header for word in name.split())
    if names_a_file and header_score(table.header, Columns()) < 2:
        spaced = len(table.header) == 1 and " " in table.header[0]
        raise InputError(
            f"{table.name} has no header row: it starts with an image's name. Add a first line such as `cfp,label`"
            + (", and separate the columns by commas or tabs, not by spaces." if spaced else ".")
        )


def resolve_columns(tables: Sequence[Table], given: Columns) -> Columns:
    """The mapping for training, with every name spelled as in the first sheet that has it."""
    first = tables[0]
    header = [name for table in reversed(tables) for name in table.header]
    spelled, templates = names_in(header), dict(given.templates)
    pairs = {name: pair for name, pair in eye_pairs(header).items() if header_key(name) not in map(header_key, header)}
    pair_names = {frozenset(map(header_key, pair)): name for name, pair in pairs.items()}

    def in_sheet(name: str) -> str:
        both = frozenset(map(header_key, re.split("[,，]", name)))
        if not (spelling := spelled.get(header_key(name)) or pair_names.get(both)):
            advice = PAIR_ADVICE if len(both) == 2 else did_you_mean(name, _quotable(spelled.values()))
            raise InputError(f"{first.name} has no column {name!r}. {advice}")
        return spelling

    def find(name: str, title: str = "") -> str:
        """A template that stands in place of a name is kept under `title`."""
        if title and fields_of(name) and header_key(name) not in spelled:
            name, templates[title] = title, name
        return name if title and name in templates else in_sheet(name)

    columns = Columns(by_eye=given.by_eye, eye_pattern=given.eye_pattern)
    for modality, names in (given.modalities | given.sequences).items():
        titles = [f"{modality}_{slot + 1}" for slot in range(len(names))] if names[1:] else [modality]
        columns.modalities[modality] = list(map(find, names, titles, strict=False))
    for role in ("labels", "other_labels", "groups"):
        setattr(columns, role, list(map(find, getattr(given, role))))
    free = _unnamed(first.header, given)
    for role, standard in STANDARD.items():
        # The patient's column may name the case too.
        offered = {"report": _unnamed(header, given), "patient": names_in(first.header)}.get(role, free)
        name = getattr(given, role)
        title = "" if role == "label" else standard
        setattr(columns, role, offered.get(header_key(standard)) if name is None else name and find(name, title))
    if given.labels:
        columns.label = None
    elif not given.label and "labels" in free:
        if columns.label:
            raise InputError(f"{first.name} has both `label` and `labels`. Choose one with --label or --labels.")
        columns.labels = [free["labels"]]
    elif not columns.label and "label" in spelled:
        columns.label = spelled["label"] if spelled["label"] in pairs else None
    if columns.modalities or not columns.path:
        columns.modality = columns.path = columns.view = None
        # The user has chosen among the first sheet's image columns, but not among those that came later.
        passed_over = set(free) if given.modalities else set()
        for table in tables:
            _add_image_columns(table, columns, passed_over)
    elif not columns.case and columns.patient and (columns.eye or pairs.keys() & set(columns.label_columns)):
        columns.case, columns.by_eye = columns.patient, True
    columns.templates = {name: text for name, text in templates.items() if name in named_columns(columns)}
    for name in (name for template in columns.templates.values() for name in fields_of(template)):
        in_sheet(name)
    columns.by_eye |= bool(pairs.keys() & {*columns.label_columns, *image_columns(columns), columns.path})
    if columns.by_eye:
        of_pair = {side: name for name, pair in pairs.items() for side in pair}
        for names in columns.modalities.values():
            names[:] = dict.fromkeys(of_pair.get(name, name) for name in names)
    _require_essentials(first, columns)
    return columns


def columns_of_sheet(table: Table, columns: Columns) -> Columns:
    """One of several sheets may lack images, reports, groups and further targets, and may be the first with ids."""
    keys = names_in(table.header)
    optional = {*image_columns(columns), *columns.other_labels, *columns.groups, columns.report, columns.eye}
    for name in named_columns(columns):
        if name not in optional and name not in columns.templates and header_key(name) not in keys:
            raise InputError(f"{table.name} has no column {name!r}, which every sheet needs once one has it.")
    free = _unnamed(table.header, columns)
    roles = ("case", "patient", "eye", "view") if columns.path else ("case", "patient", "eye")
    unset = [role for role in roles if getattr(columns, role) is None]
    columns = columns.model_copy(update={role: free.get(header_key(STANDARD[role])) for role in unset})
    _refuse_repeats(table, columns)
    return columns


def columns_to_predict(table: Table, trained: Columns) -> Columns:
    """The training columns without the targets, or else the standard headers of a long or a wide sheet."""
    spelled = names_in(table.header)
    templates = {
        name: template
        for name, template in trained.templates.items()
        if all(header_key(field) in spelled for field in fields_of(template))
        and (header_key(name) not in spelled or header_key(name) in map(header_key, fields_of(template)))
    }
    known = spelled | {header_key(name): name for name in templates}
    modalities = trained.modalities | trained.sequences
    images = [name for names in modalities.values() for name in names]
    as_trained = any(header_key(name) in known for name in images or [trained.path or ""])

    def find(role: str) -> str | None:
        names = (getattr(trained, role), STANDARD[role])
        if names[0] == "" and as_trained:
            return None
        # Under other headers, the standard one says more: the training cases may have been named by their patients.
        keys = (header_key(name) for name in names[:: 1 if as_trained else -1] if name)
        return next((known[key] for key in keys if key in known), None)

    columns = ColumnsToPredict(eye_pattern=trained.eye_pattern, slots=trained.modalities)
    columns.case, columns.patient, columns.eye = map(find, ("case", "patient", "eye"))
    # Under other headers, a case id is taken at its word.
    columns.by_eye = trained.by_eye and (as_trained or header_key(columns.case or "") != "caseid")
    # A model that was not told its modality takes a sheet's only one.
    nameless = list(modalities) == [DEFAULT_MODALITY] or not (modalities or trained.modality)
    if as_trained and modalities:
        columns.modalities = modalities
    elif find("path"):
        columns.modality, columns.path, columns.view = map(find, ("modality", "path", "view"))
        kinds = set(map(header_key, Cells(table, columns).column(columns.modality or "")))
        if (nameless and len(kinds) == 1) or (not columns.modality and len(modalities) == 1):
            columns.modality, templates["modality"] = "modality", next(iter(modalities), DEFAULT_MODALITY)
    else:
        for name, holds_images in natsorted(unused_columns(table, columns).items()):
            kind = folded(name).rstrip("0123456789").rstrip(" _-")
            if IMAGE_HEADER.fullmatch(header_key(name)) or (holds_images and kind != folded(name)):
                columns.modalities.setdefault(kind, []).append(name)
        if nameless and len(columns.modalities) == 1:
            columns.modalities = {DEFAULT_MODALITY: image_columns(columns)}
    columns.templates = {name: text for name, text in templates.items() if name in named_columns(columns)}
    long_needs = (columns.case, columns.modality or not (trained.modality or modalities))
    if not (all(long_needs) if columns.path else columns.modalities):
        expected = images or [name for name in (trained.case, trained.modality, trained.path) if name]
        raise InputError(
            f"{table.name} lacks the columns this model was trained with: {', '.join(expected)}. "
            "It may also have case_id, modality and path, or cfp, ffa_1 and so on. "
            f"It has: {', '.join(_quotable(table.header))}."
        )
    _refuse_repeats(table, columns)
    return columns


def unused_columns(table: Table, columns: Columns) -> dict[str, bool]:
    """Each column that is not read, and whether it holds images."""

    def holds_images(position: int) -> bool:
        cells = (row[position] for _, row in table.rows if row[position])
        if IMAGE_HEADER.fullmatch(header_key(table.header[position])):
            return any(cells)
        return any(cell.lower().endswith(IMAGE_SUFFIXES) or ".dcm#" in cell for cell in cells)

    read = Cells(table, columns).read
    return {name: holds_images(position) for position, name in enumerate(table.header) if name and position not in read}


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
        missing.append(
            "image columns (cfp, ffa_1...; or modality and path). Name them with --modality NAME=COL or --path"
        )
    if columns.path and not columns.case:
        missing.append("case_id column, which joins a case's rows. Name it with --case")
    if not columns.label and not columns.labels:
        missing.append("label or labels column. Name it with --label or --labels")
    if missing:
        lines = [f"{table.name} has no {what}, or under data.columns in params.yaml." for what in missing]
        lines.append(f"Its columns are: {', '.join(_quotable(table.header))}.")
        if len(table.header) == 1:
            lines.append("Columns are separated by commas, semicolons or tabs, not by spaces.")
        if pairs := _quotable(eye_pairs(table.header)):
            lines.append(f"These names stand for a column for each eye: {', '.join(pairs)}.")
        raise InputError("\n".join(lines))


def _quotable(header: Iterable[str]) -> list[str]:
    """In a sheet that has lost its header, a case's row is taken for it, and errors reach the logs."""
    return [name for name in header if name and (name.isalpha() or name == without_identifiers(name))]


def _refuse_repeats(table: Table, columns: Columns) -> None:
    counts = Counter(map(header_key, table.header))
    for name in named_columns(columns):
        if counts[header_key(name)] > 1:
            raise InputError(f"{table.name} has two columns called {name!r}. Rename or remove one.")
