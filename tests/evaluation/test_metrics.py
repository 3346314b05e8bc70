import numpy as np
import pytest
from sklearn import metrics as reference

from mrdf.evaluation.intervals import bootstrap, interval
from mrdf.evaluation.metrics import Outcomes, class_metrics, classification_metrics, weighted_metrics
from mrdf.inference.decision import TargetRule
from tests.helpers import schema_of


def outcomes_of(truth, predicted, probabilities, multi_label):
    return Outcomes(schema_of(None, truth.shape[1], multi_label).diagnosis, truth, predicted, probabilities)


def noisy(multi_label, cases=200, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.random((cases, 4)) < 0.3 if multi_label else np.eye(4, dtype=bool)[rng.integers(4, size=cases)]
    rule = TargetRule(offsets=[0] * 4, thresholds=[0.5] * 4 if multi_label else None)
    # Rounded, so that scores tie.
    probabilities = rule.probabilities((rng.normal(size=truth.shape) + 1.5 * truth - 1).round(1))
    return outcomes_of(truth, rule.decide(probabilities), probabilities, multi_label)


@pytest.mark.parametrize("multi_label", [False, True])
def test_agrees_with_scikit_learn_under_any_weights(multi_label):
    outcomes, weights = noisy(multi_label), np.random.default_rng(1).integers(0, 3, (2, 200)).astype(float)
    truth, predicted, probabilities = outcomes.truth, outcomes.predicted, outcomes.probabilities
    actual = weighted_metrics(outcomes, weights)
    for row, case_weights in enumerate(weights):
        macro = {"average": "macro", "sample_weight": case_weights}
        expected = {
            "accuracy": reference.accuracy_score(truth, predicted, sample_weight=case_weights),
            "f1": reference.f1_score(truth, predicted, **macro),
            "precision": reference.precision_score(truth, predicted, **macro),
            "recall": reference.recall_score(truth, predicted, **macro),
            "specificity": reference.recall_score(~truth, ~predicted, **macro),
            "auroc": reference.roc_auc_score(truth, probabilities, **macro),
            "average_precision": reference.average_precision_score(truth, probabilities, **macro),
        }
        assert {name: actual[name][row] for name in expected} == pytest.approx(expected)


def test_kappa_is_quadratic_for_grades():
    outcomes = noisy(False)
    truth, predicted = outcomes.truth.argmax(1), outcomes.predicted.argmax(1)
    assert classification_metrics(outcomes)["kappa"] == pytest.approx(
        reference.cohen_kappa_score(truth, predicted), abs=1e-6
    )
    quadratic = reference.cohen_kappa_score(truth, predicted, weights="quadratic")
    outcomes.target.kind = "graded"
    assert classification_metrics(outcomes)["kappa"] == pytest.approx(quadratic, abs=1e-6)


def test_multi_label_kappa_is_over_every_label_of_every_case():
    outcomes = noisy(True)
    expected = reference.cohen_kappa_score(outcomes.truth.ravel(), outcomes.predicted.ravel())
    assert classification_metrics(outcomes)["kappa"] == pytest.approx(expected, abs=1e-6)


def test_mf1_is_the_harmonic_mean_of_mp_and_mr_as_in_table_3():
    truth, predicted = np.array([[1, 1], [1, 0], [0, 0]], bool), np.array([[1, 1], [0, 1], [0, 0]], bool)
    actual = classification_metrics(outcomes_of(truth, predicted, predicted * 1.0, True))
    assert [actual[name] for name in ("mp", "mr", "mf1", "f1")] == pytest.approx([0.75, 0.75, 0.75, 2 / 3], abs=1e-6)


def test_calibration_error_by_hand():
    probabilities = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]])
    truth = np.eye(2, dtype=bool)[[0, 0, 1, 0]]
    actual = classification_metrics(outcomes_of(truth, probabilities > 0.5, probabilities, False))
    assert actual["calibration_error"] == pytest.approx((0.05 + 0.15) / 2)


def test_an_absent_class_is_left_out_of_the_averages_but_its_false_alarms_count():
    truth, predicted = np.eye(3, dtype=bool)[[0, 0, 1, 1]], np.eye(3, dtype=bool)[[0, 0, 1, 2]]
    outcomes = outcomes_of(truth, predicted, predicted * 1.0, False)
    assert np.isnan(class_metrics(outcomes, np.ones((1, 4)))["f1"][0, 2])
    assert classification_metrics(outcomes)["recall"] == 0.75


def test_copies_of_a_patient_do_not_narrow_the_interval():
    def accuracy_interval(outcomes, patients):
        return interval(bootstrap(lambda weights: weighted_metrics(outcomes, weights), patients, 1000)["accuracy"][1:])

    outcomes, patients = noisy(False), np.arange(200).astype(str)
    low, high = accuracy_interval(outcomes, patients)
    accuracy = classification_metrics(outcomes)["accuracy"]
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(accuracy * (1 - accuracy) / 200), rel=0.15)
    assert accuracy_interval(outcomes[np.repeat(np.arange(200), 4)], np.repeat(patients, 4)) == (low, high)
