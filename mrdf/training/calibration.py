"""Fitting the heads' mix, the calibration and the decisions, on cases unseen in training."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.optimize import LinearConstraint, minimize
from scipy.special import expit, log_softmax, logit, softmax

from mrdf.config.evaluation_params import EvaluationParams
from mrdf.core.errors import InputError
from mrdf.core.files import Record
from mrdf.data.case import Case
from mrdf.data.predictions import Predictions
from mrdf.data.schema import Schema, Target
from mrdf.data.screening import ungradable_columns
from mrdf.inference.decision import DecisionRule, TargetRule
from mrdf.training.operating_point import fit_operating_point, grade_cuts, holds_any, weighted_costs

# The spreads of Gaussian priors, which keep a fit on few cases near doing nothing.
LOG_SCALE_SPREAD, SHARE_SPREAD, BIAS_SPREAD = 0.5, 0.35, 0.5
# Another camera can shift a class's log-odds by several units.
SITE_BIAS_SPREAD = 2.0
SCALES = (1 / 16, 4)
# The chance of taking labels for exclusive that are not; and the share of slips that exclusive labels may have.
FALSE_EXCLUSION_RISK, MAX_SEEN_SHARE = 0.01, 0.02
MIN_REFERABLE = 10
DEFAULTS = EvaluationParams()


class Calibrator(Record):
    head_shares: list[list[float]]
    """[heads, classes]: each head's share of a class's logit. A class's shares add up to 1."""
    rule: DecisionRule

    def mix(self, logits: np.ndarray) -> np.ndarray:
        """[cases, heads, classes] -> [cases, classes]."""
        return (logits * self.head_shares).sum(1)

    @classmethod
    def fit(
        cls,
        logits: np.ndarray,
        cases: Sequence[Case],
        schema: Schema,
        class_weights: np.ndarray,
        tune_thresholds: bool,
        settings: EvaluationParams = DEFAULTS,
    ) -> Self:
        """`schema` names the referable classes. Without `tune_thresholds` the decisions stay the network's own."""
        shares, ungradable = np.zeros(logits.shape[1:]), ungradable_columns(schema, settings.ungradable)
        whole = DecisionRule(targets=[], ungradable=ungradable, review_budget=settings.review_budget)
        for (target, columns), costs in zip(schema.target_columns(), weighted_costs(schema, ungradable), strict=True):
            truth, known = target.truth(cases)
            heads, truth = logits[known][..., columns], truth[known]
            by_head, rule = _fit_probabilities(heads, truth, target, BIAS_SPREAD if tune_thresholds else None)
            shares[:, columns], rule.costs = by_head[:, None], costs.tolist()
            whole.targets.append(rule)
            probabilities = rule.probabilities(by_head @ heads)
            # "Ungradable" may be listed among the grades, but has no place in their order.
            in_order = target.kind == "graded" and not holds_any(columns, ungradable)
            if target.multi_label:
                rule.exclusive, rule.allows_no_label = exclusive_pairs(truth), bool((~truth.any(1)).any())
                if tune_thresholds:
                    rule.thresholds = [_f1_threshold(*pair) for pair in zip(probabilities.T, truth.T, strict=True)]
            elif tune_thresholds and in_order and known.any():
                rule.cuts = grade_cuts(probabilities, truth)
            else:
                lean = class_weights[columns] ** (1 if tune_thresholds else 1 / rule.temperature)
                rule.class_weights = lean.tolist()
        calibrator = cls(head_shares=[head.tolist() for head in shares], rule=whole)
        fit_operating_point(whole, schema, calibrator.mix(logits), cases, settings.sensitivity)
        return calibrator


def refit(rule: DecisionRule, predictions: Predictions, cases: Sequence[Case]) -> DecisionRule:
    """A bundle's `rule` for a new site: the calibration and the operating point, fitted to its `predictions` there.

    `cases` may hold more than those predicted. Those that were not read or not graded are left out.
    """
    predictions = predictions[predictions.gradable & predictions.probabilities.any(1)]
    if not len(predictions):
        raise InputError("None of the cases to refit on could be graded.")
    by_id, schema, new = {case.id: case for case in cases}, predictions.schema, rule.model_copy(deep=True)
    cases, logits = [by_id[case_id] for case_id in predictions.case_ids], logits_of(rule, predictions)
    diagnosis = schema.diagnosis
    if diagnosis.referable and (count := diagnosis.needs_referral(diagnosis.truth(cases)[0]).sum()) < MIN_REFERABLE:
        raise InputError(
            f"A referral threshold needs {MIN_REFERABLE} referable cases to refit on, and there are {count}."
        )
    for (target, columns), fitted in zip(schema.target_columns(), new.targets, strict=True):
        truth, known = target.truth(cases)
        if known.any():
            calibrated = (logits[known][:, None, columns] - fitted.offsets) / fitted.temperature
            _, correction = _fit_probabilities(calibrated, truth[known], target, SITE_BIAS_SPREAD)
            fitted.offsets = (fitted.offsets + fitted.temperature * np.array(correction.offsets)).tolist()
            fitted.temperature *= correction.temperature
            if fitted.cuts:
                fitted.cuts = grade_cuts(fitted.probabilities(logits[known][:, columns]), truth[known])
    new.min_confidence = None
    fit_operating_point(new, schema, logits, cases, (rule.referral or DEFAULTS).sensitivity)
    return new


