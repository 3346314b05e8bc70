"""Fitting the temperature and the thresholds, on validation cases."""

import numpy as np

from mrdf.decision import Decision

# A few validation cases that all come out right would otherwise drive the temperature to zero.
PULL_TOWARDS_ONE = 2.0


def fit_decision(
    logits: np.ndarray, truth: np.ndarray, class_weights: np.ndarray, multi_label: bool, tune_thresholds: bool
) -> Decision:
    decision = Decision()
    if multi_label:
        decision = Decision(offsets=np.log(class_weights).tolist(), thresholds=[0.5] * truth.shape[1])

    def loss(temperature: float) -> float:
        probabilities = decision.model_copy(update={"temperature": temperature}).probabilities(logits)
        given = np.where(truth, probabilities, 1 - probabilities) if multi_label else probabilities[truth]
        return -np.log(given.clip(min=1e-12)).sum() + PULL_TOWARDS_ONE * np.log(temperature) ** 2

    decision.temperature = float(min(np.geomspace(0.25, 16, 121), key=loss))
    if multi_label and tune_thresholds:
        probabilities = decision.probabilities(logits)
        decision.thresholds = [_threshold(*pair) for pair in zip(probabilities.T, truth.T, strict=True)]
    return decision


def _threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """For calibrated probabilities F1 peaks at half the best F1, which is steadier than the best cut itself."""
    if not truth.any():
        return 0.5
    found = truth[np.argsort(-probabilities)].cumsum()
    return float((found / (np.arange(1, len(truth) + 1) + truth.sum())).max())
