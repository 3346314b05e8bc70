"""`--refer` and `--ungradable`, from `mrdf init` to the predictions' columns."""

import shutil

import pytest
from PIL import Image

from benchmarks.spoil import blurred
from mrdf import Predictor
from mrdf.cli.prepare_workspace import init
from mrdf.config.evaluation_params import EvaluationParams
from mrdf.config.params import load_params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.data.checks.findings import Summary
from mrdf.data.dataset import Dataset
from mrdf.data.schema import Schema, Target
from mrdf.evaluation.summary import BundleFigures
from mrdf.inference.bundle import FIGURES, MANIFEST, read_manifest
from mrdf.inference.results import Prediction, TargetAnswer, require_replaceable, write_results
from mrdf.study.model_card import model_card
from mrdf.training.out_of_fold import predict_out_of_fold
from tests.helpers import read_rows, run, save_fundus, set_params, write_rows


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    """Its poor images have no grade."""
    folder = tmp_path_factory.mktemp("clinic")
    rows = [
        [n, save_fundus(folder / f"{n}.png", n).name, *((n % 3, "yes") if n % 5 else ("", "no"))] for n in range(30)
    ]
    return write_rows(folder / "cases.csv", [["patient_id", "cfp", "label", "Gradable"], *rows])


def test_init_says_what_it_will_screen_for_and_a_later_slip_stops_before_training(sheet, tmp_path):
    options = ["--preset=cpu", "--grades=0,1,2", "--refer=2,1.0", "--sensitivity=0.95", "--ungradable=gradable=No"]
    said = run(tmp_path, "mrdf", "init", ".", "--sheet", sheet, *options).stdout
    assert "Screening: refers 1, 2, at a sensitivity of 95%" in said and "Ungradable: Gradable_no" in said
    assert load_params(tmp_path / "params.yaml").data.columns.other_labels == ["Gradable"]
    set_params(tmp_path, evaluation={"refer": ["3"]})
    run(tmp_path, "mrdf", "stage", "ingest")
    stopped = run(tmp_path, "mrdf", "stage", "validate", status=2).stderr
    assert "evaluation.refer (--refer) names '3'" in stopped


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"refer": "7"}, "names '7', which no case has"),
        ({"refer": "0,1,2"}, "names every class"),
        ({"sensitivity": 0.9}, "needs the classes to refer"),
        ({"refer": "2", "sensitivity": 90}, "above 0 and below 1"),
        ({"ungradable": "gradable"}, "takes COL=VALUE"),
        ({"ungradable": "clarity=no"}, "no column 'clarity'"),
        ({"ungradable": "gradable=poor"}, "names 'poor', which no case has"),
        ({"label": ["label", "Gradable"]}, "a column 'gradable' of their own"),
    ],
)
def test_settings_that_do_not_fit_the_sheet_are_refused(sheet, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        init(tmp_path / "study", str(sheet), preset="cpu", **options)
    assert not (tmp_path / "study").exists()


def test_a_target_called_gradable_is_answered_by_that_column(tmp_path):
    targets = [Target(name="label", classes=["a", "b"]), Target(name="gradable", classes=["no", "yes"])]
    result = Prediction("1", "m", other_targets={"gradable": TargetAnswer(["no"], {"no": 0.9})}, gradable=False)
    write_results(out := tmp_path / "out.csv", [result], Schema(views={"cfp": 1}, targets=targets))
    assert [(row["gradable"], row["p_gradable_no"]) for row in read_rows(out)] == [("False", "0.9")]
    require_replaceable(out)


@pytest.fixture(scope="module")
def screener(trained, tmp_path_factory):
    """The shared bundle, with the rule that `evaluate` fits for screening. Ischemia stands in for a poor image."""
    settings = EvaluationParams(refer=["leakage"], ungradable={"labels": ["ischemia"]})
    folds = sorted((trained / "work/candidates").glob("*/*"))
    fitted = predict_out_of_fold(folds, Dataset.load(trained / paths.DATASET).cases, settings)
    bundle = shutil.copytree(trained / paths.BUNDLE, tmp_path_factory.mktemp("b") / "b", copy_function=shutil.copyfile)
    changes = {"decision": fitted.calibrator.rule, "layout": fitted.runs[0].layout}
    read_manifest(bundle).model_copy(update=changes).save(bundle / MANIFEST)
    return bundle


def test_predictions_refer_what_is_likely_ungradable_or_unreadable(screener, case_files, tmp_path):
    blurred(Image.open(case_files(0)["cfp"]), 0.05).save(tmp_path / "blurred.png")
    rows = [*(case_files(n).values() for n in range(16)), ["blurred.png", *[""] * 4], ["gone.png", *[""] * 4]]
    write_rows(tmp_path / "new.csv", [case_files(0), *rows])
    done = run(tmp_path, "mrdf", "predict", "new.csv", "--model", screener, "--out", "out.csv", status=2)
    *results, unsharp, unread = read_rows(tmp_path / "out.csv")
    graded, poor = ([row for row in results if row["gradable"] == flag] for flag in ("True", "False"))
    assert poor and all(row["review_reason"].startswith("too poor to grade: retake") for row in poor)
    for row in (*poor, unsharp, unread):
        values = [row[name] for name in ("gradable", "prediction", "report", "needs_review", "refer")]
        assert values == ["False", "", "", "True", "True"]
    assert f"1 failed and {len(poor) + 1} could not be graded" in done.stderr
    threshold = read_manifest(screener).decision.referral.threshold
    for row in graded:
        assert float(row["p_refer"]) == pytest.approx(float(row["p_leakage"]), abs=1e-6)
        assert (row["refer"] == "True") == (float(row["p_refer"]) >= threshold or "leakage" in row["prediction"])
    assert {row["refer"] for row in graded} == {"True", "False"}
    require_replaceable(tmp_path / "out.csv")


def test_the_model_card_states_the_operating_point(screener, trained):
    manifest, summary = read_manifest(screener), Summary.load(trained / paths.DATA_SUMMARY)
    card = model_card(manifest, BundleFigures.load(screener / FIGURES), summary, "vit")
    assert f"refers for leakage from a `p_refer` of {manifest.decision.referral.threshold:.3g}" in card
    assert "about 20% of cases" in card and "takes for ischemia" in card


def test_an_eye_that_was_set_aside_is_referred(screener, case_files):
    model = Predictor(screener)

    def with_a_dark_view(number):
        cfp, first, *others = case_files(number).values()
        return model.predict({"cfp": cfp, "ffa": [Image.open(first).point(lambda level: level // 8), *others]})

    number = next(n for n in range(30) if not with_a_dark_view(n).refer)
    model.manifest.columns.modalities["ffa"] = ["early_os", "early_od", "late_os", "late_od"]
    assert with_a_dark_view(number).refer and with_a_dark_view(number).gradable
