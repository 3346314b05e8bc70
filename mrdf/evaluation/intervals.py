"""95% intervals over patients, since a patient's eyes and visits are not independent."""

from collections.abc import Callable, Sequence

import numpy as np
from pydantic import BaseModel

from mrdf.evaluation.metrics import rounded

CHUNK = 100
Z = 1.959964

Interval = tuple[float | None, float | None]


class Difference(BaseModel):
    """One model's figure less another's, with its paired interval."""

    value: float
    interval: Interval

    @classmethod
    def of(cls, draws: np.ndarray) -> Difference:
        return cls(value=round(float(draws[0]), 6), interval=interval(draws[1:]))

    @property
    def significant(self) -> bool:
        low, high = self.interval
        return low is not None and high is not None and (low > 0 or high < 0)


def bootstrap(
    measure: Callable[[np.ndarray], dict[str, np.ndarray]], patients: Sequence[str] | np.ndarray, resamples: int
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


def wilson(share: float, cases: float) -> Interval:
    """Wilson's score interval, which keeps its width at 0 and at 100%."""
    centre, half = share + Z**2 / (2 * cases), Z * np.sqrt(share * (1 - share) / cases + (Z / (2 * cases)) ** 2)
    low, high = np.clip(np.array([centre - half, centre + half]) / (1 + Z**2 / cases), 0, 1)
    return rounded(low), rounded(high)


def proportion(hits: np.ndarray, among: np.ndarray, patients: np.ndarray) -> tuple[float | None, Interval]:
    """The share of `hits` in the cases `among`, and Wilson's interval on as many cases as are independent.

    `patients` numbers each case's patient. The effective size follows Korn and Graubard (1998).
    """
    if not (cases := among.sum()):
        return None, (None, None)
    sizes, scored = np.bincount(patients, among), np.bincount(patients, among & hits)
    share = scored.sum() / cases
    variance = ((scored - share * sizes) ** 2).sum() / cases**2
    # Where nothing varies, a patient's cases are taken to agree always.
    fewest = cases**2 / (sizes**2).sum()
    effective = np.clip(share * (1 - share) / variance, fewest, cases) if variance > 1e-12 else fewest
    return rounded(share), wilson(share, effective)


def calibration_slope(
    truth: np.ndarray, probabilities: np.ndarray, patients: np.ndarray
) -> tuple[float | None, Interval]:
    """Of a logistic regression of the truth [cases, classes] on the log-odds, with an intercept for each class.

    Under 1, the probabilities are too extreme. It is undefined where they separate the classes perfectly.
    """
    varies = truth.any(0) & ~truth.all(0)
    truth, clipped = truth[:, varies], probabilities[:, varies].clip(1e-6, 1 - 1e-6)
    log_odds, slope = np.log(clipped / (1 - clipped)), 0.0
    if not truth.size or np.ptp(log_odds, axis=0).max() < 1e-6:
        return None, (None, None)
    intercepts = np.log(truth.mean(0) / (1 - truth.mean(0)))
    for _ in range(30):
        fitted = np.exp(-np.logaddexp(0, -intercepts - slope * log_odds))
        residuals, weights = truth - fitted, fitted * (1 - fitted) + 1e-12
        # Newton's step, with the intercepts eliminated.
        means = (weights * log_odds).sum(0) / weights.sum(0)
        gradients, information = (residuals * (log_odds - means)).sum(1), (weights * (log_odds - means) ** 2).sum()
        step = float(np.clip(gradients.sum() / information, -0.5, 0.5))
        moves = residuals.sum(0) / weights.sum(0)
        slope, intercepts = slope + step, intercepts + moves.clip(-2, 2) - step * means
        if abs(step) + np.abs(moves).max() < 1e-6:
            error = np.sqrt(max((np.bincount(patients, gradients) ** 2).sum(), information)) / information
            return rounded(slope), (rounded(slope - Z * error), rounded(slope + Z * error))
    return None, (None, None)
