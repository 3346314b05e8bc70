import numpy as np
import pytest
from scipy.special import logit, softmax
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from mrdf.data.predictions import Predictions
from mrdf.data.schema import Target
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.scoring import score
from tests.helpers import case, schema_of


def test_each_target_is_scored_on_the_cases_that_have_it(tmp_path):
    schema, cases = schema_of(), [case(n, labels=[n % 2]) for n in range(8)]
    schema.targets.append(Target(name="oedema", classes=["no", "yes"]))
    for member, answer in zip(cases, ["no", "YES", "yes", "yes"], strict=False):
        member.labels["oedema"] = [answer]
    decisions = np.tile(np.eye(2, dtype=bool), (4, 2))
    Predictions.of(schema, [member.id for member in cases], 1.0 * decisions, decisions).save(tmp_path / "saved")
    scores = score(Predictions.load(tmp_path / "saved"), cases[::-1], 100)
    assert [(target.cases, target.metrics["accuracy"]) for target in scores.targets.values()] == [(8, 1), (4, 0.75)]
    assert (scores.metrics["accuracy"], scores.metrics["oedema/accuracy"]) == (1, 0.75)


def test_empty_drafts_score_zero_and_do_not_vanish():
    cases, decisions = [case(n) for n in range(2)], np.eye(2, dtype=bool)
    cases[0].report = "The disc is pale."
    predictions = Predictions.of(schema_of(), [member.id for member in cases], 1.0 * decisions, decisions, ["", ""])
    metrics = score(predictions, cases, reports=ReportScorer(meteor=False)).metrics
    assert (metrics["rouge_l"], metrics["bleu_4"]) == pytest.approx((0, 0), abs=1e-6)


def predicted(truth, probabilities, referable=(), patients=None):
    schema = schema_of(classes=probabilities.shape[1])
    schema.diagnosis.referable = [f"class {k}" for k in referable]
    cases = [case(n, None if patients is None else str(patients[n]), [k]) for n, k in enumerate(truth)]
    decisions = np.eye(probabilities.shape[1], dtype=bool)[probabilities.argmax(1)]
    return Predictions.of(schema, [member.id for member in cases], probabilities, decisions), cases


def drawn(cases=600, classes=3, sharpening=1):
    """Labels drawn from the probabilities, which are so calibrated unless they are sharpened."""
    rng = np.random.default_rng(0)
    logits = 1.5 * rng.normal(size=(cases, classes))
    return (logits + rng.gumbel(size=logits.shape)).argmax(1), softmax(sharpening * logits, axis=1)


def test_screening_is_scored_by_the_referrals_and_not_by_the_diagnosis():
    truth, probabilities = drawn()
    predictions, cases = predicted(truth, probabilities, referable=[1, 2])
    predictions.refer = predictions.p_refer > 0.3
    scores = score(predictions, cases, 100).diagnosis
    assert [scores.metrics[f"refer_{name}"] for name in ("auroc", "sensitivity", "specificity")] == pytest.approx(
        [
            roc_auc_score(truth > 0, predictions.p_refer),
            predictions.refer[truth > 0].mean(),
            1 - predictions.refer[truth == 0].mean(),
        ],
        abs=1e-5,
    )
    low, high = scores.intervals["refer_sensitivity"]
    assert low < scores.metrics["refer_sensitivity"] < high
    assert scores.differences(scores)["refer_specificity"].interval == (0, 0)


def test_each_class_has_wilsons_intervals():
    truth, probabilities = drawn()
    scores, called = score(*predicted(truth, probabilities)).diagnosis, probabilities.argmax(1) == 1
    sick = truth == 1
    counts = {"recall": called[sick], "specificity": ~called[~sick], "ppv": sick[called], "npv": ~sick[~called]}
    for name, hits in counts.items():
        expected = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
        assert scores.classes["class 1"][name] == pytest.approx(hits.mean(), abs=1e-6)
        assert scores.class_intervals["class 1"][name] == pytest.approx(expected, abs=1e-5)


def test_a_perfect_score_has_an_interval_that_a_patients_further_cases_do_not_narrow():
    truth = np.arange(20) % 2
    scores = score(*predicted(truth, np.eye(2)[truth]), 100).diagnosis
    assert scores.class_intervals["class 1"]["recall"] == pytest.approx((0.7225, 1), abs=1e-4)
    for name in ("accuracy", "f1", "auroc", "kappa"):
        assert scores.metrics[name] == 1 and 0.6 < scores.intervals[name][0] < 0.9
    repeated = score(*predicted(np.tile(truth, 4), np.eye(2)[np.tile(truth, 4)], patients=np.arange(80) % 20), 100)
    assert repeated.diagnosis.class_intervals["class 1"] == scores.class_intervals["class 1"]


@pytest.mark.parametrize("sharpening", [0.5, 1, 3])
def test_the_calibration_slope_is_a_logistic_regressions(sharpening):
    truth, probabilities = drawn(classes=2, sharpening=sharpening)
    scores = score(*predicted(truth, probabilities)).diagnosis
    fitted = LogisticRegression(alpha=0, tol=1e-8).fit(logit(probabilities[:, 1:].clip(1e-6, 1 - 1e-6)), truth)
    assert scores.metrics["calibration_slope"] == pytest.approx(fitted.coef_[0, 0], abs=1e-3)
    assert scores.intervals["calibration_slope"][0] < 1 / sharpening < scores.intervals["calibration_slope"][1]


def test_a_failed_case_lowers_kappa():
    truth = np.arange(20) % 3
    predictions, cases = predicted(truth, np.eye(3)[truth])
    predictions.decisions[0] = False
    assert score(predictions, cases).metrics["kappa"] < 0.95


def test_a_class_of_one_patient_has_a_wide_interval_for_its_auroc():
    truth, chance = (np.arange(101) == 50).astype(int), np.linspace(0.01, 0.99, 101)
    scores = score(*predicted(truth, np.column_stack([1 - chance, chance])), 100).diagnosis
    assert scores.classes["class 1"]["auroc"] == 0.5
    assert scores.class_intervals["class 1"]["auroc"] == pytest.approx((0.055, 0.945), abs=1e-3)
