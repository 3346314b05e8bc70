"""`score`, the one scorer: folds, baselines, the hold-out, the gate and other sites all call it.

It describes no single case.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel, PrivateAttr

from mrdf.data.case import Case
from mrdf.data.predictions import Predictions
from mrdf.data.schema import Target
from mrdf.evaluation.draft_metrics import DraftMeasures
from mrdf.evaluation.intervals import Difference, Interval, bootstrap, calibration_slope, interval, proportion, wilson
from mrdf.evaluation.metrics import Metrics, Outcomes, class_metrics, ratio, rounded, weighted_metrics

if TYPE_CHECKING:
    from mrdf.evaluation.report_metrics import ReportScorer

REFERABLE = "referable"
MIN_RESAMPLED_PATIENTS = 5
REFERRAL_METRICS = {"refer_auroc": "auroc", "refer_sensitivity": "recall", "refer_specificity": "specificity"}


class Estimates(BaseModel):
    metrics: Metrics = {}
    intervals: dict[str, Interval] = {}
    _draws: dict[str, np.ndarray] = PrivateAttr({})
    """Each metric on the cases as they are, and then on every resample. It is not stored."""

    def gaps(self, reference: Estimates) -> dict[str, np.ndarray]:
        """Each metric's draws less the reference's, where it is defined. Both must be scores of the same cases."""
        gaps = {name: draws - reference._draws[name] for name, draws in self._draws.items() if name in reference._draws}
        return {name: gap for name, gap in gaps.items() if np.isfinite(gap[0])}

    def differences(self, reference: Estimates) -> dict[str, Difference]:
        return {name: Difference.of(gap) for name, gap in self.gaps(reference).items()}

    def add_draws(self, draws: dict[str, np.ndarray]) -> None:
        self._draws = self._draws | draws
        for name, values in draws.items():
            self.metrics[name], self.intervals[name] = rounded(values[0]), interval(values[1:])


class TargetScores(Estimates):
    cases: int = 0
    """Those whose answer is known."""
    classes: dict[str, Metrics] = {}
    class_intervals: dict[str, dict[str, Interval]] = {}
    confusion: list[list[int]] = []
    """Single-label: truth by prediction. Multi-label: each class's TP, FN, FP and TN."""
    referral: TargetScores | None = None
    """Screening, as a target of the one class REFERABLE."""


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


def cases_of(predictions: Predictions, cases: Sequence[Case]) -> list[Case]:
    """In the order of the predictions."""
    by_id = {case.id: case for case in cases}
    return [by_id[case_id] for case_id in predictions.case_ids]


def target_outcomes(predictions: Predictions, cases: Sequence[Case]) -> Iterator[tuple[Outcomes, np.ndarray]]:
    """Each target's outcomes for `cases_of` the predictions, and which of them have a known answer."""
    for target, columns in predictions.schema.target_columns():
        truth, known = target.truth(cases)
        yield Outcomes(target, truth, predictions.decisions[:, columns], predictions.probabilities[:, columns]), known


def referral_outcomes(predictions: Predictions, diagnosis: Outcomes) -> Outcomes | None:
    if not diagnosis.target.referable:
        return None
    columns = diagnosis.target.needs_referral(diagnosis.truth), predictions.refer, predictions.p_refer
    return Outcomes(Target(name="referral", kind="multi-label", classes=[REFERABLE]), *(c[:, None] for c in columns))


def score(
    predictions: Predictions, cases: Sequence[Case], resamples: int = 0, reports: ReportScorer | None = None
) -> Scores:
    """`cases` may hold more than those predicted. Intervals need `resamples`, and BLEU and its like need `reports`.

    An ungradable case is scored by the answer that was withheld, so that no model gains by refusing.
    """
    cases, gradable, flagged = cases_of(predictions, cases), predictions.gradable, predictions.needs_review
    patients = np.unique([case.patient for case in cases], return_inverse=True)[1]
    resample, scores = partial(bootstrap, patients=patients, resamples=resamples), Scores(cases=len(cases), targets={})
    for outcomes, known in target_outcomes(predictions, cases):
        result = scores.targets[outcomes.target.name] = _score_target(outcomes, known, patients, resamples)
        if not known.any():
            continue
        shares = {"flagged": (flagged, known), "errors_flagged": (flagged, known & ~outcomes.right)}
        if result is scores.diagnosis:
            result.add_draws(resample(partial(_mean, "gradable", np.where(known, gradable, np.nan))))
            shares |= {"gradable": (gradable, known), "accuracy_if_graded": (outcomes.right, known & gradable)}
        for name, (hits, among) in shares.items():
            result.metrics[name], result.intervals[name] = proportion(hits, among, patients)
        if screened := referral_outcomes(predictions, outcomes):
            referral = result.referral = _score_target(screened, known, patients, resamples)
            result.add_draws({name: referral._draws[metric] for name, metric in REFERRAL_METRICS.items()})
            result.intervals |= {name: referral.class_intervals[REFERABLE][m] for name, m in REFERRAL_METRICS.items()}
    if predictions.schema.reports and cases:
        if reports:
            drafts = predictions.drafts.tolist()
            metrics, rouge = reports.score([case.report for case in cases], drafts)
            scores.reports.metrics = metrics | {"distinct_reports": rounded(len(set(drafts)) / len(drafts))}
            scores.reports.add_draws(resample(partial(_mean, "rouge_l", rouge)))
        scores.reports.add_draws(resample(DraftMeasures(predictions, cases)))
        scores.reports.intervals = _widen_perfect(scores.reports.intervals, int(patients.max()) + 1)
    return scores


