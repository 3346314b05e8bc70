import numpy as np
import pytest

from mrdf.config.params import GateParams
from mrdf.evaluation.metrics import Scored
from mrdf.registry.gate import Answers, duel

TRUTH = np.repeat([0, 1, 2, 3], [200, 160, 37, 3])
PATIENTS = (np.random.default_rng(0).permutation(400) // 2).astype(str)


def answers(wrong, classes="abcd", rouge=0.5, seconds=1.0):
    """Right on every case but those in `wrong`."""
    predicted = TRUTH.copy()
    predicted[wrong] = (TRUTH[wrong] + 1) % 2
    truth, flags = (np.eye(4, dtype=bool)[own][:, : len(classes)] for own in (TRUTH, predicted))
    return Answers(
        list(classes), Scored(truth, flags, flags * 1.0, False), np.full(400, rouge), np.full(400, seconds), True
    )


def judged(new, old, **params):
    return duel(new, old, "1", PATIENTS, GateParams(**params), guards=True)


EVERY_THIRD, EVERY_TENTH = np.arange(0, 396, 3), np.arange(0, 396, 10)


def test_a_clearly_better_or_identical_model_passes_and_small_classes_are_listed():
    for wrong in (EVERY_TENTH, EVERY_THIRD):
        result = judged(answers(wrong), answers(EVERY_THIRD))
        assert (result.refusals, result.unchecked) == ([], ["recall of d, with 3 cases"])


@pytest.mark.parametrize(
    ("new", "params", "reason"),
    [
        (answers(np.append(EVERY_THIRD, 1)), {}, "f1 is lower"),
        (answers(EVERY_THIRD[1:] + 1), {"metric": "accuracy"}, "more than gate.margin"),
        (answers(np.arange(360, 397)), {"metric": "accuracy"}, "recall of c falls"),
        (answers(EVERY_TENTH, rouge=0.4), {}, "ROUGE-L falls"),
        (answers(EVERY_TENTH, seconds=4), {}, "4.0 times as long"),
        (answers(EVERY_TENTH, classes="abc"), {}, "lost the classes d"),
        (answers(EVERY_TENTH), {"min_patients": 300}, "too little evidence"),
    ],
)
def test_each_refusal_says_why(new, params, reason):
    (refusal,) = judged(new, answers(EVERY_THIRD), **params).refusals
    assert reason in refusal


def test_an_added_class_is_left_out():
    result = judged(answers(EVERY_TENTH), answers(EVERY_THIRD, classes="abc"))
    assert (result.refusals, result.unchecked, result.cases) == ([], ["the added class d"], 397)
