from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from mrdf.config.operation_params import GateParams
from mrdf.data.predictions import Predictions
from mrdf.data.text.reading import Reading
from mrdf.registry.gate import Terms, compare
from mrdf.registry.verdict import Verdict
from tests.helpers import case, schema_of

TRUTH = np.repeat([0, 1, 2, 3], [200, 160, 37, 3])
PATIENTS = np.random.default_rng(0).permutation(400) // 2
CASES = [case(n, f"p{patient}", [label]) for n, (patient, label) in enumerate(zip(PATIENTS, TRUTH, strict=True))]
for member in CASES[::8]:
    member.report = "the disc is pale"
IDS, NO_CASE = [member.id for member in CASES], np.arange(0)
EVERY_THIRD, EVERY_TENTH = np.arange(0, 396, 3), np.arange(0, 396, 10)


def answers(wrong, classes=4, draft="the disc is pale", doubt=0.0):
    """Right on every case but those in `wrong`. `doubt` is the probability that each wrong case gives its truth."""
    predicted = TRUTH.copy()
    predicted[wrong] = (TRUTH[wrong] + 1) % 2
    flags = np.eye(4, dtype=bool)[predicted]
    probabilities = (1 - doubt) * flags + doubt * np.eye(4)[TRUTH]
    return Predictions.of(schema_of(None, classes), IDS, probabilities[:, :classes], flags[:, :classes], [draft] * 400)


def screening(missed, false_alarms):
    """Every diagnosis is right. The referral misses so many of the 200 referable cases, and refers so many others."""
    result = answers(NO_CASE)
    result.schema.diagnosis.referable = ["class 1", "class 2", "class 3"]
    return replace(result, refer=(np.arange(400) < false_alarms) | (np.arange(400) >= 200 + missed))


def judged(new, old, slowdown=1.0, terms=None, cases=CASES, **params):
    return compare(new, old, cases, GateParams(**params), np.broadcast_to(slowdown, 400), terms)


def outcome_of(result):
    verdict = Verdict(version="2", comparisons=[result])
    return verdict.outcome, " ".join(line for line in verdict.lines() if "Refused" in line)


@pytest.mark.parametrize("metric", ["f1", "kappa"])
def test_a_clearly_better_or_identical_model_passes_and_small_classes_are_listed(metric):
    for wrong in (EVERY_TENTH, EVERY_THIRD):
        result = judged(answers(wrong), answers(EVERY_THIRD), metric=metric)
        assert result.passed and result.metric == metric and "recall of class 3, with 3 cases" in result.unchecked


def test_better_probabilities_outweigh_one_more_error_but_not_a_clear_loss():
    assert judged(answers(np.append(EVERY_THIRD, 1), doubt=0.4), answers(EVERY_THIRD)).passed
    assert outcome_of(judged(answers(EVERY_THIRD, doubt=0.49), answers(EVERY_TENTH)))[0] == "refused"


@pytest.mark.parametrize(
    ("new", "params", "reason", "outcome"),
    [
        (answers(np.arange(0, 396, 2)), {}, "f1 is lower", "refused"),
        (answers(EVERY_THIRD + 1), {"metric": "accuracy"}, "do not show that it is better", "deferred"),
        (answers(np.arange(360, 397)), {"metric": "accuracy"}, "recall of class 2 falls", "refused"),
        (answers(EVERY_TENTH, draft="the disc is pink"), {}, "ROUGE-L falls", "refused"),
        (answers(EVERY_TENTH, draft=""), {}, "empty rate rises", "refused"),
        (answers(EVERY_TENTH, classes=3), {}, "lost the classes class 3", "refused"),
        (replace(answers(EVERY_TENTH), gradable=np.arange(400) % 4 != 1), {}, "ungradable rises", "refused"),
        (answers(EVERY_TENTH), {"slowdown": 4.0}, "4.0 times as long", "deferred"),
        (answers(EVERY_TENTH), {"min_patients": 300}, "too little evidence", "deferred"),
    ],
)
def test_each_refusal_says_why_and_whether_it_is_final(new, params, reason, outcome):
    found, reasons = outcome_of(judged(new, answers(EVERY_THIRD), **params))
    assert reason in reasons and found == outcome


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("disagrees", "contradiction rate"), ("absent", "absent view rate"), ("omitted", "omitted view rate")],
)
def test_a_better_diagnosis_does_not_excuse_faulty_drafts(fault, reason):
    def read(predictions, faulty):
        readings = [Reading(faults={fault: ["x"]} if n < faulty else {}) for n in range(400)]
        return replace(predictions, readings=np.array([reading.model_dump_json() for reading in readings]))

    old = read(answers(EVERY_THIRD), 4)
    assert judged(read(answers(EVERY_TENTH), 6), old).passed
    found, reasons = outcome_of(judged(read(answers(EVERY_TENTH), 40), old))
    assert found == "refused" and f"{reason} rises" in reasons