def _mean(name: str, by_case: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """A case with NaN is left out."""
    return {name: ratio(weights @ np.nan_to_num(by_case), weights @ np.isfinite(by_case))}


def _score_target(outcomes: Outcomes, rows: np.ndarray, patients: np.ndarray, resamples: int) -> TargetScores:
    """Of `rows` alone. All patients are resampled, so that the draws pair with another model's."""
    if not rows.any():
        return TargetScores()
    outcomes, classes = outcomes[rows], outcomes.target.classes

    def measure(weights: np.ndarray) -> dict[str, np.ndarray]:
        by_class = class_metrics(outcomes, weights := weights[:, rows])
        return weighted_metrics(outcomes, weights, by_class) | {f"{name} of": each for name, each in by_class.items()}

    draws, patients = bootstrap(measure, patients, resamples), patients[rows]
    by_class = {name.removesuffix(" of"): draws.pop(name) for name in list(draws) if name.endswith(" of")}
    result = TargetScores(cases=len(outcomes), confusion=_confusion(outcomes).tolist())
    result.add_draws(draws)
    result._draws |= {f"recall of {name}": by_class["recall"][:, k] for k, name in enumerate(classes)}
    # Resampling inflates the calibration error, so its interval could lie wholly above the figure itself.
    del result.intervals["calibration_error"]
    result.intervals = _widen_perfect(result.intervals, _patients_behind(outcomes.truth, patients))
    result.intervals["accuracy"] = proportion(outcomes.right, np.ones(len(outcomes), bool), patients)[1]
    slope = calibration_slope(outcomes.truth, outcomes.probabilities, patients)
    result.metrics["calibration_slope"], result.intervals["calibration_slope"] = slope
    for k, name in enumerate(classes):
        truth, called, probabilities = outcomes.truth[:, k], outcomes.predicted[:, k], outcomes.probabilities[:, k]
        exact = {
            "recall": proportion(called, truth, patients),
            "specificity": proportion(~called, ~truth, patients),
            "ppv": proportion(truth, called, patients),
            "npv": proportion(~truth, ~called, patients),
            "prevalence": proportion(truth, np.ones_like(truth), patients),
            "calibration_slope": calibration_slope(truth[:, None], probabilities[:, None], patients),
        }
        fewest = min(len(np.unique(patients[side])) for side in (truth, ~truth))
        resampled = {metric: _class_interval(values[:, k], fewest) for metric, values in by_class.items()}
        result.class_intervals[name] = _widen_perfect(resampled, _patients_behind(truth[:, None], patients))
        result.class_intervals[name] |= {metric: bounds for metric, (_, bounds) in exact.items()}
        result.classes[name] = {metric: rounded(values[0, k]) for metric, values in by_class.items()}
        result.classes[name] |= {metric: value for metric, (value, _) in exact.items()}
        result.classes[name] |= {"cases": float(truth.sum()), "expected": rounded(probabilities.mean())}
    return result


def _class_interval(draws: np.ndarray, patients: int) -> Interval:
    """Resampling a handful of patients hides most of the doubt, so Wilson's interval on so many is the least given."""
    low, high = interval(draws[1:])
    if low is None or high is None or not 0 < patients < MIN_RESAMPLED_PATIENTS:
        return low, high
    least = wilson(draws[0], patients)
    return min(low, least[0] or 0), max(high, least[1] or 0)


def _patients_behind(truth: np.ndarray, patients: np.ndarray) -> float:
    """How many patients a mean over the classes is worth. A rare class counts for as much as a common one."""
    sides = [truth[:, 0], ~truth[:, 0]] if truth.shape[1] == 1 else truth.T
    counts = np.array([len(np.unique(patients[side])) for side in sides if side.any()] or [1])
    return len(counts) ** 2 / (1 / counts).sum()


def _widen_perfect(intervals: dict[str, Interval], patients: float) -> dict[str, Interval]:
    """Every resample of a perfect score is perfect, so it gets Wilson's interval instead."""
    miss = wilson(0, patients)[1] or 0
    widened: dict[Interval, Interval] = {(1, 1): (round(1 - miss, 6), 1.0), (0, 0): (0.0, miss)}
    result = {name: widened.get(bounds, bounds) for name, bounds in intervals.items()}
    if "kappa" in intervals:
        # It runs from -1, and is exactly 0 for a constant answer.
        result["kappa"] = (round(1 - 2 * miss, 6), 1.0) if intervals["kappa"] == (1, 1) else intervals["kappa"]
    return result


def _confusion(outcomes: Outcomes) -> np.ndarray:
    truth, predicted = outcomes.truth, outcomes.predicted
    if outcomes.target.multi_label:
        return np.array([(t & p).sum(0) for t in (truth, ~truth) for p in (predicted, ~predicted)]).T
    return truth.T.astype(int) @ predicted
