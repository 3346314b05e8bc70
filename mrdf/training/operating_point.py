"""Fitting when to refer and when to ask for a review, on calibrated probabilities of cases unseen in training."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import stats
from scipy.special import expit, logit

from mrdf.data.case import Case
from mrdf.data.schema import Schema, Target
from mrdf.data.screening import healthy_class
from mrdf.inference.decision import DecisionRule, ReferralRule

# The sensitivity must be reached with this probability, in a pilot that sees so many referable cases.
ASSURANCE, PILOT_CASES = 0.95, 100
# What an error costs on top of the 1 that any does. Each grade that it is off beyond the first adds 1 too.
MISSED_DISEASE, MISSED_REFERRAL = 0.5, 2.0
FURTHER_TARGET_WEIGHT = 0.25
# A model that is nearly always right need not spend its whole budget.
NEGLIGIBLE_RISK = 0.02


def fit_operating_point(
    rule: DecisionRule, schema: Schema, logits: np.ndarray, cases: Sequence[Case], sensitivity: float
) -> None:
    """Sets the `referral` and `max_risk` of a rule whose targets are fitted."""
    case_ids, diagnosis = [case.id for case in cases], schema.diagnosis
    if diagnosis.referable:
        referable = rule.predictions(schema, case_ids, logits).p_refer[
            diagnosis.needs_referral(diagnosis.truth(cases)[0])
        ]
        threshold = referral_threshold(referable, sensitivity)
        rule.referral = ReferralRule(sensitivity=sensitivity, threshold=threshold, miss_cost=MISSED_REFERRAL)
    rule.max_risk = np.inf
    result = rule.predictions(schema, case_ids, logits)
    # Cases with no answer are flagged whatever their risk, and so come out of the budget first.
    risks = np.where(result.needs_review, result.risk.max(), result.risk)[result.gradable]
    rule.max_risk = max(NEGLIGIBLE_RISK, float(np.quantile(risks, 1 - rule.review_budget)) if len(risks) else 0)


def referral_threshold(referable: np.ndarray, sensitivity: float) -> float:
    """`referable` holds p_refer of the cases that should be referred. The fewer they are, the wider the margin."""
    count = len(referable)
    if count < 2:
        return 0.0
    # Whatever the scores' distribution, the new cases above the k-th lowest are a beta-binomial count.
    ranks, needed = np.arange(1, count + 1), np.ceil(sensitivity * PILOT_CASES - 1e-9)
    assured = stats.betabinom.sf(needed - 1, PILOT_CASES, count + 1 - ranks, ranks) >= ASSURANCE
    if assured.any():
        return float(np.sort(referable)[assured][-1])
    # Too few for even the lowest to be safe: a normal tolerance bound on the log-odds reaches below it.
    log_odds = logit(referable.clip(1e-7, 1 - 1e-7))
    factor = stats.nct.ppf(ASSURANCE, count - 1, stats.norm.ppf(sensitivity) * np.sqrt(count)) / np.sqrt(count)
    return float(min(referable.min(), expit(log_odds.mean() - factor * log_odds.std(ddof=1))))


def grade_agreement(grades: int) -> np.ndarray:
    """As `TargetRule.agreement`."""
    return np.eye(grades)


def weighted_costs(schema: Schema, ungradable: Sequence[int]) -> Iterator[np.ndarray]:
    """Each target's `TargetRule.costs`. Doubt about an image's quality is no reason to review its diagnosis."""
    for target, columns in schema.target_columns():
        is_quality = any(columns.start <= column < columns.stop for column in ungradable)
        yield _error_costs(target) * (1 if target is schema.diagnosis else 0 if is_quality else FURTHER_TARGET_WEIGHT)


def _error_costs(target: Target) -> np.ndarray:
    healthy = np.array([name == healthy_class(target) for name in target.classes])
    if target.multi_label:
        return np.stack([1 + MISSED_DISEASE * ~healthy, 1 + MISSED_DISEASE * healthy])
    ranks = np.arange(len(healthy))
    distance = np.abs(ranks[:, None] - ranks)
    return (distance if target.kind == "graded" else distance > 0) + MISSED_DISEASE * np.outer(~healthy, healthy)
