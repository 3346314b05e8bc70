import numpy as np
import pytest

from mrdf.config.operation_params import GateParams
from mrdf.data.predictions import Predictions
from mrdf.registry.gate import Verdict, compare
from tests.helpers import case, schema_of

TRUTH = np.repeat([0, 1, 2, 3], [200, 160, 37, 3])
PATIENTS = np.random.default_rng(0).permutation(400) // 2
CASES = [case(n, f"p{patient}", [label]) for n, (patient, label) in enumerate(zip(PATIENTS, TRUTH, strict=True))]
for member in CASES[::8]:
    member.report = "the disc is pale"
EVERY_THIRD, EVERY_TENTH = np.arange(0, 396, 3), np.arange(0, 396, 10)


def answers(wrong, classes=4, draft="the disc is pale"):
    """Right on every case but those in `wrong`."""
    predicted = TRUTH.copy()
    predicted[wrong] = (TRUTH[wrong] + 1) % 2
    flags = np.eye(4, dtype=bool)[predicted][:, :classes]
    return Predictions.of(schema_of(None, classes), [member.id for member in CASES], 1.0 * flags, flags, [draft] * 400)


def judged(new, old, slowdown=1.0, **params):
    return compare(new, old, CASES, GateParams(**params), np.broadcast_to(slowdown, 400))


def test_a_clearly_better_or_identical_model_passes_and_small_classes_are_listed():
    for wrong in (EVERY_TENTH, EVERY_THIRD):
        result = judged(answers(wrong), answers(EVERY_THIRD))
        assert result.passed and result.unchecked == ["recall of class 3, with 3 cases"]


@pytest.mark.parametrize(
    ("new", "params", "reason", "outcome"),
    [
        (answers(np.append(EVERY_THIRD, 1)), {}, "f1 is lower", "refused"),
        (answers(EVERY_THIRD[1:] + 1), {"metric": "accuracy"}, "more than gate.margin", "refused"),
        (answers(np.arange(360, 397)), {"metric": "accuracy"}, "recall of class 2 falls", "refused"),
        (answers(EVERY_TENTH, draft="the disc is pink"), {}, "ROUGE-L falls", "refused"),
        (answers(EVERY_TENTH, classes=3), {}, "lost the classes class 3", "refused"),
        (answers(EVERY_TENTH), {"slowdown": 4.0}, "4.0 times as long", "deferred"),
        (answers(EVERY_TENTH), {"min_patients": 300}, "too little evidence", "deferred"),
    ],
)
def test_each_refusal_says_why_and_whether_it_is_final(new, params, reason, outcome):
    verdict = Verdict(version="2", metric="f1", comparisons=[judged(new, answers(EVERY_THIRD), **params)])
    (refusal,) = (line for line in verdict.lines() if "Refused" in line)
    assert reason in refusal and verdict.outcome == outcome


def test_a_few_stalls_of_the_machine_are_no_slowdown():
    assert judged(answers(EVERY_TENTH), answers(EVERY_THIRD), np.where(np.arange(400) % 10, 1, 100)).passed


def test_an_added_class_is_left_out():
    result = judged(answers(EVERY_TENTH), answers(EVERY_THIRD, classes=3))
    assert result.passed and (result.unchecked, result.cases) == (["the added class class 3"], 397)
