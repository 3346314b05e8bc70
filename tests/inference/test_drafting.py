"""Drafts as a user gets them, from the shared workspace."""

import shutil

import mrdf
from mrdf.core.files import file_digest, read_json
from mrdf.inference.bundle import MANIFEST, Manifest
from mrdf.inference.drafting import DRAFTING_FILE, Drafting

OF_ANGIOGRAMS, OF_PHOTOGRAPHS = ("造影", "渗漏", "灌注", "暗区", "缺血"), ("彩照", "出血")


def test_a_draft_speaks_only_of_what_was_examined(predictor, case_files):
    for number in range(8):
        files = case_files(number)
        photograph = predictor.predict({"cfp": files.pop("cfp")}).report
        assert photograph.endswith("未检查：FFA。") and not any(word in photograph for word in OF_ANGIOGRAMS)
        angiograms = predictor.predict(files).report
        assert "未检查：CFP" in angiograms and not any(word in angiograms for word in OF_PHOTOGRAPHS)


def test_a_draft_with_a_fault_is_flagged_with_the_reason(bundle, case_files, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    drafting, manifest = Drafting.load(copy / DRAFTING_FILE), Manifest.load(copy / MANIFEST)
    drafting.composer.openers = 0
    drafting.save(copy / DRAFTING_FILE)
    manifest.files[DRAFTING_FILE] = file_digest(copy / DRAFTING_FILE)
    manifest.save(copy / MANIFEST)
    result = mrdf.Predictor(copy).predict(case_files(0))
    assert result.report == "" and result.diagnoses and result.review_reasons[-1].startswith("the draft is withheld")


def test_the_folds_drafts_are_measured(trained):
    metrics = read_json(trained / "results/metrics.json")["candidates"]["mrdf"]
    assert metrics["absent_view_rate"]["pooled"] == 0 and metrics["empty_rate"]["pooled"] < 0.02
    assert metrics["omitted_view_rate"]["pooled"] < 0.01 and metrics["contradiction_rate"]["pooled"] < 0.05
    assert abs(metrics["clinical_f1"]["pooled"] - metrics["f1"]["pooled"]) < 0.05
