"""Fitting the temperature and the thresholds, on validation cases."""

import numpy as np

from mrdf.inference.decision import Decision

# A few validation cases that all come out right would otherwise drive the temperature to zero.
PULL_TOWARDS_ONE = 2.0


def plain_decision(class_weights: np.ndarray, multi_label: bool) -> Decision:
    if not multi_label:
        return Decision()
    return Decision(offsets=np.log(class_weights).tolist(), thresholds=[0.5] * len(class_weights))


def fit_temperature(decision: Decision, logits: np.ndarray, truth: np.ndarray) -> float:
    def loss(temperature: float) -> float:
        surprise = decision.model_copy(update={"temperature": temperature}).surprise(logits, truth)
        return surprise + PULL_TOWARDS_ONE * np.log(temperature) ** 2

    return float(min(np.geomspace(0.25, 16, 121), key=loss))


def fit_thresholds(decision: Decision, logits: np.ndarray, truth: np.ndarray) -> list[float]:
    return [_threshold(*pair) for pair in zip(decision.probabilities(logits).T, truth.T, strict=True)]


def _threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """For calibrated probabilities F1 peaks at half the best F1, which is steadier than the best cut itself."""
    if not truth.any():
        return 0.5
    found = truth[np.argsort(-probabilities)].cumsum()
    return float((found / (np.arange(1, len(truth) + 1) + truth.sum())).max())
