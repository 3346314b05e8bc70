"""What release 0.1 stored, from a workspace that it made."""

import tarfile
from contextlib import chdir
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

from mrdf import Predictor
from mrdf.config.params import load_params
from mrdf.core import paths
from mrdf.core.files import file_digest, read_json
from mrdf.core.paths import TEMPLATE
from mrdf.data.checked import CheckedCases
from mrdf.data.images.image_store import ImageStore
from mrdf.data.splits import Splits
from mrdf.registry.cohort import Cohort
from mrdf.registry.lookup import sqlite_uri
from tests.helpers import run, set_params

OWN_STAGE = "\n  notes:\n    # Mine.\n    cmd: echo done\n"


@pytest.fixture
def stored(tmp_path, monkeypatch):
    folder = tmp_path / "study"
    for name, place in (("format_1", folder), ("first_cases", tmp_path)):
        with tarfile.open(Path(__file__).parent / f"stored/{name}.tar.xz") as archive:
            archive.extractall(place)
    run(folder, "git", "init")
    monkeypatch.chdir(folder)
    return folder


def assert_as_before(rows, version):
    for row, expected in zip(rows, read_json(Path(f"predictions_{version}.json")), strict=True):
        assert {name: row[name] for name in expected if name != "model"} == {
            name: pytest.approx(value, abs=1e-5) for name, value in expected.items() if name != "model"
        }


def predictions(model=None):
    predictor = Predictor(model)
    return [result.as_row(predictor.schema) for result in predictor.predict_sheet("../new/cases.csv")]


def test_its_models_answer_as_they_did_before_any_upgrade(stored):
    assert_as_before(predictions(), 1)
    assert_as_before(predictions("models:/mrdf-synthetic/2"), 2)
    assert Predictor().explain({"cfp": "../new/images/synthetic-00000-cfp.jpg"}).views[0].heatmap().shape == (128, 128)
    assert "mrdf upgrade" in run(stored, "mrdf", "stage", "code", status=2).stderr


def test_upgraded_it_keeps_edits_retrains_and_goes_through_the_gate(stored):
    with Path("dvc.yaml").open("a") as file:
        file.write(OWN_STAGE)
    with Path("pipelines/retrain.py").open("a") as file:
        file.write('        summary.append("My own step.")\n')
    params, reference = (
        Path("params.yaml").read_bytes(),
        read_json(Path("work/checked.json"))["cases"][0]["report"].encode(),
    )
    run(stored, "mrdf", "upgrade")
    assert "already" in run(stored, "mrdf", "upgrade").stdout
    assert Path("params.yaml").read_bytes() == params and Path("dvc.yaml").read_text().endswith(OWN_STAGE)
    stages, expected = (YAML(typ="safe").load(folder / "dvc.yaml")["stages"] for folder in (stored, TEMPLATE))
    assert stages == expected | {"notes": {"cmd": "echo done"}}
    assert not any(reference in path.read_bytes() for path in Path(".dvc/cache/files").glob("*/*/*"))

    mlflow.set_tracking_uri(sqlite_uri())
    try:
        model = mlflow.pyfunc.load_model("models:/mrdf-synthetic@champion")
    finally:
        mlflow.set_tracking_uri(None)
    with chdir("../new"):
        rows = model.predict(pd.read_csv("cases.csv")).to_dict("records")
    assert_as_before(rows, 1)

    # Another image size must not switch off the check for shared images.
    set_params(stored, images={"size": 32}, train={"epochs": 1})
    summary = run(stored, "mrdf", "run").stdout
    assert "Against version 1, on 70 hold-out cases" in summary and "Version 3 is refused" in summary
    assert "My own step." in summary and "summary += monitor_service()" in Path("pipelines/retrain.py").read_text()
    assert_as_before(predictions(), 1)
    assert_seen_images_are_known(Predictor().manifest)


def assert_seen_images_are_known(manifest):
    cases, sides = CheckedCases.load(paths.CHECKED).cases[:8], Splits.load(paths.SPLITS).sides
    store, views = ImageStore(paths.CACHE, load_params().images), [view for case in cases for view in case.images]
    for view in views:
        view.path = f"../new/images/{Path(view.path).name}"
        view.digest = file_digest(Path(view.path))
    store.add(views)
    seen = Cohort.load(paths.cohort_path(manifest.id)).shares_images(cases, store, manifest.images)
    assert np.array_equal(seen, [sides[case.id] != "holdout" for case in cases]) and not seen.all()
