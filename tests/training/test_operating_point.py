"""Screening, grades and the review rule, on simulated eyes whose true probabilities are known."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from mrdf.config.evaluation_params import EvaluationParams
from mrdf.core.errors import InputError
from mrdf.data.schema import Schema, Target
from mrdf.data.screening import with_referable
from mrdf.evaluation.scoring import score
from mrdf.training.calibration import Calibrator, logits_of, refit
from mrdf.training.operating_point import referral_threshold
from tests.helpers import cases_with

GRADES = [f"class {k}" for k in range(5)]
GRADED = Schema(views={"cfp": 1}, targets=[Target(name="label", kind="graded", classes=GRADES)])
SCREENING = with_referable(GRADED, GRADES[2:])
PREVALENCE = np.array([0.45, 0.1, 0.25, 0.12, 0.08])


def eyes(count, seed, noise=0.7, shift=0.0):
    """Logits, and cases. The model sees each grade through noise; another camera adds `shift`."""
    rng = np.random.default_rng(seed)
    grades = rng.choice(5, count, p=PREVALENCE)
    seen = grades + rng.normal(shift, noise, count)
    logits = np.log(PREVALENCE) - (seen[:, None] - np.arange(5)) ** 2 / (2 * noise**2)
    return logits, cases_with(np.eye(5, dtype=bool)[grades])


def fitted(logits, cases, schema=SCREENING, **settings):
    return Calibrator.fit(
        logits[:, None], cases, schema, np.ones(schema.num_classes), True, EvaluationParams(**settings)
    ).rule


def predicted(rule, logits, cases, schema=SCREENING):
    return rule.predictions(schema, [case.id for case in cases], logits)


def metrics(rule, logits, cases):
    return score(predicted(rule, logits, cases), cases).metrics


@pytest.mark.parametrize("count", [12, 60, 400])
@pytest.mark.parametrize("target", [0.8, 0.9, 0.95])
def test_unseen_eyes_reach_the_sensitivity_nine_times_in_ten(count, target):
    rng = np.random.default_rng(0)
    thresholds = [referral_threshold(expit(rng.normal(size=count)), target) for _ in range(60)]
    sensitivities = stats.norm.sf(np.log(thresholds) - np.log1p(-np.array(thresholds)))
    assert stats.binom.sf(np.ceil(100 * target) - 1, 100, sensitivities).mean() >= 0.9
    if count == 400:
        assert sensitivities.mean() < target + 0.8 * (1 - target)


def test_a_referable_diagnosis_is_always_referred_and_so_is_a_likely_one():
    for noise in (0.15, 1.0):
        rule = fitted(*eyes(600, 0, noise), sensitivity=0.6)
        result = predicted(rule, *eyes(3000, 1, 1.0))
        assert result.refer[result.decisions[:, 2:].any(1) | (result.p_refer >= 0.5)].all() and not result.refer.all()
        assert result.p_refer == pytest.approx(result.probabilities[:, 2:].sum(1), abs=1e-6)


def test_cuts_on_the_expected_grade_beat_the_most_probable_one():
    rule, unseen = fitted(*eyes(400, 0, 1.3)), eyes(6000, 1, 1.3)
    by_order = metrics(rule, *unseen)["kappa"]
    rule.targets[0].cuts = None
    assert by_order > metrics(rule, *unseen)["kappa"] + 0.02


def test_a_certain_grade_is_given_as_it_is():
    rule = fitted(*eyes(400, 0, 0.5)).targets[0]
    assert np.array_equal(rule.decide(np.eye(5)), np.eye(5))


@pytest.mark.parametrize("budget", [0.1, 0.2])
def test_the_review_flag_keeps_its_budget_and_catches_twice_the_errors_of_chance(budget):
    result = metrics(fitted(*eyes(1500, 0, 0.45), review_budget=budget), *eyes(6000, 1, 0.45))
    assert result["flagged"] == pytest.approx(budget, abs=0.03) and result["errors_flagged"] > 2 * result["flagged"]


def test_of_two_equally_doubtful_answers_the_one_that_may_miss_disease_is_reviewed_first():
    schema = Schema(views={"cfp": 1}, targets=[Target(name="label", classes=GRADES[:2])])
    schema.diagnosis.classes[0] = "normal"
    rule = fitted(np.zeros((0, 2)), [], schema)
    said_normal, said_ill = rule.predictions(schema, ["a", "b"], np.array([[1.0, 0], [0, 1]])).risk
    assert said_normal > said_ill


def test_a_class_that_means_ungradable_is_no_grade_and_is_referred():
    schema = with_referable(GRADED, GRADES[2:4])
    logits, cases = eyes(400, 0)
    rule = fitted(logits, cases, schema, ungradable={"label": [GRADES[4]]})
    result = predicted(rule, np.log([[0.45, 1e-4, 1e-4, 1e-4, 0.9], [0.99, 1e-4, 1e-4, 1e-4, 1e-4]]), cases[:2], schema)
    assert result.gradable.tolist() == [False, True] and result.refer[0] and result.needs_review[0]


def test_a_refit_restores_sensitivity_calibration_and_budget_at_another_site():
    rule, (logits, cases), unseen = fitted(*eyes(600, 0)), eyes(300, 1, shift=-1.2), eyes(4000, 2, shift=-1.2)
    before, after = metrics(rule, *unseen), metrics(refit(rule, predicted(rule, logits, cases), cases), *unseen)
    assert before["refer_sensitivity"] < 0.75 and after["refer_sensitivity"] >= 0.9
    assert after["log_loss"] < 0.7 * before["log_loss"] and after["kappa"] > before["kappa"] + 0.1
    assert after["flagged"] == pytest.approx(0.2, abs=0.06)


def test_a_refit_needs_enough_referable_cases():
    rule, (logits, cases) = fitted(*eyes(600, 0)), eyes(12, 1)
    with pytest.raises(InputError, match="needs 10 referable cases"):
        refit(rule, predicted(rule, logits, cases), cases)


def test_logits_are_recovered_from_predictions():
    rule, (logits, cases) = fitted(*eyes(600, 0)), eyes(50, 1)
    first = predicted(rule, logits, cases)
    assert predicted(rule, logits_of(rule, first), cases).probabilities == pytest.approx(first.probabilities, abs=1e-6)
