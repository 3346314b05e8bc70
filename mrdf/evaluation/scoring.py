"""`score`, the one scorer: folds, baselines, the hold-out and the gate all call it. It describes no single case."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from pydantic import BaseModel, PrivateAttr

from mrdf.data.case import Case
from mrdf.data.predictions import Predictions
from mrdf.evaluation.intervals import Difference, Interval, bootstrap, interval
from mrdf.evaluation.metrics import (
    Metrics,
    Outcomes,
    class_metrics,
    ranked_counts,
    ratio,
    reliability,
    rounded,
    weighted_metrics,
)
from mrdf.evaluation.report_metrics import ReportScorer

Curve = list[tuple[float, float]]
ROC_POINTS = 60


class Estimates(BaseModel):
    metrics: Metrics = {}
    intervals: dict[str, Interval] = {}
    _draws: dict[str, np.ndarray] = PrivateAttr({})
    """Each metric on the cases as they are, and then on every resample. It is not stored."""

    def differences(self, reference: "Estimates") -> dict[str, Difference]:
        """Paired, so both must come from `score` on the same cases."""
        gaps = {name: draws - reference._draws[name] for name, draws in self._draws.items() if name in reference._draws}
        return {name: Difference.of(gap) for name, gap in gaps.items() if np.isfinite(gap[0])}


class TargetScores(Estimates):
    cases: int = 0
    """Those whose answer is known."""
    classes: dict[str, Metrics] = {}
    confusion: list[list[int]] = []
    """Single-label: truth by prediction. Multi-label: each class's TP, FN, FP and TN."""
    roc: dict[str, Curve] = {}
    reliability: Curve = []


class Scores(BaseModel):
    cases: int
    targets: dict[str, TargetScores]
    reports: Estimates = Estimates()

    @property
    def diagnosis(self) -> TargetScores:
        return next(iter(self.targets.values()))

    @property
    def metrics(self) -> Metrics:
        """The first target's and the reports' by their plain names, and other targets' as `<target>/<metric>`."""
        others = list(self.targets.items())[1:]
        named = {f"{target}/{name}": value for target, scores in others for name, value in scores.metrics.items()}
        return self.diagnosis.metrics | self.reports.metrics | named


def score(
    predictions: Predictions, cases: Sequence[Case], resamples: int = 0, reports: ReportScorer | None = None
) -> Scores:
    """`cases` may hold more than those predicted. Intervals need `resamples`, and drafts are scored with `reports`."""
    by_id = {case.id: case for case in cases}
    cases = [by_id[case_id] for case_id in predictions.case_ids]
    resample = partial(bootstrap, patients=[case.patient for case in cases], resamples=resamples)
    scores = Scores(cases=len(cases), targets={})
    for target, columns in predictions.schema.target_columns():
        truth, known = target.truth(cases)
        outcomes = Outcomes(target, truth, predictions.decisions[:, columns], predictions.probabilities[:, columns])[
            known
        ]
        result = scores.targets[target.name] = _describe(outcomes) if known.any() else TargetScores()
        if known.any():
            _estimate(result, resample(partial(_measure, outcomes, known)))
            wrong = (outcomes.truth != outcomes.predicted).any(1)
            flagged = predictions.low_confidence[known]
            result.metrics |= {
                "flagged": rounded(flagged.mean()),
                "errors_flagged": rounded(ratio(flagged @ (1 * wrong), wrong.sum())),
            }
    if reports and predictions.schema.reports:
        drafts = predictions.drafts.tolist()
        metrics, rouge = reports.score([case.report for case in cases], drafts)
        scored = np.isfinite(rouge)
        _estimate(
            scores.reports,
            resample(lambda weights: {"rouge_l": ratio(weights @ np.nan_to_num(rouge), weights @ scored)}),
        )
        scores.reports.metrics = metrics | {"distinct_reports": rounded(len(set(drafts)) / len(drafts))}
    return scores


def _measure(outcomes: Outcomes, known: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    weights = weights[:, known]
    recalls = ratio(weights @ (outcomes.truth & outcomes.predicted), weights @ outcomes.truth)
    by_class = {f"recall of {name}": recall for name, recall in zip(outcomes.target.classes, recalls.T, strict=True)}
    return weighted_metrics(outcomes, weights) | by_class


def _estimate(estimates: Estimates, draws: dict[str, np.ndarray]) -> None:
    estimates._draws = draws
    overall = {name: values for name, values in draws.items() if not name.startswith("recall of ")}
    estimates.metrics = {name: rounded(values[0]) for name, values in overall.items()}
    # Resampling inflates the calibration error, so its interval could lie wholly above the figure itself.
    estimates.intervals = {
        name: interval(values[1:]) for name, values in overall.items() if name != "calibration_error"
    }


def _describe(outcomes: Outcomes) -> TargetScores:
    truth, predicted, classes, once = (
        outcomes.truth,
        outcomes.predicted,
        outcomes.target.classes,
        np.ones((1, len(outcomes))),
    )
    by_class = class_metrics(outcomes, once) | {"cases": truth.sum(0, keepdims=True)}
    if outcomes.target.multi_label:
        confusion = np.array([(t & p).sum(0) for t in (truth, ~truth) for p in (predicted, ~predicted)]).T
    else:
        confusion = truth.T.astype(int) @ predicted
    counts, confidence, hits = (part[0].sum(0) for part in reliability(outcomes, once))
    return TargetScores(
        cases=len(outcomes),
        classes={
            name: {metric: rounded(values[0, k]) for metric, values in by_class.items()}
            for k, name in enumerate(classes)
        },
        confusion=confusion.tolist(),
        roc={name: _roc(truth[:, k], outcomes.probabilities[:, k]) for k, name in enumerate(classes)},
        reliability=[(x / n, y / n) for n, x, y in zip(counts, confidence, hits, strict=True) if n],
    )


def _roc(truth: np.ndarray, probabilities: np.ndarray) -> Curve:
    if truth.all() or not truth.any():
        return []
    true, false = (
        counts[0] / counts[0, -1] for counts in ranked_counts(truth, probabilities, np.ones((1, len(truth))))
    )
    kept = np.unique(np.searchsorted(true + false, np.linspace(0, 2, ROC_POINTS)))
    return list(zip(false[kept].round(4), true[kept].round(4), strict=True))