def logits_of(rule: DecisionRule, predictions: Predictions) -> np.ndarray:
    """Logits to which `rule` gives these probabilities, so that another rule can be tried without the images."""
    parts = []
    for (target, columns), fitted in zip(predictions.schema.target_columns(), rule.targets, strict=True):
        probabilities = predictions.probabilities[:, columns].clip(5e-8, 1 - 5e-8)
        parts.append((logit if target.multi_label else np.log)(probabilities) * fitted.temperature + fitted.offsets)
    return np.hstack(parts)


def _fit_probabilities(
    heads: np.ndarray, truth: np.ndarray, target: Target, bias_spread: float | None
) -> tuple[np.ndarray, TargetRule]:
    """The heads' shares, and a rule with the scale and biases of least log loss. No `bias_spread`, no biases.

    The scale is positive and no share is negative, so the fit cannot turn a chance correlation around.
    """
    (_, num_heads, classes), frequency = heads.shape, (truth.sum(0) + 0.5) / (len(truth) + 1)
    fit_biases = bias_spread is not None
    # Scaled about the prior, a model that knows nothing gives the classes' frequencies.
    prior = np.log(frequency / (1 - frequency) if target.multi_label else frequency) * fit_biases
    centred, sizes = heads - prior, [1, num_heads, classes]
    start = np.repeat([0, 1 / num_heads, 0], sizes)
    spread = np.repeat([LOG_SCALE_SPREAD, SHARE_SPREAD, bias_spread or 1], sizes)

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        scale, shares, biases = np.exp(values[0]), values[1:-classes], values[-classes:]
        logits = scale * shares @ centred + prior + biases
        if target.multi_label:
            log_loss, residual = np.logaddexp(0, np.where(truth, -logits, logits)).sum(), expit(logits) - truth
        else:
            log_loss, residual = -log_softmax(logits, 1)[truth].sum(), softmax(logits, 1) - truth
        by_share = scale * np.einsum("nc,nhc->h", residual, centred)
        gradient = np.array([shares @ by_share, *by_share, *residual.sum(0)])
        distance, count = (values - start) / spread, len(truth) + 1
        return (log_loss + distance @ distance / 2) / count, (gradient + distance / spread) / count

    bounds = [tuple(np.log(SCALES)), *[(0, 1)] * num_heads, *[(None, None) if fit_biases else (0, 0)] * classes]
    simplex = LinearConstraint(np.repeat([0, 1, 0], sizes), 1, 1)
    values = minimize(
        loss_and_gradient, start, jac=True, method="SLSQP", bounds=bounds, constraints=simplex, tol=1e-9
    ).x
    temperature = float(np.exp(-values[0]))
    offsets = prior - temperature * (prior + values[-classes:])
    thresholds = [0.5] * classes if target.multi_label else None
    return values[1:-classes], TargetRule(offsets=offsets.tolist(), temperature=temperature, thresholds=thresholds)


def _f1_threshold(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """For calibrated probabilities F1 peaks at half the best F1, which is steadier than the best cut itself."""
    if not truth.any():
        return 0.5
    true_positives = truth[np.argsort(-probabilities)].cumsum()
    return float((true_positives / (np.arange(1, len(truth) + 1) + truth.sum())).max())


def exclusive_pairs(truth: np.ndarray) -> list[tuple[int, int]]:
    """Pairs that do not occur together. A label that stands alone, such as normal, excludes even the rare ones."""
    together, counts = truth.T.astype(int) @ truth, truth.sum(0)
    expected = np.outer(counts, counts) / max(len(truth), 1)
    tests = len(counts) * (len(counts) + 1) / 2
    for matrix in (together, expected):
        np.fill_diagonal(matrix, 0)

    def apart(seen: np.ndarray, by_chance: np.ndarray) -> np.ndarray:
        # Labels that are independent never meet with probability exp(-by_chance), in each of so many tests.
        return (np.exp(-by_chance) * tests <= FALSE_EXCLUSION_RISK) & (seen <= MAX_SEEN_SHARE * by_chance)

    alone = apart(together.sum(1), expected.sum(1))
    excluded = apart(together, expected) | ((alone | alone[:, None]) & (together == 0))
    return [(int(first), int(second)) for first, second in np.argwhere(np.triu(excluded, 1))]
