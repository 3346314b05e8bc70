import numpy as np
import pytest
from scipy.special import expit

from mrdf.evaluation.metrics import Outcomes, classification_metrics
from mrdf.training.calibration import Calibrator, exclusive_pairs
from tests.helpers import cases_with, schema_of


def fit(logits, truth, multi_label, class_weights=None, tune=True):
    """Returns the calibrator, then the probabilities, decisions and confidence of the same cases."""
    heads = logits[:, None] if logits.ndim == 2 else logits
    schema, weights = schema_of(None, truth.shape[1], multi_label), class_weights or np.ones(truth.shape[1])
    calibrator = Calibrator.fit(heads, cases_with(truth), schema, np.array(weights), tune)
    return calibrator, *calibrator.rule.apply(calibrator.mix(heads))


def rare_disease(cases=6000):
    """About 10% are ill. The logits are the true log-odds."""
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-3, 1.6, cases)
    return np.column_stack([0 * log_odds, log_odds]), np.eye(2, dtype=bool)[1 * (rng.random(cases) < expit(log_odds))]


def test_probabilities_mean_what_they_say_and_the_lean_to_rare_classes_is_in_the_decision():
    logits, truth = rare_disease()
    _, probabilities, decisions, _ = fit(2 * logits + [0, 1.5], truth, False, class_weights=[1, 3])
    near_half = np.abs(probabilities[:, 1] - 0.5) < 0.1
    assert truth[near_half, 1].mean() == pytest.approx(0.5, abs=0.08)
    assert probabilities[:, 1].mean() == pytest.approx(truth[:, 1].mean(), abs=0.005)
    assert np.array_equal(decisions[:, 1], probabilities[:, 1] > 0.25)


def test_without_tuning_the_decisions_stay_the_networks():
    logits, truth = rare_disease()
    calibrator, _, decisions, _ = fit(3 * logits, truth, False, class_weights=[1, 3], tune=False)
    assert calibrator.rule.targets[0].temperature == pytest.approx(3, rel=0.1)
    assert np.array_equal(decisions.argmax(1), (3 * logits + np.log([1, 3])).argmax(1))


def test_thresholds_follow_rarity():
    rng = np.random.default_rng(0)
    logits = rng.normal([0, -3], 1.2, (4000, 2))
    truth, target = rng.random(logits.shape) < expit(logits), schema_of(None, 2, True).diagnosis
    tuned, plain = (fit(logits, truth, True, tune=tune) for tune in (True, False))
    assert plain[0].rule.targets[0].thresholds == [0.5, 0.5]
    tuned_f1, plain_f1 = (
        classification_metrics(Outcomes(target, truth, result[2], result[1]))["f1"] for result in (tuned, plain)
    )
    assert tuned_f1 > plain_f1 + 0.05


@pytest.mark.parametrize("informed", [0, 1, 2])
def test_the_head_that_knows_more_gets_the_say(informed):
    logits, truth = rare_disease(2000)
    heads = np.stack(
        [logits if head == informed else np.random.default_rng(head + 1).permutation(logits) for head in range(3)], 1
    )
    assert fit(heads, truth, False)[0].head_shares[informed] == pytest.approx([1, 1], abs=0.15)


def clinic(cases=1500):
    """Normal, two common diseases that may come together, and a rare one."""
    rng = np.random.default_rng(0)
    diseases = rng.random((cases, 3)) < [0.35, 0.2, 0.004]
    truth = np.column_stack([~diseases.any(1), diseases])
    return truth + rng.normal(size=truth.shape) - 1, truth


def test_normal_is_never_given_together_with_a_disease():
    logits, truth = clinic()
    calibrator, probabilities, decisions, _ = fit(logits, truth, True)
    rule = calibrator.rule.targets[0]
    assert rule.exclusive == [(0, 1), (0, 2), (0, 3)]
    over = probabilities > rule.thresholds
    assert (over[:, 0] & over[:, 1:].any(1)).sum() > 100 and not (decisions[:, 0] & decisions[:, 1:].any(1)).any()
    assert np.array_equal(decisions.any(1), over.any(1)) and (decisions[:, 1] & decisions[:, 2]).any()


def test_one_slip_in_the_labels_keeps_an_exclusion_and_few_cases_make_none():
    truth = clinic()[1]
    truth[truth[:, 1].argmax(), 0] = True
    assert (0, 1) in exclusive_pairs(truth) and exclusive_pairs(truth[-8:]) == []


def test_no_finding_is_an_answer_where_training_cases_had_none():
    truth = clinic()[1][:, 1:3]
    _, _, decisions, confidence = fit(12.0 * truth - 6, truth, True)
    assert not decisions.any(1).all() and confidence.min() > 0.9
