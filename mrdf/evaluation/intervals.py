"""95% intervals by bootstrap over patients, since a patient's eyes and visits are not independent."""

from collections.abc import Callable, Sequence

import numpy as np
from pydantic import BaseModel

from mrdf.evaluation.metrics import rounded

CHUNK = 100

Interval = tuple[float | None, float | None]


class Difference(BaseModel):
    """One model's figure less another's, with its paired interval."""

    value: float
    interval: Interval

    @classmethod
    def of(cls, draws: np.ndarray) -> "Difference":
        return cls(value=round(float(draws[0]), 6), interval=interval(draws[1:]))

    @property
    def significant(self) -> bool:
        low, high = self.interval
        return low is not None and high is not None and (low > 0 or high < 0)


def bootstrap(
    measure: Callable[[np.ndarray], dict[str, np.ndarray]], patients: Sequence[str], resamples: int
) -> dict[str, np.ndarray]:
    """`measure` of case weights [weightings, cases]: first all ones, then each resample's.

    The same patients give the same draws, so results pair.
    """
    names, patient_of_case = np.unique(patients, return_inverse=True)
    rng, chunks = np.random.default_rng(0), [measure(np.ones((1, len(patients))))]
    for done in range(0, resamples, CHUNK):
        draws = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), min(CHUNK, resamples - done))
        chunks.append(measure(draws[:, patient_of_case].astype(np.float64)))
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def interval(values: np.ndarray) -> Interval:
    defined = values[np.isfinite(values)]
    if not len(defined):
        return None, None
    low, high = np.percentile(defined, [2.5, 97.5])
    return rounded(low), rounded(high)
