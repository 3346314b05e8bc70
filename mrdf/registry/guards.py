"""What must not get worse while the gate's metric gets better.

There are many guards, so each refuses only if its whole interval is past its limit.
"""

from collections.abc import Sequence

import numpy as np

from mrdf.config.operation_params import GateParams
from mrdf.data.case import Case
from mrdf.evaluation.draft_metrics import DRAFT_FAULTS
from mrdf.evaluation.intervals import Difference, bootstrap
from mrdf.evaluation.scoring import Scores
from mrdf.registry.verdict import Comparison, describe

RESAMPLES = 1000
MAX_RISE_IN_UNGRADABLE = 0.1
# Sensitivity plus specificity, less 1, which is 0 for one that refers everybody.
MIN_YOUDEN_INDEX = 0.1


def guard_diagnoses(result: Comparison, new: Scores, old: Scores, params: GateParams) -> None:
    for target, scores in old.targets.items():
        gaps, prefix = new.targets[target].differences(scores), "" if scores is old.diagnosis else f"{target}: "
        if prefix or result.metric != params.metric:
            _guard(result, prefix + params.metric, gaps.get(params.metric), -params.margin, scores.cases, params)
        for name, figures in scores.classes.items():
            gap = gaps.get(f"recall of {name}")
            _guard(result, f"{prefix}recall of {name}", gap, -params.recall_drop, figures["cases"] or 0, params)


def guard_sensitivity(result: Comparison, new: Scores, old: Scores, target: float, params: GateParams) -> None:
    """Specificity is easily bought with sensitivity, so this guard does not wait for proof."""
    gap, reached = new.diagnosis.differences(old.diagnosis).get("refer_sensitivity"), new.metrics["refer_sensitivity"]
    (referable,) = old.diagnosis.referral.classes.values() if old.diagnosis.referral else [{"cases": 0}]
    if gap is None or reached is None or (referable["cases"] or 0) < params.min_cases:
        result.deferrals.append(f"too little evidence: sensitivity takes {params.min_cases} referable cases")
        return
    result.figures["refer_sensitivity"] = gap
    if gap.value < 0 and reached < target:
        reasons = result.refusals if gap.significant else result.deferrals
        reasons.append(f"its sensitivity is {reached:.0%}, under the target of {target:.0%}: {describe(gap)}")
    specificity = new.metrics["refer_specificity"]
    if specificity is not None and reached + specificity - 1 < MIN_YOUDEN_INDEX:
        result.refusals.append(f"it refers little better than chance: its specificity is {specificity:.0%}")


def guard_drafts(result: Comparison, new: Scores, old: Scores, reports: int, params: GateParams) -> None:
    if not old.reports.metrics:
        return
    gaps = new.reports.differences(old.reports)
    _guard(result, "ROUGE-L", gaps.get("rouge_l"), -params.report_drop, reports, params)
    if "clinical_f1" in gaps:
        _guard(result, "the drafts' clinical F1", gaps["clinical_f1"], -params.margin, reports, params)
    for name in DRAFT_FAULTS:
        _guard(result, name.replace("_", " "), gaps.get(name), params.report_drop, new.cases, params, rises=True)


def guard_gradable(
    result: Comparison, new: np.ndarray, old: np.ndarray, cases: Sequence[Case], params: GateParams
) -> None:
    """`new` and `old` are true for the cases that each graded."""
    gap = Difference.of(_resampled_mean(1.0 * old - new, cases))
    _guard(result, "the share called ungradable", gap, MAX_RISE_IN_UNGRADABLE, len(cases), params, rises=True)


def guard_speed(result: Comparison, slowdown: np.ndarray, cases: Sequence[Case], params: GateParams) -> None:
    # A geometric mean, since a stall of the machine multiplies one case's time.
    figure = result.figures["slowdown"] = Difference.of(np.exp(_resampled_mean(np.log(slowdown), cases)))
    if (figure.interval[0] or 0) > params.latency_ratio:
        result.deferrals.append(f"it takes {figure.value:.1f} times as long")


def _guard(
    result: Comparison,
    name: str,
    gap: Difference | None,
    limit: float,
    cases: float,
    params: GateParams,
    rises: bool = False,
) -> None:
    if gap is None or cases < params.min_cases:
        result.unchecked.append(f"{name}, with {cases:.0f} cases" if cases < params.min_cases else name)
        return
    result.figures[name] = gap
    low, high = (bound or 0 for bound in gap.interval)
    if low > limit if rises else high < limit:
        result.refusals.append(f"{name} {'rises' if rises else 'falls'}: {describe(gap)}")


def _resampled_mean(values: np.ndarray, cases: Sequence[Case]) -> np.ndarray:
    patients = [case.patient for case in cases]
    return bootstrap(lambda weights: {"": weights @ values / weights.sum(1)}, patients, RESAMPLES)[""]
