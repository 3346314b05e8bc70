import numpy as np
import pytest

from mrdf.data.predictions import Predictions
from mrdf.data.text.reading import Reading
from mrdf.evaluation.draft_metrics import worst_drafts
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.scoring import score
from mrdf.registry.alignment import align
from tests.helpers import case, schema_of

REPORT = "A small haemorrhage is seen."


def table(drafts, readings=None):
    cases = [case(n) for n in range(len(drafts))]
    for member in cases:
        member.report = REPORT
    decisions = np.array([[True, False]] * len(cases))
    readings = readings and [Reading(**reading).model_dump_json() for reading in readings]
    return Predictions.of(schema_of(), [each.id for each in cases], decisions * 1.0, decisions, drafts, readings), cases


def test_rates_are_of_the_gradable_cases():
    faults = [{"conflicts": ["x"], "absent": ["FFA"]}, {"disagrees": ["x"]}, {"omitted": ["CFP"]}]
    predictions, cases = table(
        [REPORT] * 3 + ["", ""], [{"labels": ["class 0"], "faults": f} for f in faults] + [{}] * 2
    )
    predictions.gradable[-1] = False
    assert score(predictions, cases).reports.metrics == pytest.approx(
        {"contradiction_rate": 0.5, "absent_view_rate": 0.25, "omitted_view_rate": 0.25, "empty_rate": 0.25}
        | {"clinical_f1": 6 / 7},
        abs=1e-5,
    )


def test_an_older_versions_drafts_are_read_by_the_classes_new_names():
    predictions, cases = table([REPORT], [{"labels": ["class 0"]}])
    cases[0].labels = {"label": ["bleeding"]}
    assert (
        score(align(predictions, predictions, {"class 0": "bleeding"}).old, cases).reports.metrics["clinical_f1"] == 1
    )


def test_empty_drafts_score_nothing_and_say_so():
    with ReportScorer(meteor=False) as reports:
        metrics = score(*table(["", ""]), reports=reports).reports.metrics
    assert (metrics["bleu_4"], metrics["cider"], metrics["empty_rate"]) == (0, 0, 1) and "clinical_f1" not in metrics


def test_a_denied_finding_is_shown_once_and_marked_among_many_other_faults():
    right = {"labels": ["class 0"]}
    drafts = [f"Nothing {n}." for n in range(5)] + ["No haemorrhage is seen."] * 3 + [REPORT]
    readings = [{"faults": {"omitted": ["FFA"]}}] * 5 + [right] * 4
    shown = worst_drafts(*table(drafts, readings), count=4)
    (denial,) = (each for each in shown if each.reasons == ["the findings differ from the report's"])
    assert denial.reference == [("A small ", True), ("haemorrhage is seen.", False)]
    assert denial.draft == [("No ", True), ("haemorrhage is seen.", False)]
    assert shown[0].reasons == ["the draft says nothing of: FFA"]
