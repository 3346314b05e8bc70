"""Classification metrics for many weightings of the cases at once, which is what makes the bootstrap quick."""

from dataclasses import dataclass

import numpy as np

from mrdf.data.schema import Target

CALIBRATION_BINS = 10
MIN_LIKELIHOOD = 0.01


Metrics = dict[str, float | None]


@dataclass
class Outcomes:
    """One target's answers beside the truth. Each array is [cases, classes]."""

    target: Target
    truth: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, cases: np.ndarray) -> Outcomes:
        return Outcomes(self.target, self.truth[cases], self.predicted[cases], self.probabilities[cases])

    @property
    def right(self) -> np.ndarray:
        """[cases]."""
        return (self.truth == self.predicted).all(1)


def ratio(above: np.ndarray, below: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    return np.where(below > 0, above / np.where(below > 0, below, 1), otherwise)


def _macro(values: np.ndarray) -> np.ndarray:
    return ratio(np.nansum(values, axis=1), np.isfinite(values).sum(1))


def ranked_counts(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """True and false positives [weightings, cuts] as the cut falls through the distinct scores, from none."""
    order = np.argsort(-scores)
    cuts = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    true, false = ((weights[:, order] * side[order]).cumsum(1)[:, cuts] for side in (truth, ~truth))
    return np.pad(true, ((0, 0), (1, 0))), np.pad(false, ((0, 0), (1, 0)))


def class_metrics(outcomes: Outcomes, weights: np.ndarray) -> dict[str, np.ndarray]:
    """`weights` is [weightings, cases]. Each result is [weightings, classes], NaN for a class that no case has."""
    cases, called = weights @ outcomes.truth, weights @ outcomes.predicted
    true_positives = weights @ (outcomes.truth & outcomes.predicted)
    auroc, average_precision = [], []
    for truth, scores in zip(outcomes.truth.T, outcomes.probabilities.T, strict=True):
        true, false = ranked_counts(truth, scores, weights)
        auroc.append(ratio(np.trapezoid(true, false), true[:, -1] * false[:, -1]))
        precision = ratio(true, true + false, 0)[:, 1:]
        average_precision.append(ratio((np.diff(true) * precision).sum(1), true[:, -1]))
    return {
        "f1": np.where(cases > 0, ratio(2 * true_positives, cases + called), np.nan),
        "precision": np.where(cases > 0, ratio(true_positives, called, 0), np.nan),
        "recall": ratio(true_positives, cases),
        "specificity": ratio(weights @ (~outcomes.truth & ~outcomes.predicted), weights @ ~outcomes.truth),
        "auroc": np.stack(auroc, axis=1),
        "average_precision": np.stack(average_precision, axis=1),
    }


def weighted_metrics(
    outcomes: Outcomes, weights: np.ndarray, by_class: dict[str, np.ndarray] | None = None
) -> dict[str, np.ndarray]:
    """Each result is [weightings]. `by_class` is `class_metrics`, for a caller that has it already."""
    metrics = {"accuracy": ratio(weights @ outcomes.right, weights.sum(1))}
    metrics |= {name: _macro(values) for name, values in (by_class or class_metrics(outcomes, weights)).items()}
    metrics["kappa"] = _kappa(outcomes, weights)
    metrics["log_loss"] = ratio(weights @ _log_loss(outcomes), weights.sum(1))
    counts, confident, correct = reliability(outcomes, weights)
    metrics["calibration_error"] = ratio(np.abs(confident - correct).sum((1, 2)), counts.sum((1, 2)))
    if outcomes.target.multi_label:
        precision, recall = metrics["precision"], metrics["recall"]
        # The paper's MF1 is the harmonic mean of MP and MR, not the mean of the classes' F1.
        metrics |= {"mf1": ratio(2 * precision * recall, precision + recall, 0), "mp": precision, "mr": recall}
    return metrics


def _log_loss(outcomes: Outcomes) -> np.ndarray:
    """[cases]. It is capped, so that one wrong label cannot decide a comparison."""
    truth, probabilities = outcomes.truth, outcomes.probabilities
    if outcomes.target.multi_label:
        return -np.log(np.where(truth, probabilities, 1 - probabilities).clip(MIN_LIKELIHOOD)).mean(1)
    return -np.log((truth * probabilities).sum(1).clip(MIN_LIKELIHOOD))


def _kappa(outcomes: Outcomes, weights: np.ndarray) -> np.ndarray:
    """Quadratic for grades. In multi-label it is over every label of every case, as the ODIR challenge has it."""
    truth, predicted, total = outcomes.truth, outcomes.predicted, weights.sum(1)
    if outcomes.target.multi_label:
        present, called = weights @ truth.mean(1), weights @ predicted.mean(1)
        by_chance = present + called - ratio(2 * present * called, total)
        return 1 - ratio(weights @ (truth != predicted).mean(1), by_chance)
    ranks = np.arange(truth.shape[1])
    cost = np.subtract.outer(ranks, ranks) ** 2 if outcomes.target.kind == "graded" else 1 - np.eye(len(ranks))
    # A case that failed has no answer, which costs as much as the worst one.
    cost, predicted = np.column_stack([cost, cost.max(1)]), np.column_stack([predicted, ~predicted.any(1)])
    by_chance = ratio(((weights @ truth @ cost) * (weights @ predicted)).sum(1), total)
    return 1 - ratio(weights @ ((truth @ cost) * predicted).sum(1), by_chance)


def reliability(outcomes: Outcomes, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cases, summed confidence and hits, each [weightings, classes, bins].

    Single-label has one "class": the diagnosis given. Multi-label has each class's own probability.
    """
    confidence, hit = outcomes.probabilities, outcomes.truth
    if not outcomes.target.multi_label:
        confidence = (confidence * outcomes.predicted).sum(1, keepdims=True)
        hit = (outcomes.truth & outcomes.predicted).any(1, keepdims=True)
    bins = np.eye(CALIBRATION_BINS)[(confidence * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)]
    counts, confident, correct = (
        np.tensordot(weights, values, 1) for values in (bins, bins * confidence[..., None], bins * hit[..., None])
    )
    return counts, confident, correct


def rounded(value: float | np.floating | np.ndarray) -> float | None:
    """For JSON: a figure that is undefined is null, never 0."""
    return round(float(value), 6) if np.isfinite(value) else None


def classification_metrics(outcomes: Outcomes) -> Metrics:
    metrics = weighted_metrics(outcomes, np.ones((1, len(outcomes.truth))))
    return {name: rounded(values[0]) for name, values in metrics.items()}
