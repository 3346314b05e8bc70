import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mrdf.evaluation.curves import coverage_curve, decision_curve
from mrdf.study.study_page import write_files
from tests.helpers import read_rows
from tests.study.made_up import drawn, study_of


def test_the_figures_are_files_with_their_points_and_the_users_files_stay(tmp_path):
    predictions, cases = drawn(["正常", "$x^2$ <b>", "_drusen"], referable=["_drusen"])
    (tmp_path / "mine.svg").write_text("Mine.")
    write_files(study_of(predictions, cases), tmp_path / "tables", tmp_path)
    for name in ("roc", "calibration", "confusion", "coverage", "screening_roc", "screening_decision_curve"):
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF") and read_rows(tmp_path / f"{name}.csv")
    assert all(name in (tmp_path / "roc.svg").read_text() for name in ("正常", "$x^2$ &lt;b&gt;", "_drusen"))
    points = [row for row in read_rows(tmp_path / "roc.csv") if row["class"] == "正常"]
    area = np.trapezoid(*([float(row[name]) for row in points] for name in ("sensitivity", "false_positive_rate")))
    truth = [case.labels["label"] == ["正常"] for case in cases]
    assert area == pytest.approx(roc_auc_score(truth, predictions.probabilities[:, 0]), abs=1e-4)
    predictions.schema.diagnosis.referable = []
    write_files(study_of(predictions, cases), tmp_path / "tables", tmp_path)
    assert not list(tmp_path.rglob("screening*")) and (tmp_path / "mine.svg").exists()


def test_net_benefit_and_coverage_by_hand():
    truth, probabilities = np.array([True, True, False, False]), np.array([0.9, 0.1, 0.3, 0.1])
    assert decision_curve(truth, probabilities)[19] == pytest.approx([0.2, (1 - 0.25) / 4, (2 - 2 * 0.25) / 4])
    assert coverage_curve(truth, probabilities) == pytest.approx(np.array([[0.5, 0.5], [0.75, 1 / 3], [1, 0.5]]))
