import numpy as np

from mrdf.study.single_cases import suspect_labels, worst_errors, write_predictions
from tests.helpers import read_rows
from tests.study.made_up import drawn, predicted


def verdicts(classes, truth, answers, **target):
    predictions, cases = predicted(classes, truth, np.eye(len(classes))[answers], **target)
    return [error.verdict for error in worst_errors(predictions, cases, 8)]


def test_an_error_is_a_miss_or_a_false_alarm():
    assert verdicts(["drusen", "glaucoma", "normal"], [2, 1, 1, 0], [0, 2, 0, 0]) == [
        "missed: glaucoma",
        "missed: glaucoma; false alarm: drusen",
        "false alarm: drusen",
    ]


def test_too_low_a_grade_is_a_miss_and_a_missed_referral_comes_first():
    assert verdicts(list("0123"), [3, 1, 3, 2], [2, 2, 1, 3], kind="graded", referable=["2", "3"]) == [
        "missed: grade 3 and the referral",
        "missed: grade 3",
        "false alarm: grade 2 and a referral",
        "false alarm: grade 3",
    ]


def test_flipped_labels_lead_the_suspects():
    classes = list("abcde")
    predictions, cases = drawn(classes, spread=6)
    for case in cases[:30]:
        case.labels["label"] = [classes[classes.index(case.labels["label"][0]) - 1]]
    leading = {row[0] for row in list(suspect_labels(predictions, cases))[:30]}
    assert len(leading & {case.id for case in cases[:30]}) >= 20


def test_an_ungradable_case_has_no_prediction_and_no_draft_in_the_table(tmp_path):
    predictions, cases = predicted(["drusen", "normal"], [0, 1], np.eye(2))
    predictions.gradable[0] = False
    write_predictions(tmp_path / "table.csv", predictions.with_drafts(["Drusen.", "Clear."]), cases)
    rows = [[row[name] for name in ("prediction", "withheld", "report")] for row in read_rows(tmp_path / "table.csv")]
    assert rows == [["", "drusen", ""], ["normal", "", "Clear."]]
