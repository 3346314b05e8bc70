"""`mrdf evaluate`, as a user runs it."""

import shutil
import sys
from contextlib import chdir

import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from mrdf import Predictor
from mrdf.cli.app import app
from mrdf.core.errors import InputError
from mrdf.core.files import read_json
from mrdf.data.phantom import DISCS
from tests.helpers import read_rows, run, write_rows

WITHOUT_THE_TRAIN_EXTRA = """
import sys
from mrdf.cli.app import TRAIN_EXTRA, main

class Absent:
    def find_spec(self, name, *_):
        if name in TRAIN_EXTRA | {"onnx", "sqlalchemy"}:
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Absent())
main()
"""


def write_sheet(path, rows):
    return write_rows(path, [list(rows[0]), *(row.values() for row in rows)])


@pytest.fixture
def sides(trained):
    """The phantom's rows that were trained on, and those that were not."""
    held = {row["case_id"] for row in read_rows(trained / "results/splits.csv") if row["fold"] == "holdout"}
    rows = read_rows(trained / "data/phantom/cases.csv")
    rows = [row | {view: str(trained / "data/phantom" / row[view]) for view in DISCS} for row in rows]
    return [row for row in rows if row["case_id"] not in held], [row for row in rows if row["case_id"] in held]


@pytest.fixture
def evaluate(bundle, tmp_path):
    def command(rows, *options, model=bundle):
        arguments = [write_sheet(tmp_path / "site.csv", rows), "--model", model, "--out", "out", *options]
        with chdir(tmp_path):
            return CliRunner().invoke(app, ["evaluate", *map(str, arguments)], catch_exceptions=False).output

    return command


def test_the_base_install_scores_the_unseen_cases_and_counts_the_rest(bundle, sides, tmp_path):
    seen, unseen = sides
    Image.open(seen[4]["cfp"]).save(tmp_path / "copy.jpg", quality=80)
    rows = [
        *unseen,
        *seen[:2],
        unseen[0],
        unseen[1] | {"case_id": "a later visit", "patient_id": seen[2]["patient_id"]},
        dict.fromkeys(seen[4], "") | {"case_id": "a copy", "patient_id": "x", "cfp": "copy.jpg", "labels": "normal"},
        unseen[2] | {"case_id": "lost", "cfp": "lost.jpg"},
        unseen[3] | {"case_id": "unknown", "labels": "melanoma"},
        unseen[4] | {"case_id": "unlabelled", "labels": ""},
    ]
    ages = {row["case_id"]: 35 + number % 50 for number, row in enumerate(rows)}
    write_sheet(tmp_path / "site.csv", [row | {"Age": ages[row["case_id"]]} for row in rows])
    command, out = ["evaluate", "site.csv", "--model", bundle, "--by=age", "--out=out"], tmp_path / "out"
    said = run(tmp_path, sys.executable, "-c", WITHOUT_THE_TRAIN_EXTRA, *command).stdout
    assert all(words in said for words in ("calibration", "operating point", "melanoma", "--other-patients"))

    metrics, predictions = read_json(out / "metrics.json"), read_rows(out / "predictions.csv")
    assert (metrics["cases"], metrics["seen_in_training"]) == (len(unseen), 4)
    assert [row["case_id"] for row in predictions] == [row["case_id"] for row in unseen]
    reasons = {row["case_id"]: row["reason"] for row in read_rows(out / "left_out.csv")}
    assert len(reasons) == 8 and "image" in reasons["a copy"] and "the id" in reasons["a later visit"]
    classes = [name.removeprefix("p_") for name in predictions[0] if name.startswith("p_")]
    truth = [[name in row["labels"].split(";") for name in classes] for row in unseen]
    auroc = roc_auc_score(truth, [[float(row[f"p_{name}"]) for name in classes] for row in predictions])
    figures, holdout = metrics["targets"]["labels"], read_json(bundle / "figures.json")["holdout"]
    assert figures["auroc"]["low"] < figures["auroc"]["value"] == pytest.approx(auroc, abs=1e-5)
    for name in ("f1", "accuracy", "kappa"):
        assert figures[name]["value"] == pytest.approx(holdout["targets"]["labels"]["metrics"][name])
    groups = metrics["by"]["age"]
    assert sum(group["cases"] for group in groups.values()) == len(unseen)
    name, group = next(iter(groups.items()))
    assert group["cases"] == sum(ages[row["case_id"]] < int(name.removeprefix("under ")) for row in unseen)
    page = (out / "report.html").read_text()
    assert all(text in page for text in ("By age", "The worst errors", "mrdf-synthetic/", "Synthetic data"))


