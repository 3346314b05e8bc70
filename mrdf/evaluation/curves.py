"""The points of ROC, calibration, decision and coverage curves. Each is [points, columns]."""

import numpy as np

from mrdf.evaluation.intervals import wilson
from mrdf.evaluation.metrics import Outcomes, ranked_counts, reliability

RISK_THRESHOLDS = np.arange(1, 96) / 100


def roc_curve(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """False and true positive rates, at the corners of the curve."""
    true, false = (counts[0] for counts in ranked_counts(truth, probabilities, np.ones((1, len(truth)))))
    rises, runs = np.diff(true), np.diff(false)
    turns = np.concatenate([[True], rises[1:] * runs[:-1] != rises[:-1] * runs[1:], [True]])
    return np.column_stack([false / false[-1], true / true[-1]])[turns]


def calibration_curve(outcomes: Outcomes) -> np.ndarray:
    """For each bin: the mean probability, the share that was true, its 95% interval, and the number of answers."""
    counts, confidence, hits = (part[0].sum(0) for part in reliability(outcomes, np.ones((1, len(outcomes)))))
    bins = zip(counts, confidence, hits, strict=True)
    return np.array([(given / n, true / n, *wilson(true / n, n), n) for n, given, true in bins if n])


def decision_curve(truth: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Each risk threshold, the net benefit of acting at it, and that of acting on every case (Vickers and Elkin)."""
    acted, odds = probabilities >= RISK_THRESHOLDS[:, None], RISK_THRESHOLDS / (1 - RISK_THRESHOLDS)
    by_model = (acted & truth).mean(1) - odds * (acted & ~truth).mean(1)
    return np.column_stack([RISK_THRESHOLDS, by_model, truth.mean() - odds * (~truth).mean()])


def coverage_curve(wrong: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    """The share of cases that pass without review, the least doubted first, and the share of those that are wrong."""
    errors, right = (counts[0, 1:] for counts in ranked_counts(wrong, -doubt, np.ones((1, len(wrong)))))
    return np.column_stack([(errors + right) / len(wrong), errors / (errors + right)])
