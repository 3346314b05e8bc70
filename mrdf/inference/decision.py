"""From logits to calibrated probabilities, diagnoses and doubts. `training/calibration.py` fits these rules."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import BaseModel


class TargetRule(BaseModel):
    """Each array that it takes or gives is [cases, classes]."""

    offsets: list[float]
    """Taken from the logits, before the temperature divides them."""
    temperature: float = 1.0
    class_weights: list[float] | None = None
    """Single-label: the diagnosis is the class whose probability times its weight is greatest."""
    thresholds: list[float] | None = None
    """Multi-label only."""
    exclusive: list[tuple[int, int]] = []
    """Multi-label: pairs of classes that are never given together."""
    allows_no_label: bool = False
    """Multi-label: whether training cases had no label, so that giving none is an answer and not a doubt."""

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        logits = (logits.astype(np.float64) - self.offsets) / self.temperature
        if self.thresholds is None:
            return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
        return np.exp(-np.logaddexp(0, -logits))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        if self.thresholds is None:
            return np.eye(len(self.offsets), dtype=bool)[(probabilities * (self.class_weights or 1)).argmax(1)]
        decisions = probabilities > self.thresholds
        if self.exclusive:
            first, second = np.array(self.exclusive).T
            support = self._support(probabilities).clip(max=1 - 1e-12)
            for case in np.flatnonzero((decisions[:, first] & decisions[:, second]).any(1)):
                margins = {
                    int(k): np.log(support[case, k] / (1 - support[case, k])) for k in np.flatnonzero(decisions[case])
                }
                decisions[case] = np.isin(np.arange(len(self.offsets)), list(_best_compatible(margins, self.exclusive)))
        return decisions

    def confidence(self, probabilities: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """From 0 to 1, in each class's decision. It is 0 throughout for a case that gets no answer."""
        if self.thresholds is None:
            return np.where(decisions, probabilities, 1)
        support = self._support(probabilities)
        return np.where(decisions, support, 1 - support) * (decisions.any(1, keepdims=True) | self.allows_no_label)

    def _support(self, probabilities: np.ndarray) -> np.ndarray:
        """The probability, rescaled so that the class's threshold stands at one half."""
        thresholds = np.array(self.thresholds)
        above, below = probabilities * (1 - thresholds), (1 - probabilities) * thresholds
        return above / (above + below)


class DecisionRule(BaseModel):
    """A rule for each target. Each array that it takes or gives is [cases, the classes of all targets]."""

    targets: list[TargetRule]
    min_confidence: float = 0.7
    """The review rule: a decision with less is doubted."""

    def apply(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The probabilities, the decisions, and the confidence in each."""
        results = []
        for rule, target_logits in self._by_target(logits):
            probabilities = rule.probabilities(target_logits)
            decisions = rule.decide(probabilities)
            results.append((probabilities, decisions, rule.confidence(probabilities, decisions)))
        probabilities, decisions, confidence = map(np.hstack, zip(*results, strict=True))
        return probabilities, decisions, confidence

    def doubts(self, confidence: np.ndarray) -> np.ndarray:
        return (confidence < self.min_confidence) | (confidence == 0)

    def _by_target(self, values: np.ndarray) -> Iterator[tuple[TargetRule, np.ndarray]]:
        ends = np.cumsum([len(rule.offsets) for rule in self.targets])
        return zip(self.targets, np.split(values, ends[:-1], axis=1), strict=True)


def _best_compatible(margins: dict[int, float], exclusive: Sequence[tuple[int, int]]) -> dict[int, float]:
    """The classes without an exclusive pair whose log-odds pass their thresholds' by most in sum."""
    for first, second in exclusive:
        if first in margins and second in margins:
            rivals = {a if b == first else b for a, b in exclusive if first in (a, b)}
            options = (
                {k: margin for k, margin in margins.items() if k not in dropped} for dropped in ({first}, rivals)
            )
            return max((_best_compatible(option, exclusive) for option in options), key=lambda kept: sum(kept.values()))
    return margins
