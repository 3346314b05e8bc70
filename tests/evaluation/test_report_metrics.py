import json
import math
import shutil

import pytest
from pycocoevalcap.cider.cider import Cider

from mrdf.evaluation.report_metrics import ReportScorer
from tests.helpers import BIN, run

REFERENCES = ["The disc is pale.", "提示轻度白内障。"]
DRAFTS = ["the disc is pink", "提示轻度白内障"]


@pytest.fixture
def no_java(monkeypatch):
    monkeypatch.setenv("PATH", "")


def test_by_hand_and_without_java(no_java):
    with ReportScorer() as scorer:
        scores = scorer.score([*REFERENCES, ""], [*DRAFTS, "a case with no reference is left out"])[0]
    assert scores["meteor"] is None
    assert scores["bleu_1"] == pytest.approx(6 / 7, abs=1e-5)
    assert scores["bleu_2"] == pytest.approx(math.sqrt(6 / 7 * 4 / 5), abs=1e-5)
    assert scores["rouge_l"] == pytest.approx((3 / 4 + 1) / 2)
    chinese = ["提示 轻度 白内障"]
    cider = Cider().compute_score({0: ["the disc is pale"], 1: chinese}, {0: ["the disc is pink"], 1: chinese})[0]
    assert scores["cider"] == pytest.approx(cider, abs=1e-5)


@pytest.mark.skipif(not shutil.which("java"), reason="METEOR needs Java")
def test_meteor_survives_line_breaks_bars_and_empty_drafts():
    with ReportScorer() as scorer:
        assert scorer.score(["disc ||| is\r\npale", "提示白内障"], ["disc is pale", "提示白内障"])[0]["meteor"] == 1
        assert scorer.score(REFERENCES, ["", ""])[0]["meteor"] == 0


def test_the_score_command(tmp_path):
    (tmp_path / "references").write_bytes("\r\n".join([*REFERENCES, "", ""]).encode("utf-8-sig"))
    (tmp_path / "drafts").write_text("\n".join(DRAFTS))
    command = [BIN / "mrdf", "score", "references", "drafts"]
    scores = json.loads(run(tmp_path, *command, "--json", PATH="").stdout)
    assert list(scores) == ["bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "cider"]
    assert (scores["rouge_l"], scores["meteor"]) == (0.875, None)
    assert "METEOR   unavailable" in run(tmp_path, *command, PATH="").stdout
    (tmp_path / "drafts").write_text("one line")
    assert "2 lines" in run(tmp_path, *command, status=2).stderr
