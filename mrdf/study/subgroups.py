"""Results for each value of a column, such as the site, or for each range of it, such as the age."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from natsort import natsorted

from mrdf.data.case import Case
from mrdf.data.names import folded
from mrdf.data.predictions import Predictions
from mrdf.evaluation.scoring import Scores, score

# A smaller group's figures mean nothing, and its name might point to a patient.
MIN_GROUP_PATIENTS = 5
# With no more distinct numbers than this, and enough patients for each, they are codes.
MAX_CODES = 15
BLANK, SMALLER = "(blank)", "(smaller groups)"
# DICOM writes an age as 065Y.
NUMBER = re.compile(r"([-+]?\d+(?:[.,]\d+)?) ?(?:y|yrs?|years?|岁)?")


def score_groups(predictions: Predictions, cases: Sequence[Case], column: str, resamples: int) -> dict[str, Scores]:
    """`cases` are those of `predictions`, in its order."""
    names, order = group_names([case.groups.get(column, "") for case in cases], [case.patient for case in cases])
    return {name: score(predictions[np.array(names) == name], cases, resamples) for name in order}


def group_names(cells: Sequence[str], patients: Sequence[str]) -> tuple[list[str], list[str]]:
    """Each case's group, and the groups in order."""
    spellings = {folded(cell): cell.strip() for cell, _ in Counter(cells).most_common()[::-1]} | {"": BLANK}
    names = [spellings[folded(cell)] for cell in cells]
    numbers = {n: float(match[1].replace(",", ".")) for n in set(names) if (match := NUMBER.fullmatch(folded(n)))}
    sizes, ranges = _sizes(names, patients), []
    is_sparse = len(numbers) > 5 and np.median([sizes[name] for name in numbers]) < 2 * MIN_GROUP_PATIENTS
    if len(numbers) > MAX_CODES or is_sparse:
        edges = _edges(np.array([numbers[name] for name in names if name in numbers]))
        shown = [np.format_float_positional(edge, 10, trim="-").replace("-", "−") for edge in edges]
        between = (f"{low} to under {high}" for low, high in zip(shown, shown[1:], strict=False))  # noqa: RUF007
        ranges = [f"under {shown[0]}", *between, f"{shown[-1]} and over"]
        names = [ranges[np.digitize(numbers[name], edges)] if name in numbers else name for name in names]
        sizes = _sizes(names, patients)
    names = [name if sizes[name] >= MIN_GROUP_PATIENTS else SMALLER for name in names]
    order = dict.fromkeys([*ranges, *natsorted(set(names) - {BLANK, SMALLER}), BLANK, SMALLER])
    return names, [name for name in order if name in names]


def _sizes(names: Sequence[str], patients: Sequence[str]) -> Counter[str]:
    return Counter(name for name, _ in set(zip(names, patients, strict=True)))


def _edges(values: np.ndarray) -> np.ndarray:
    """The quartiles, made round: ages are cut at 50, 60 and 70."""
    quartiles = np.quantile(values, [0.25, 0.5, 0.75])
    spread = (quartiles[2] - quartiles[0] or np.ptp(values) or 1) / 1.5
    power = 10 ** np.floor(np.log10(spread))
    step = power * max(factor for factor in (1, 2, 5) if factor * power <= spread * (1 + 1e-9))
    return np.unique((np.round(quartiles / step) * step).round(10) + 0.0)
