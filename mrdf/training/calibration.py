"""Fitting the heads' mix, the calibration, the thresholds and the review rule, on cases unseen in training."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax

from mrdf.core.files import Record
from mrdf.data.case import Case
from mrdf.data.schema import Schema, Target
from mrdf.inference.decision import DecisionRule, TargetRule

# The spreads of Gaussian priors, which keep a fit on few cases near doing nothing.
LOG_SCALE_SPREAD, SHARE_SPREAD, BIAS_SPREAD = 0.5, 0.25, 0.5
SCALES = (1 / 16, 4)
# The least confident fifth of the cases is doubted. A weak model doubts more, and a very good one fewer.
REVIEW_SHARE, CONFIDENCE_LIMITS = 0.2, (0.7, 0.9)
# The chance of taking labels for exclusive that are not; and the share of slips that exclusive labels may have.
FALSE_EXCLUSION_RISK, MAX_SEEN_SHARE = 0.01, 0.02


class Calibrator(Record):
    probe_shares: list[float]
    """For each class, the probes' share of its logit. The classifier has the rest."""
    rule: DecisionRule

    def mix(self, logits: np.ndarray) -> np.ndarray:
        """[cases, heads, classes] -> [cases, classes]."""
        return logits[:, 0] + self.probe_shares * (logits[:, -1] - logits[:, 0])

    @classmethod
    def fit(
        cls,
        logits: np.ndarray,
        cases: Sequence[Case],
        schema: Schema,
        class_weights: np.ndarray,
        tune_thresholds: bool,
    ) -> Self:
        """Without `tune_thresholds` the decisions stay the network's own, as in the paper."""
        calibrator = cls(probe_shares=[], rule=DecisionRule(targets=[]))
        for target, columns in schema.target_columns():
            truth, known = target.truth(cases)
            heads, truth = logits[known][..., columns], truth[known]
            share, rule = _fit_probabilities(heads, truth, target, tune_thresholds)
            calibrator.probe_shares += [share] * len(target.classes)
            calibrator.rule.targets.append(rule)
            if not target.multi_label:
                rule.class_weights = (
                    class_weights[columns] ** (1 if tune_thresholds else 1 / rule.temperature)
                ).tolist()
                continue
            rule.exclusive, rule.allows_no_label = exclusive_pairs(truth), bool((~truth.any(1)).any())
            if tune_thresholds:
                probabilities = rule.probabilities(heads[:, 0] + share * (heads[:, -1] - heads[:, 0]))
                rule.thresholds = [_f1_threshold(*pair) for pair in zip(probabilities.T, truth.T, strict=True)]
        confidence = calibrator.rule.apply(calibrator.mix(logits))[2].min(1)
        calibrator.rule.min_confidence = float(np.clip(np.quantile(confidence, REVIEW_SHARE), *CONFIDENCE_LIMITS))
        return calibrator


def _fit_probabilities(
    heads: np.ndarray, truth: np.ndarray, target: Target, fit_biases: bool
) -> tuple[float, TargetRule]:
    """The probes' share, and a rule with the scale and biases of least log loss.

    The scale is positive and the share lies in 0..1, so the fit cannot turn a chance correlation around.
    """
    classes, frequency = len(target.classes), (truth.sum(0) + 0.5) / (len(truth) + 1)
    # Scaled about the prior, a model that knows nothing gives the classes' frequencies.
    prior = np.log(frequency / (1 - frequency) if target.multi_label else frequency) * fit_biases
    centred, gap = heads[:, 0] - prior, heads[:, -1] - heads[:, 0]
    start = np.array([0, 0.5, *np.zeros(classes)])
    spread = np.array([LOG_SCALE_SPREAD, SHARE_SPREAD, *[BIAS_SPREAD] * classes])

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        scale, share, biases = np.exp(values[0]), values[1], values[2:]
        scaled = scale * (centred + share * gap)
        logits = scaled + prior + biases
        if target.multi_label:
            log_loss, residual = np.logaddexp(0, np.where(truth, -logits, logits)).sum(), expit(logits) - truth
        else:
            log_loss, residual = -log_softmax(logits, 1)[truth].sum(), softmax(logits, 1) - truth
        gradient = np.array([(residual * scaled).sum(), scale * (residual * gap).sum(), *residual.sum(0)])
        distance = (values - start) / spread
        return log_loss + distance @ distance / 2, gradient + distance / spread

    bounds = [tuple(np.log(SCALES)), (0, 1), *[(None, None) if fit_biases else (0, 0)] * classes]
    log_scale, share, *biases = minimize(loss_and_gradient, start, jac=True, bounds=bounds).x
    temperature = float(np.exp(-log_scale))
    offsets = prior - temperature * (prior + biases)
    thresholds = [0.5] * classes if target.multi_label else None
    rule = TargetRule(offsets=offsets.tolist(), temperature=temperature, thresholds=thresholds)
    return float(share) if heads.shape[1] > 1 else 0.0, rule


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
