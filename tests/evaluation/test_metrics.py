import numpy as np
import pytest
from sklearn import metrics as reference

from mrdf.evaluation.intervals import interval, resampled
from mrdf.evaluation.metrics import Scored, class_metrics, classification_metrics, weighted_metrics
from mrdf.inference.decision import Decision
from mrdf.training.calibration import fit_temperature, fit_thresholds, plain_decision


def noisy(multi_label, cases=200, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.random((cases, 4)) < 0.3 if multi_label else np.eye(4, dtype=bool)[rng.integers(4, size=cases)]
    # Rounded, so that scores tie.
    logits = (rng.normal(size=truth.shape) + 1.5 * truth - 1).round(1)
    return Scored.of(logits, truth, Decision(thresholds=[0.5] * 4 if multi_label else None))


@pytest.mark.parametrize("multi_label", [False, True])
def test_agrees_with_scikit_learn_under_any_weights(multi_label):
    scored, weights = noisy(multi_label), np.random.default_rng(1).integers(0, 3, (2, 200)).astype(float)
    truth, predicted, probabilities = scored.truth, scored.predicted, scored.probabilities
    found = weighted_metrics(scored, weights)
    for row, own in enumerate(weights):
        macro = {"average": "macro", "sample_weight": own}
        expected = {
            "accuracy": reference.accuracy_score(truth, predicted, sample_weight=own),
            "f1": reference.f1_score(truth, predicted, **macro),
            "precision": reference.precision_score(truth, predicted, **macro),
            "recall": reference.recall_score(truth, predicted, **macro),
            "specificity": reference.recall_score(~truth, ~predicted, **macro),
            "auroc": reference.roc_auc_score(truth, probabilities, **macro),
            "average_precision": reference.average_precision_score(truth, probabilities, **macro),
        }
        assert {name: found[name][row] for name in expected} == pytest.approx(expected)


def test_kappa_is_quadratic_for_grades():
    scored, ranks = noisy(False), np.array([2, 0, 3, 1])
    truth, predicted = scored.truth.argmax(1), scored.predicted.argmax(1)
    assert classification_metrics(scored)["kappa"] == pytest.approx(
        reference.cohen_kappa_score(truth, predicted), abs=1e-6
    )
    quadratic = reference.cohen_kappa_score(ranks[truth], ranks[predicted], weights="quadratic")
    assert classification_metrics(scored, list(ranks))["kappa"] == pytest.approx(quadratic, abs=1e-6)


def test_mf1_is_the_harmonic_mean_of_mp_and_mr_as_in_table_3():
    truth, predicted = np.array([[1, 1], [1, 0], [0, 0]], bool), np.array([[1, 1], [0, 1], [0, 0]], bool)
    found = classification_metrics(Scored(truth, predicted, predicted * 1.0, True))
    assert [found[name] for name in ("mp", "mr", "mf1", "f1")] == pytest.approx([0.75, 0.75, 0.75, 2 / 3], abs=1e-6)


def test_calibration_error_by_hand():
    probabilities = np.array([[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]])
    truth = np.eye(2, dtype=bool)[[0, 0, 1, 0]]
    found = classification_metrics(Scored(truth, probabilities > 0.5, probabilities, False))
    assert found["calibration_error"] == pytest.approx((0.05 + 0.15) / 2)


def test_an_absent_class_is_left_out_of_the_averages_but_its_false_alarms_count():
    truth, predicted = np.eye(3, dtype=bool)[[0, 0, 1, 1]], np.eye(3, dtype=bool)[[0, 0, 1, 2]]
    scored = Scored(truth, predicted, predicted * 1.0, False)
    assert np.isnan(class_metrics(scored, np.ones((1, 4)))["f1"][0, 2])
    assert classification_metrics(scored)["recall"] == 0.75


def test_copies_of_a_patient_do_not_narrow_the_interval():
    def accuracy_interval(scored, patients):
        return interval(resampled(lambda weights: weighted_metrics(scored, weights), patients, 1000)["accuracy"])

    scored, patients = noisy(False), np.arange(200).astype(str)
    low, high = accuracy_interval(scored, patients)
    accuracy = classification_metrics(scored)["accuracy"]
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(accuracy * (1 - accuracy) / 200), rel=0.15)
    assert accuracy_interval(scored[np.repeat(np.arange(200), 4)], np.repeat(patients, 4)) == (low, high)


def test_the_temperature_undoes_overconfidence_and_thresholds_follow_rarity():
    rng = np.random.default_rng(0)
    logits = rng.normal([0, -3], 1.2, (4000, 2))
    truth = rng.random(logits.shape) < 1 / (1 + np.exp(-logits))
    weights = np.array([1.0, 5.0])
    decision, given = plain_decision(weights, multi_label=True), 3 * logits + np.log(weights)
    decision.temperature = fit_temperature(decision, given, truth)
    decision.thresholds = fit_thresholds(decision, given, truth)
    assert decision.temperature == pytest.approx(3, rel=0.1)
    tuned = classification_metrics(Scored.of(3 * logits + np.log(weights), truth, decision))
    assert tuned["f1"] > classification_metrics(Scored.of(logits, truth, Decision(thresholds=[0.5, 0.5])))["f1"] + 0.05
    assert plain_decision(weights, multi_label=True).thresholds == [0.5, 0.5]
