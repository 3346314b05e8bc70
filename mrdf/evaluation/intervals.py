"""95% intervals by bootstrap over patients, since a patient's eyes and visits are not independent."""

from collections.abc import Callable, Sequence

import numpy as np

from mrdf.evaluation.metrics import number

CHUNK = 100

Interval = tuple[float | None, float | None]


def resampled(
    measure: Callable[[np.ndarray], dict[str, np.ndarray]],
    patients: Sequence[str],
    resamples: int,
    seed: int = 0,
) -> dict[str, np.ndarray]:
    """`measure` under each resample's case weights. The same patients give the same draws, so results pair."""
    names, patient_of_case = np.unique(patients, return_inverse=True)
    rng = np.random.default_rng(seed)
    chunks = []
    for done in range(0, resamples, CHUNK):
        draws = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), min(CHUNK, resamples - done))
        chunks.append(measure(draws[:, patient_of_case].astype(np.float64)))
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def interval(values: np.ndarray) -> Interval:
    defined = values[np.isfinite(values)]
    if not len(defined):
        return None, None
    low, high = np.percentile(defined, [2.5, 97.5])
    return number(low), number(high)
