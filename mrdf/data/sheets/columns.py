"""Which column of a sheet holds what: the user's mapping, completed from the standard headers."""

import re
from collections import Counter

from natsort import natsorted

from mrdf.config.params import MAX_VIEWS, Columns
from mrdf.core.errors import InputError, did_you_mean
from mrdf.data.names import header_key

STANDARD = {
    "case": "case_id",
    "patient": "patient_id",
    "modality": "modality",
    "path": "path",
    "view": "view",
    "label": "label",
    "report": "report",
    "split": "split",
}
IMAGE_HEADER = re.compile(r"(cfp|ffa|octa|oct|icga|faf|slo|uwf)\d*")


def named_columns(columns: Columns) -> list[str]:
    single = [name for role in STANDARD if (name := getattr(columns, role))]
    images = [name for names in columns.modalities.values() for name in names]
    return [*single, *images, *columns.labels, *columns.groups]


def header_score(row: list[str], columns: Columns) -> int:
    expected = {header_key(name) for name in (*STANDARD.values(), "labels", *named_columns(columns))}
    return sum(key in expected or bool(IMAGE_HEADER.fullmatch(key)) for key in set(map(header_key, row)))


def resolve_columns(sheet: str, header: list[str], given: Columns) -> Columns:
    """The mapping for training, with every name spelled as in `header`."""
    spelled = {header_key(name): name for name in header if name}
    taken = {header_key(name) for name in named_columns(given)}
    free = {key: name for key, name in spelled.items() if key not in taken}

    def find(name: str) -> str:
        if header_key(name) not in spelled:
            raise InputError(f"{sheet} has no column {name!r}. {did_you_mean(name, spelled.values())}")
        return spelled[header_key(name)]

    found = Columns(
        modalities={modality: list(map(find, names)) for modality, names in given.modalities.items()},
        labels=list(map(find, given.labels)),
        groups=list(map(find, given.groups)),
    )
    for role, standard in STANDARD.items():
        name = getattr(given, role)
        setattr(found, role, free.get(header_key(standard)) if name is None else name and find(name))
    if given.labels:
        found.label = None
    elif not given.label and "labels" in free:
        if found.label:
            raise InputError(f"{sheet} has both `label` and `labels`. Choose one with --label or --labels.")
        found.labels = [free["labels"]]
    if not found.modalities and not found.path:
        found.modalities = _standard_image_columns(sheet, free)
    if found.modalities:
        found.modality = found.path = found.view = None
    _require_essentials(sheet, header, found)
    return found


def present_columns(sheet: str, header: list[str], trained: Columns) -> Columns:
    """The mapping for prediction: the training layout without its targets. Image columns may be absent."""
    spelled = {header_key(name): name for name in header}
    found = Columns(
        modalities={
            modality: [spelled.get(header_key(name), name) for name in names]
            for modality, names in trained.modalities.items()
        }
    )
    for role in ("case", "modality", "path", "view"):
        if role == "case" or trained.path:
            setattr(found, role, spelled.get(header_key(getattr(trained, role) or STANDARD[role])))
    images = [name for names in found.modalities.values() for name in names]
    long_needs = (found.case, found.path, found.modality or not trained.modality)
    if not (all(long_needs) if trained.path else set(images) & set(header)):
        expected = images or [name for name in (trained.case, trained.modality, trained.path) if name]
        raise InputError(
            f"{sheet} lacks the columns this model was trained with: {', '.join(expected)}. "
            f"It has: {', '.join(header)}."
        )
    _refuse_repeats(sheet, header, found)
    return found


def _standard_image_columns(sheet: str, free: dict[str, str]) -> dict[str, list[str]]:
    modalities: dict[str, list[str]] = {}
    for key in natsorted(free):
        if match := IMAGE_HEADER.fullmatch(key):
            modalities.setdefault(match[1], []).append(free[key])
    if any(len(names) > MAX_VIEWS for names in modalities.values()):
        raise InputError(f"{sheet} is over the limit of {MAX_VIEWS} columns a modality. Use one row an image.")
    return modalities


def _require_essentials(sheet: str, header: list[str], found: Columns) -> None:
    missing = []
    if not found.modalities and not found.path:
        missing.append("image columns (cfp, ffa_1...; or modality and path). Name them with --modality NAME=COL")
    if found.path and not found.case:
        missing.append("case_id column, which joins a case's rows. Name it with --case")
    if not found.label and not found.labels:
        missing.append("label or labels column. Name it with --label or --labels")
    if missing:
        lines = [f"{sheet} has no {what}, or under data.columns in params.yaml." for what in missing]
        raise InputError("\n".join([*lines, f"Its columns are: {', '.join(filter(None, header))}."]))
    _refuse_repeats(sheet, header, found)


def _refuse_repeats(sheet: str, header: list[str], found: Columns) -> None:
    counts = Counter(map(header_key, header))
    for name in named_columns(found):
        if counts[header_key(name)] > 1:
            raise InputError(f"{sheet} has two columns called {name!r}. Rename or remove one.")
