"""Classification metrics for many weightings of the cases at once, which is what makes the bootstrap quick."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mrdf.inference.decision import Decision

CALIBRATION_BINS = 10


@dataclass
class Scored:
    """Each array is [cases, classes]."""

    truth: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray
    multi_label: bool

    @classmethod
    def of(cls, logits: np.ndarray, truth: np.ndarray, decision: Decision) -> "Scored":
        probabilities = decision.probabilities(logits)
        return cls(truth, decision.diagnoses(probabilities), probabilities, decision.thresholds is not None)

    def __getitem__(self, cases: np.ndarray) -> "Scored":
        return Scored(self.truth[cases], self.predicted[cases], self.probabilities[cases], self.multi_label)


def _ratio(above: np.ndarray, below: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    return np.where(below > 0, above / np.where(below > 0, below, 1), otherwise)


def _macro(values: np.ndarray) -> np.ndarray:
    return _ratio(np.nansum(values, axis=1), np.isfinite(values).sum(1))


def ranked_counts(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """True and false positives [weightings, cuts] as the cut falls through the distinct scores, from none."""
    order = np.argsort(-scores)
    cuts = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    true, false = ((weights[:, order] * side[order]).cumsum(1)[:, cuts] for side in (truth, ~truth))
    return np.pad(true, ((0, 0), (1, 0))), np.pad(false, ((0, 0), (1, 0)))


def class_metrics(scored: Scored, weights: np.ndarray) -> dict[str, np.ndarray]:
    """`weights` is [weightings, cases]. Each result is [weightings, classes], NaN for a class that no case has."""
    cases, called = weights @ scored.truth, weights @ scored.predicted
    found = weights @ (scored.truth & scored.predicted)
    auroc, average_precision = [], []
    for truth, scores in zip(scored.truth.T, scored.probabilities.T, strict=True):
        true, false = ranked_counts(truth, scores, weights)
        auroc.append(_ratio(np.trapezoid(true, false), true[:, -1] * false[:, -1]))
        precision = _ratio(true, true + false, 0)[:, 1:]
        average_precision.append(_ratio((np.diff(true) * precision).sum(1), true[:, -1]))
    return {
        "f1": np.where(cases > 0, _ratio(2 * found, cases + called), np.nan),
        "precision": np.where(cases > 0, _ratio(found, called, 0), np.nan),
        "recall": _ratio(found, cases),
        "specificity": _ratio(weights @ (~scored.truth & ~scored.predicted), weights @ ~scored.truth),
        "auroc": np.stack(auroc, axis=1),
        "average_precision": np.stack(average_precision, axis=1),
    }


def weighted_metrics(scored: Scored, weights: np.ndarray, grades: Sequence[int] = ()) -> dict[str, np.ndarray]:
    """Each result is [weightings]. `grades` gives each class's rank, where the classes are ordered."""
    right = (scored.truth == scored.predicted).all(1)
    metrics = {"accuracy": weights @ right / weights.sum(1)}
    metrics |= {name: _macro(values) for name, values in class_metrics(scored, weights).items()}
    counts, confident, correct = reliability(scored, weights)
    metrics["calibration_error"] = np.abs(confident - correct).sum((1, 2)) / counts.sum((1, 2))
    if scored.multi_label:
        precision, recall = metrics["precision"], metrics["recall"]
        # The paper's MF1 is the harmonic mean of MP and MR, not the mean of the classes' F1.
        return metrics | {
            "mf1": _ratio(2 * precision * recall, precision + recall, 0),
            "mp": precision,
            "mr": recall,
        }
    cost = np.subtract.outer(grades, grades) ** 2 if len(grades) else 1 - np.eye(scored.truth.shape[1])
    observed = weights @ ((scored.truth @ cost) * scored.predicted).sum(1)
    by_chance = ((weights @ scored.truth @ cost) * (weights @ scored.predicted)).sum(1) / weights.sum(1)
    return metrics | {"kappa": 1 - _ratio(observed, by_chance)}


def reliability(scored: Scored, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cases, summed confidence and hits, each [weightings, classes, bins].

    Single-label has one "class": the diagnosis given. Multi-label has each class's own probability.
    """
    confidence, hit = scored.probabilities, scored.truth
    if not scored.multi_label:
        confidence = confidence.max(1, keepdims=True)
        hit = (scored.truth & scored.predicted).any(1, keepdims=True)
    bins = np.eye(CALIBRATION_BINS)[(confidence * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)]
    counts, confident, correct = (
        np.tensordot(weights, values, 1) for values in (bins, bins * confidence[..., None], bins * hit[..., None])
    )
    return counts, confident, correct


def number(value: float | np.floating) -> float | None:
    """For JSON: a figure that is undefined is null, never 0."""
    return round(float(value), 6) if np.isfinite(value) else None


def classification_metrics(scored: Scored, grades: Sequence[int] = ()) -> dict[str, float | None]:
    metrics = weighted_metrics(scored, np.ones((1, len(scored.truth))), grades)
    return {name: number(values[0]) for name, values in metrics.items()}
