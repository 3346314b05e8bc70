"""From logits to probabilities, diagnoses, referrals and doubts. `training/calibration.py` fits these rules."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import BaseModel

from mrdf.data.predictions import Predictions
from mrdf.data.schema import Schema


class TargetRule(BaseModel):
    """Each array that it takes or gives is [cases, classes]."""

    offsets: list[float]
    """Taken from the logits, before the temperature divides them."""
    temperature: float = 1.0
    class_weights: list[float] | None = None
    """Single-label: the diagnosis is the class whose probability times its weight is greatest."""
    cuts: list[float] | None = None
    """Grades, in place of `class_weights`: the diagnosis is the number of these that the expected grade exceeds."""
    thresholds: list[float] | None = None
    """Multi-label only."""
    exclusive: list[tuple[int, int]] = []
    """Multi-label: pairs of classes that are never given together."""
    allows_no_label: bool = False
    """Multi-label: whether training cases had no label, so that giving none is an answer and not a doubt."""
    costs: list[list[float]] | None = None
    """Of errors, for the review rule: [truth, given]; in multi-label, a row for misses and one for false alarms."""

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        logits = (logits.astype(np.float64) - self.offsets) / self.temperature
        if self.thresholds is None:
            return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
        return np.exp(-np.logaddexp(0, -logits))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        if self.thresholds is None:
            identity = np.eye(len(self.offsets), dtype=bool)
            if self.cuts:
                return identity[np.searchsorted(self.cuts, expected_grade(probabilities))]
            return identity[(probabilities * (self.class_weights or 1)).argmax(1)]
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

    def risk(self, probabilities: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """The expected cost of each class's decision."""
        if self.thresholds is None:
            return decisions * (probabilities @ (self.costs or 1 - np.eye(len(self.offsets))))
        miss, false_alarm = self.costs or np.ones((2, 1))
        return np.where(decisions, (1 - probabilities) * false_alarm, probabilities * miss)

    def _support(self, probabilities: np.ndarray) -> np.ndarray:
        """The probability, rescaled so that the class's threshold stands at one half."""
        thresholds = np.array(self.thresholds)
        above, below = probabilities * (1 - thresholds), (1 - probabilities) * thresholds
        return above / (above + below)


class ReferralRule(BaseModel):
    sensitivity: float
    """What the threshold was fitted to reach."""
    threshold: float
    miss_cost: float
    """Of a missed referral, for the review rule."""


class DecisionRule(BaseModel):
    """A rule for each target. Each array that it takes or gives is [cases, the classes of all targets]."""

    targets: list[TargetRule]
    referral: ReferralRule | None = None
    ungradable: list[int] = []
    """The classes that mean a poor image, where quality was learnt from the sheet."""
    review_budget: float = 0.2
    max_risk: float = 1.0
    """The review rule: answers whose errors are expected to cost more are doubted. Fitted to the budget."""
    min_confidence: float | None = None
    """If set, it is the review rule instead: a decision with less confidence is doubted."""

    def apply(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The probabilities, the decisions, and the confidence in each."""
        results = []
        for rule, target_logits in self._by_target(logits):
            probabilities = rule.probabilities(target_logits)
            decisions = rule.decide(probabilities)
            results.append((probabilities, decisions, rule.confidence(probabilities, decisions)))
        probabilities, decisions, confidence = map(np.hstack, zip(*results, strict=True))
        return probabilities, decisions, confidence

    def predictions(self, schema: Schema, case_ids: Sequence[str], logits: np.ndarray) -> Predictions:
        """All that follows from the logits. Folds and bundles both come through here."""
        probabilities, decisions, confidence = self.apply(logits)
        result = Predictions.of(schema, case_ids, probabilities.round(7), decisions)
        result.gradable = decisions[:, self.ungradable].sum(1) == 0
        result.risk = self.risks(probabilities, decisions).sum(1)
        if self.referral:
            result.refer |= (result.p_refer >= self.referral.threshold) | ~result.gradable
            result.risk += self.referral.miss_cost * result.p_refer * ~result.refer
        least = confidence.min(1)
        doubted = result.risk > self.max_risk if self.min_confidence is None else least < self.min_confidence
        result.needs_review = doubted | (least == 0) | ~result.gradable
        return result

    def risks(self, probabilities: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        pairs = zip(self._by_target(probabilities), self._by_target(decisions), strict=True)
        return np.hstack([rule.risk(chances, given) for (rule, chances), (_, given) in pairs])

    def _by_target(self, values: np.ndarray) -> Iterator[tuple[TargetRule, np.ndarray]]:
        ends = np.cumsum([len(rule.offsets) for rule in self.targets])
        return zip(self.targets, np.split(values, ends[:-1], axis=1), strict=True)


def expected_grade(probabilities: np.ndarray) -> np.ndarray:
    """[cases, grades] -> [cases], counting the grades from 0."""
    return probabilities @ np.arange(probabilities.shape[1])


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