def test_away_from_its_workspace_it_says_that_it_cannot_know(evaluate, bundle, sides, tmp_path):
    model = shutil.copytree(bundle, tmp_path / "model")
    rows = [
        {
            "case_id": row["case_id"],
            "modality": view[:3],
            "path": row[view],
            "Dx": row["labels"].replace("normal", "ok"),
        }
        for row in sides[0][:6]
        for view in DISCS
    ]
    said = evaluate(rows, "--labels=Dx", "--rename", "ok=normal", model=model)
    assert "cannot be known whether the model was trained" in said and "does not know" not in said
    metrics = read_json(tmp_path / "out/metrics.json")
    assert (metrics["cases"], metrics["seen_in_training"]) == (6, None)
    assert {row["views_used"] for row in read_rows(tmp_path / "out/predictions.csv")} == {";".join(DISCS)}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"labels": None}, [], "no column 'labels' with the labels"),
        ({}, ["--by=agee"], "no column 'agee'"),
        ({"labels": "melanoma"}, [], "No case is left to score"),
        ({}, ["--rename=ok=norml"], "no class 'norml'"),
        ({}, ["--refit"], "needs 40 labelled patients"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(evaluate, sides, tmp_path, change, options, message):
    rows = [{name: cell for name, cell in (row | change).items() if cell is not None} for row in sides[1][:2]]
    with pytest.raises(InputError, match=message):
        evaluate(rows, *options)
    assert not (tmp_path / "out").exists()


def test_a_sheet_of_training_cases_is_refused(evaluate, sides):
    with pytest.raises(InputError, match="No case is left to score: 3 are of patients with an image"):
        evaluate(sides[0][:3])


def test_it_overwrites_no_file_of_the_users(evaluate, sides, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/predictions.csv").write_text("Mine.")
    with pytest.raises(InputError, match="would overwrite"):
        evaluate(sides[1])
    assert (tmp_path / "out/predictions.csv").read_text() == "Mine."


def test_a_refit_learns_the_sites_own_rates_and_is_scored_on_its_other_cases(evaluate, bundle, sides, tmp_path):
    model = shutil.copytree(bundle, tmp_path / "model")
    # This site calls every eye ischaemic, but for a few.
    rows = [
        {"case_id": row["case_id"], "cfp": row["cfp"], "labels": "ischemia" if number % 10 else "drusen"}
        for number, row in enumerate(sides[1][:50])
    ]
    said = evaluate(rows, "--refit", model=model)
    assert "as refitted for this site" in said and "Only its parent's workspace" in said
    scored, fitted = (read_rows(tmp_path / "out" / name) for name in ("predictions.csv", "left_out.csv"))
    assert sorted(row["case_id"] for row in scored + fitted) == [row["case_id"] for row in rows]
    assert 23 <= len(fitted) <= 27 and {row["reason"] for row in fitted} == {"were used for the refit"}
    old, new, image = Predictor(model), Predictor(tmp_path / "out/bundle"), {"cfp": rows[1]["cfp"]}
    assert new.predict(image).probabilities["ischemia"] > old.predict(image).probabilities["ischemia"]
    assert new.manifest.id != old.manifest.id and new.manifest.files == old.manifest.files
    figures = read_json(tmp_path / "out/bundle/figures.json")
    assert figures["holdout"] is None and figures["site"]["cases"] == len(scored)