def test_a_few_stalls_of_the_machine_are_no_slowdown():
    assert judged(answers(EVERY_TENTH), answers(EVERY_THIRD), np.where(np.arange(400) % 10, 1, 100)).passed


def test_a_model_that_adds_a_class_need_only_be_no_worse_on_the_others():
    result = judged(answers(np.append(EVERY_THIRD, 1)), answers(EVERY_THIRD, classes=3))
    assert result.passed and result.cases == 397 and "the added class class 3" in result.unchecked
    assert not judged(answers(EVERY_THIRD), answers(EVERY_TENTH, classes=3)).passed


def test_a_champion_is_judged_by_the_new_names_of_its_classes():
    cases = [replace(member, labels={"label": [f"class {min(k, 2)}"]}) for member, k in zip(CASES, TRUTH, strict=True)]
    old, terms = answers(EVERY_TENTH), Terms(renames={"CLASS 3": "class 2"})

    def merged(wrong):
        flags = answers(wrong).decisions
        flags = np.column_stack([flags[:, :2], flags[:, 2:].any(1)])
        return Predictions.of(schema_of(None, 3), IDS, 1.0 * flags, flags, old.drafts)

    assert "data.rename_classes" in outcome_of(judged(merged(EVERY_TENTH), old, cases=cases))[1]
    same = judged(merged(EVERY_TENTH), old, terms=terms, cases=cases)
    assert same.passed and same.main.interval == (0, 0)
    one_more_error = np.append(EVERY_TENTH, 1)
    assert judged(merged(one_more_error), old, terms=terms, cases=cases).passed
    assert not judged(answers(one_more_error), old, terms=terms, cases=cases).passed
    assert "f1 is lower" in outcome_of(judged(merged(EVERY_THIRD), old, terms=terms, cases=cases))[1]


@pytest.mark.parametrize(
    ("new", "old", "outcome", "reason"),
    [
        (screening(15, 20), screening(10, 60), "passed", ""),
        (screening(10, 60), screening(15, 20), "refused", "refer_specificity is lower"),
        (screening(40, 5), screening(10, 60), "refused", "sensitivity is 80%, under the target of 90%"),
        (screening(10, 60), screening(130, 2), "passed", ""),
        (screening(10, 90), screening(23, 20), "refused", "refer_specificity is lower"),
        (screening(0, 200), screening(130, 2), "refused", "little better than chance"),
        (answers(NO_CASE), screening(10, 60), "refused", "no longer screens"),
        (screening(0, 0), answers(NO_CASE), "passed", ""),
    ],
)
def test_screening_compares_specificity_once_the_sensitivity_is_reached(new, old, outcome, reason):
    found, reasons = outcome_of(judged(new, old, terms=Terms(sensitivity=0.9)))
    assert found == outcome and reason in reasons


def test_a_raised_target_is_allowed_to_cost_specificity():
    new, old = screening(2, 70), screening(6, 20)
    assert not judged(new, old, terms=Terms(sensitivity=0.97)).passed
    assert judged(new, old, terms=Terms(sensitivity=0.97, raises_sensitivity=True)).passed


def test_kappa_is_quadratic_in_the_challengers_order_of_grades():
    """It errs as often as the champion, which knew of no order, but by one grade and not by two."""

    def erring(to, order, kind):
        flags = np.eye(4, dtype=bool)[np.where(np.arange(400) < 60, to, TRUTH)][:, order]
        schema = schema_of(None, 4)
        schema.diagnosis.classes, schema.diagnosis.kind = [f"class {k}" for k in order], kind
        return Predictions.of(schema, IDS, 1.0 * flags, flags)

    result = judged(erring(1, [0, 1, 2, 3], "graded"), erring(2, [1, 3, 0, 2], "single-label"), metric="kappa")
    graded = [cohen_kappa_score(TRUTH, np.r_[[to] * 60, TRUTH[60:]], weights="quadratic") for to in (1, 2)]
    assert result.main.value == pytest.approx(graded[0] - graded[1], abs=1e-5) and result.main.significant
