"""Finding changes in a stream of cases: the latest few are tested against those before them, again and again.

A test looks only backwards, so an alarm stays as it is when more cases come.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from mrdf.evaluation.intervals import Z

# In cases. A short window finds a large change soon, and a long one a small change. Each moves on by half its length.
WINDOWS = (40, 80, 240)
MIN_REFERENCE, MAX_REFERENCE = 100, 2000
# Of one series. A service has five or more, and real cases are less regular than the tests assume.
FALSE_ALARMS_A_YEAR = 0.02
MIN_CASES_A_YEAR, VOLUME_DAYS = 5000, 28
# A measure that varies by less than this does not vary.
MIN_SPREAD = 0.002
# No case counts as further out than this many times the usual distance, so that a few stray images are no change.
MAX_DISTANCE = 1.5
# In standard deviations. One day's light differs from another's, however many cases it has.
DAILY_SPREAD = 0.1
# A patient's eyes may be separate cases that always agree, and a rare event is too rare to show it.
EYES = 2

# Of the reference and the window, each [cases, columns], at a significance level: which columns changed.
Test = Callable[[np.ndarray, np.ndarray, float], np.ndarray]


@dataclass
class Alarm:
    reference: slice
    window: slice
    columns: np.ndarray


def find_changes(values: np.ndarray, days: np.ndarray, test: Test) -> Iterator[Alarm]:
    """`values` is [cases, columns] and `days` each case's time, in order. After an alarm the reference starts anew."""
    start, step = 0, WINDOWS[0] // 2
    for end in range(step, len(values) + 1, step):
        # A busier clinic is tested more often, so each test must be stricter.
        recent = end - int(np.searchsorted(days, days[end - 1] - VOLUME_DAYS))
        cases_a_year = max(MIN_CASES_A_YEAR, recent * 365 / VOLUME_DAYS)
        for size in WINDOWS:
            if end % (size // 2) or end - size - start < MIN_REFERENCE:
                continue
            reference, window = slice(max(start, end - size - MAX_REFERENCE), end - size), slice(end - size, end)
            level = FALSE_ALARMS_A_YEAR / len(WINDOWS) * (size // 2) / cases_a_year
            if (changed := test(values[reference], values[window], level)).any():
                yield Alarm(reference, window, np.flatnonzero(changed))
                start = end
                break


def mean_changed(reference: np.ndarray, window: np.ndarray, level: float) -> np.ndarray:
    """Hotelling's two-sample test of all the columns together."""
    pooled = _winsorised(_whitened(np.vstack([reference, window]), reference, MIN_SPREAD))
    before, after = np.split(_whitened(pooled, pooled, 0.1), [len(reference)])
    dispersion, directions = np.linalg.eigh(_long_run_covariance(before, len(after)))
    gap = (after.mean(0) - before.mean(0)) @ directions
    # A short reference has too few batches to measure every direction, so none counts as steadier than the average.
    variance = dispersion.clip(min=max(1, dispersion.mean())) * (1 / len(before) + 1 / len(after))
    statistic = (gap**2 / (variance + DAILY_SPREAD**2)).sum()
    return np.full(len(gap), statistic > _chi_square_limit(len(gap), level))


def share_changed(reference: np.ndarray, window: np.ndarray, level: float) -> np.ndarray:
    """A likelihood-ratio test of each column of 0 and 1. Unlike a z-test, it holds for rare events."""
    statistic = 2 * (_log_likelihood(reference) + _log_likelihood(window))
    statistic -= 2 * _log_likelihood(np.vstack([reference, window]))
    dispersion = _long_run_covariance(reference, len(window)).diagonal() / reference.var(0).clip(min=1e-9)
    return statistic / dispersion.clip(min=EYES) > _chi_square_limit(1, level / len(statistic))


def standardised(values: np.ndarray, mean: list[float], precision: list[list[float]]) -> np.ndarray:
    """[cases, columns] in standard deviations of a Gaussian."""
    variances, directions = np.linalg.eigh(precision)
    return _winsorised((values - mean) @ (directions * np.sqrt(variances.clip(min=0))) @ directions.T)


def mean_distance(offsets: np.ndarray, patients: np.ndarray) -> tuple[float, tuple[float, float]]:
    """The length of the mean of `offsets`, less what chance adds to it, and its 95% interval by patient."""
    mean, count = offsets.mean(0), patients.max() + 1
    residuals = np.zeros((count, len(mean)))
    np.add.at(residuals, patients, (offsets - mean) / len(offsets))
    covariance = residuals.T @ residuals * count / max(1, count - 1)
    squared, error = mean @ mean - covariance.trace(), 2 * np.sqrt(mean @ covariance @ mean)
    value, low, high = np.sqrt((squared + Z * error * np.array([0, -1, 1])).clip(min=0)).tolist()
    return value, (low, high)


def _whitened(values: np.ndarray, like: np.ndarray, min_spread: float) -> np.ndarray:
    variances, directions = np.linalg.eigh(np.cov(like.T))
    return (values - like.mean(0)) @ (directions / np.sqrt(variances + min_spread**2))


def _winsorised(whitened: np.ndarray) -> np.ndarray:
    limit = MAX_DISTANCE * np.sqrt(whitened.shape[1])
    return whitened * (limit / np.linalg.norm(whitened, axis=1, keepdims=True).clip(min=limit))


def _long_run_covariance(values: np.ndarray, window: int) -> np.ndarray:
    """By overlapping batch means. Neighbours are alike: a patient's two eyes, or one photographer's morning."""
    size = min(window, len(values) // 5)
    totals = np.vstack([np.zeros(values.shape[1]), np.cumsum(values - values.mean(0), axis=0)])
    sums = totals[size:] - totals[:-size]
    return sums.T @ sums / (len(sums) * size * (1 - size / len(values)))


def _log_likelihood(flags: np.ndarray) -> np.ndarray:
    counts = np.array([hits := flags.sum(0), len(flags) - hits])
    return (counts * np.log(counts.clip(min=1) / len(flags))).sum(0)


def _chi_square_limit(degrees: int, level: float) -> float:
    """Wilson and Hilferty's approximation, since the base install has no SciPy."""
    variance = 2 / (9 * degrees)
    return degrees * (1 - variance - NormalDist().inv_cdf(level) * variance**0.5) ** 3
