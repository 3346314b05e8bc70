"""Whether a challenger may replace a champion, from both models' predictions for the same cases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from mrdf.config.data_params import Renames
from mrdf.config.operation_params import GateParams
from mrdf.data.case import Case
from mrdf.data.predictions import Predictions
from mrdf.evaluation.intervals import Difference
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.scoring import Scores, score
from mrdf.registry import guards
from mrdf.registry.alignment import align
from mrdf.registry.verdict import Comparison

# Shares of the resamples in which the challenger is the better. benchmarks/gate.py gives the errors that follow.
BETTER, NOT_WORSE, CLEARLY_WORSE = 0.7, 0.15, 0.025
# A difference in the metric that is too small to matter.
TIE = 0.01


@dataclass
class Terms:
    """What the gate must know besides the predictions."""

    renames: Renames = field(default_factory=dict)
    sensitivity: float = 0
    """What the challenger's screening was fitted to reach."""
    raises_sensitivity: bool = False
    """The other's was fitted to reach less."""
    learns_quality: bool = False
    """The challenger learnt from the sheet which images are ungradable, and the other did not."""


def compare_with_champions(
    compare_to: Callable[[str, bool], Comparison], champion: str, earlier: list[str]
) -> list[Comparison]:
    """With the champion, under guards; and if that passes, with the earlier champion against which it does worst."""
    results = [compare_to(champion, True)]
    if results[0].passed:
        # Steps that each lose a little would otherwise add up.
        comparable = [result for result in (compare_to(number, False) for number in earlier) if result.main]
        results += sorted(comparable, key=lambda result: (not result.refusals, result.passed, result.support))[:1]
    return results


def compare(
    new: Predictions,
    old: Predictions,
    cases: Sequence[Case],
    params: GateParams,
    slowdown: np.ndarray | None,
    terms: Terms | None = None,
) -> Comparison:
    """`cases` are those predicted. `slowdown` is each one's time under `new` over that under `old`.

    With it, `old` is the champion: the guards apply, and `new` must be the better. Without, it need only be no worse.
    """
    terms, is_champion = terms or Terms(), slowdown is not None
    pair = align(new, old, terms.renames)
    result = Comparison(refusals=pair.lost, unchecked=[f"the added class {name}" for name in pair.added_classes])
    if is_champion and old.schema.reports and not new.schema.reports:
        result.refusals.append("it no longer drafts reports")
    if is_champion and old.schema.diagnosis.referable and not new.schema.diagnosis.referable:
        result.refusals.append("it no longer screens")
    if result.refusals:
        return result
    judged = [case for case, known in zip(cases, pair.old.schema.diagnosis.truth(cases)[1], strict=True) if known]
    result.cases, result.patients = len(judged), len({case.patient for case in judged})
    if result.patients < params.min_patients:
        result.deferrals.append(
            f"too little evidence: gate.min_patients is {params.min_patients}. Add data, or raise split.holdout"
        )
        return result
    reports = ReportScorer(meteor=False) if is_champion else None
    new_scores, old_scores = (
        score(predictions, cases, guards.RESAMPLES, reports) for predictions in (pair.new, pair.old)
    )
    result.metric, screens = params.metric, bool(pair.old.schema.diagnosis.referable)
    if screens:
        mends = _mends_sensitivity(new_scores, old_scores, terms)
        # Specificity at a sensitivity that misses the target is no standard to meet.
        result.metric = "refer_auroc" if mends else "refer_specificity"
        pair.gains += [f"comes closer to a sensitivity of {terms.sensitivity:.0%}"] * mends
    if is_champion and pair.gains:
        result.notes.append(f"It {' and '.join(pair.gains)}, so it need only be no worse.")
    _weigh(result, new_scores, old_scores, params, must_be_better=is_champion and not pair.gains)
    if slowdown is not None:
        guards.guard_diagnoses(result, new_scores, old_scores, params)
        if screens:
            guards.guard_sensitivity(result, new_scores, old_scores, terms.sensitivity, params)
        guards.guard_drafts(result, new_scores, old_scores, sum(bool(case.report) for case in cases), params)
        if not terms.learns_quality:
            guards.guard_gradable(result, new.gradable, old.gradable, cases, params)
        guards.guard_speed(result, slowdown, cases, params)
    return result


def _mends_sensitivity(new: Scores, old: Scores, terms: Terms) -> bool:
    """The old one misses the target, and not by chance; and the new one is more sensitive."""
    reached, before = (scores.metrics.get("refer_sensitivity") or 0 for scores in (new, old))
    at_most = old.diagnosis.intervals.get("refer_sensitivity", (None, None))[1] or 1
    return reached >= before if terms.raises_sensitivity else reached > before and at_most < terms.sensitivity


def _weigh(result: Comparison, new: Scores, old: Scores, params: GateParams, must_be_better: bool) -> None:
    gaps, metric = new.diagnosis.gaps(old.diagnosis), result.metric
    main = Difference.of(gaps[metric]) if metric in gaps else None
    if not main or (low := main.interval[0]) is None or (high := main.interval[1]) is None:
        result.deferrals.append(f"{metric} is undefined on these cases")
        return
    result.figures[metric] = main
    result.support = support = _support(gaps, metric)
    is_tie = main.value >= 0 and low >= -TIE and support >= CLEARLY_WORSE
    is_better = low > 0 or is_tie or (support >= BETTER and main.value >= -params.margin and high >= 0)
    is_no_worse = low >= -params.margin or (support >= NOT_WORSE and main.value >= -params.margin)
    if is_better or (is_no_worse and not must_be_better):
        return
    if high < 0:
        result.refusals.append(f"its {metric} is lower")
    elif support < CLEARLY_WORSE:
        result.refusals.append("it is worse, with AUROC and log loss taken into account")
    elif main.value < -params.margin:
        result.deferrals.append(f"its {metric} is lower by more than gate.margin, {params.margin}, perhaps by chance")
    else:
        result.deferrals.append(f"these cases do not show that it is {'better' if must_be_better else 'no worse'}")


def _support(gaps: dict[str, np.ndarray], metric: str) -> float:
    """On a small hold-out a metric of decisions rests on the few cases where two models differ.

    AUROC and log loss draw on every case. Log loss is the least noisy, and AUROC cannot be won by calibration alone.
    Each gap is put in units of its own standard error, and they are summed.
    """
    signs = {metric: 1, "refer_auroc" if metric.startswith("refer") else "auroc": 1, "log_loss": -1}
    draws = [sign * np.nan_to_num(gaps[name][1:], nan=gaps[name][0]) for name, sign in signs.items() if name in gaps]
    total = np.sum([values / max(values.std(), 1e-6) for values in draws], axis=0)
    return round(float((np.sign(total).mean() + 1) / 2), 3)
