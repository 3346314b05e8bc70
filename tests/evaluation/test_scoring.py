import numpy as np
import pytest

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
