"""Fitting when to refer and when to ask for a review, on calibrated probabilities of cases unseen in training."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import stats
from scipy.special import expit, logit

from mrdf.data.case import Case
from mrdf.data.schema import Schema, Target
from mrdf.data.screening import healthy_class
from mrdf.inference.decision import DecisionRule, ReferralRule, expected_grade

# The sensitivity must be reached with this probability, in a pilot that sees so many referable cases.
ASSURANCE, PILOT_CASES = 0.95, 50
# What an error costs on top of the 1 that any does. Each grade that it is off beyond the first adds 1 too.
MISSED_DISEASE, MISSED_REFERRAL = 0.5, 2.0
FURTHER_TARGET_WEIGHT = 0.25
# A model that is nearly always right need not spend its whole budget.
NEGLIGIBLE_RISK = 0.02
# Or a model that knows little would spread its guesses over all grades.
MAX_STRETCH = 2


def fit_operating_point(
    rule: DecisionRule, schema: Schema, logits: np.ndarray, cases: Sequence[Case], sensitivity: float
) -> None:
    """Sets the `referral` and `max_risk` of a rule whose targets are fitted."""
    case_ids, diagnosis = [case.id for case in cases], schema.diagnosis
    if diagnosis.referable:
        referable = rule.predictions(schema, case_ids, logits).p_refer[
            diagnosis.needs_referral(diagnosis.truth(cases)[0])
        ]
        # However well the model does, a case that is more likely referable than not is referred.
        threshold = min(referral_threshold(referable, sensitivity), 0.5)
        rule.referral = ReferralRule(sensitivity=sensitivity, threshold=threshold, miss_cost=MISSED_REFERRAL)
    rule.max_risk = np.inf
    result = rule.predictions(schema, case_ids, logits)
    # Cases with no answer are flagged whatever their risk, and so come out of the budget first.
    risks = np.where(result.needs_review, result.risk.max(initial=0), result.risk)[result.gradable]
    rule.max_risk = max(NEGLIGIBLE_RISK, float(np.quantile(risks, 1 - rule.review_budget)) if len(risks) else 0)


def referral_threshold(referable: np.ndarray, sensitivity: float) -> float:
    """`referable` holds p_refer of the cases that should be referred. The fewer they are, the wider the margin."""
    count = len(referable)
    if count < 2:
        return 0.0
    # Whatever the scores' distribution, the new cases above the k-th lowest are a beta-binomial count.
    ranks, needed = np.arange(1, count + 1), np.ceil(sensitivity * PILOT_CASES - 1e-9)
    enough = np.arange(needed, PILOT_CASES + 1)[:, None]
    assured = stats.betabinom.pmf(enough, PILOT_CASES, count + 1 - ranks, ranks).sum(0) >= ASSURANCE
    if assured.any():
        return float(np.sort(referable)[assured][-1])
    # Too few for even the lowest to be safe: a normal tolerance bound on the log-odds reaches below it.
    log_odds = logit(referable.clip(1e-7, 1 - 1e-7))
    factor = stats.nct.ppf(ASSURANCE, count - 1, stats.norm.ppf(sensitivity) * np.sqrt(count)) / np.sqrt(count)
    return float(min(referable.min(), expit(log_odds.mean() - factor * log_odds.std(ddof=1))))


def grade_cuts(probabilities: np.ndarray, truth: np.ndarray) -> list[float]:
    """As `TargetRule.cuts`, for the best quadratic kappa.

    An expected grade shrinks towards the mean. For calibrated probabilities, kappa peaks when it is stretched back to
    the true grades' spread and then rounded. That takes two moments, and is steadier than a search for each cut.
    """
    expected, grades = expected_grade(probabilities), truth.argmax(1)
    shrinkage = np.clip(expected.std() / max(grades.std(), 1e-9), 1 / MAX_STRETCH, 1)
    return (grades.mean() + shrinkage * (np.arange(1, truth.shape[1]) - 0.5 - grades.mean())).tolist()


def weighted_costs(schema: Schema, ungradable: Sequence[int]) -> Iterator[np.ndarray]:
    """Each target's `TargetRule.costs`. Doubt about an image's quality is no reason to review its diagnosis."""
    for target, columns in schema.target_columns():
        further_weight = 0 if holds_any(columns, ungradable) else FURTHER_TARGET_WEIGHT
        yield _error_costs(target) * (1 if target is schema.diagnosis else further_weight)


def holds_any(columns: slice, classes: Sequence[int]) -> bool:
    return any(columns.start <= number < columns.stop for number in classes)


def _error_costs(target: Target) -> np.ndarray:
    healthy = np.array([name == healthy_class(target) for name in target.classes])
    if target.multi_label:
        return np.stack([1 + MISSED_DISEASE * ~healthy, 1 + MISSED_DISEASE * healthy])
    ranks = np.arange(len(healthy))
    distance = np.abs(ranks[:, None] - ranks)
    return (distance if target.kind == "graded" else distance > 0) + MISSED_DISEASE * np.outer(~healthy, healthy)
