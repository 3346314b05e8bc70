import json

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from mrdf.evaluation.intervals import Difference
from mrdf.evaluation.scoring import score
from mrdf.study.assessment import guessing
from mrdf.study.study_page import aggregate_page
from mrdf.study.wording import Baseline, percent
from tests.study.made_up import drawn, predicted, study_of

CLASSES = ["normal", "glaucoma", "drusen"]


def opening(*arguments, **changes):
    return " ".join(study_of(*arguments, **changes).opening())


def test_it_names_the_disease_missed_most_and_a_class_at_chance():
    truth = np.repeat([0, 1, 2], 40)
    # It finds glaucoma, and tells drusen from normal by nothing.
    probabilities = np.where((truth == 1)[:, None], [0.1, 0.8, 0.1], [0.55, 0.1, 0.35])
    probabilities[truth == 1] = [0.05, 0.6, 0.35]
    text = opening(*predicted(CLASSES, truth, probabilities))
    assert "On 120 cases of this sheet, the model was right in 67% (likely between 58% and 74%)" in text
    assert "misses most is drusen: it found 0 of 40 such cases, and took 40 for normal" in text
    assert "cannot be shown to recognise drusen better than chance" in text


def test_a_healthy_eye_is_not_a_missed_disease():
    truth = np.repeat([0, 1, 2], 40)
    assert "It missed no case of any disease" in opening(*predicted(CLASSES, truth, np.eye(3)[truth.clip(min=1)]))


@pytest.mark.parametrize(
    ("bounds", "verdict"),
    [
        ((-0.3, -0.1), "clearly beats"),
        ((-0.1, 0.1), "is not clearly better than"),
        ((0.1, 0.2), "is clearly worse than"),
    ],
)
def test_the_verdict_is_against_the_strongest_baseline(bounds, verdict):
    weak = Baseline("guessing", 0.07, Difference(value=-0.6, interval=(-0.7, -0.5)))
    strong = Baseline("counting views", 0.43, Difference(value=sum(bounds) / 2, interval=bounds))
    text = opening(*drawn(CLASSES), baselines=[weak, strong])
    assert f"It {verdict} the strongest of 2 simple alternatives, counting views" in text and "against 43%" in text


def test_in_multi_label_naming_every_finding_is_the_guess_to_beat():
    predictions, cases = drawn(CLASSES, kind="multi-label")
    commonest, everything = guessing(predictions, cases, "f1", 100)
    assert commonest.value < 0.2 and everything.value == pytest.approx(0.5, abs=0.01) and everything.lead.significant


def test_kappa_can_be_the_metric_of_the_verdict():
    predictions, cases = drawn(list("0123"), kind="graded")
    truth = [int(case.labels["label"][0]) for case in cases]
    kappa = cohen_kappa_score(truth, predictions.decisions.argmax(1), weights="quadratic")
    text = opening(predictions, cases, metric="kappa", baselines=guessing(predictions, cases, "kappa", 100))
    assert f"clearly beats always giving the most common answer: {kappa:.3f} against 0.000. That is kappa" in text


def test_a_share_is_never_rounded_to_none_or_all():
    assert list(map(percent, (0, 1e-5, 0.004, 0.5, 0.99999, 1))) == [
        "0%",
        "under 0.1%",
        "0.4%",
        "50%",
        "over 99.9%",
        "100%",
    ]


@pytest.mark.parametrize(
    ("changes", "held", "words"),
    [
        ({}, True, "The calibration held"),
        ({"sharpening": 2.5}, False, "too sure of itself"),
        ({"shift": np.array([0, 2, 0])}, False, "it expects glaucoma in"),
        ({"cases": 12}, None, "cannot be told"),
    ],
)
def test_it_says_whether_the_calibration_held(changes, held, words):
    study = study_of(*drawn(CLASSES, **changes))
    assert study.verdicts()["calibration"][0] is held and words in study.verdicts()["calibration"][1]
    assert ("--refit" in " ".join(study.opening())) == (held is False)


@pytest.mark.parametrize(
    ("threshold", "held", "words"), [(0.3, True, "held"), (0.9, False, "set for"), (0, False, "specificity fell")]
)
def test_it_says_whether_the_operating_point_held(threshold, held, words):
    predictions, cases = drawn(CLASSES, referable=CLASSES[1:])
    predictions.refer = predictions.p_refer > 0.3
    home, predictions.refer = score(predictions, cases), predictions.p_refer > threshold
    verdict = study_of(predictions, cases, sensitivity=0.9, at_home=home).verdicts()["operating_point"]
    assert verdict[0] is held and words in verdict[1]


def test_it_says_when_a_refit_made_the_calibration_worse():
    sound, too_sure = drawn(CLASSES), drawn(CLASSES, sharpening=2.5)
    assert "better before the refit" in opening(*too_sure, before_refit=score(*sound))
    assert "better before the refit" not in opening(*sound, before_refit=score(*too_sure))


def test_a_few_referrals_do_not_show_that_the_operating_point_held():
    predictions, cases = drawn(CLASSES, cases=15, referable=CLASSES[1:])
    predictions.refer[:] = True
    study = study_of(predictions, cases, sensitivity=0.9)
    held, words = study.verdicts()["operating_point"]
    assert held is None and "Too few cases need a referral" in words and "Only 15 patients" in next(study.alerts())


def test_without_screening_the_operating_point_is_each_classs_sensitivity():
    home = score(*drawn(CLASSES))
    assert study_of(*drawn(CLASSES, cases=300), at_home=home).verdicts()["operating_point"][0]
    held, words = study_of(*drawn(CLASSES, shift=np.array([0, -3, 0])), at_home=home).verdicts()["operating_point"]
    assert held is False and "sensitivity for glaucoma" in words


def test_ungradable_cases_and_empty_drafts_are_told():
    predictions, cases = drawn(CLASSES, cases=100)
    predictions.gradable[:7] = False
    study = study_of(predictions.with_drafts([""] * 100), cases)
    assert "no diagnosis for 7 of the cases" in " ".join(study.opening())
    assert study.flow()[-1].text == "scored, of which 7 ungradable and 93 given a diagnosis"
    assert list(study.alerts()) == ["100% of the cases got empty drafts."]


@pytest.mark.parametrize("truth", [[0], [0] * 6, [1] * 6])
def test_a_sheet_of_one_class_gets_a_page_that_claims_nothing(truth):
    predictions, cases = predicted(CLASSES, truth, np.tile([0.5, 0.3, 0.2], (len(truth), 1)), referable=CLASSES[1:])
    study = study_of(predictions, cases, sensitivity=0.9, baselines=guessing(predictions, cases, "f1", 100))
    assert not any(held for held, _ in study.verdicts().values())
    assert "clearly beats" not in aggregate_page(study) and json.dumps(study.metrics(), allow_nan=False)
