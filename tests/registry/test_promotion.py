"""The gate, the aliases and the service, on a real registry."""

import shutil
import threading
import time

import httpx
import numpy as np
import onnx
import pytest
from PIL import Image

from mrdf import Predictor
from mrdf.config.params import load_params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import file_digest
from mrdf.data.checked import CheckedCases
from mrdf.data.images.identity import fingerprint
from mrdf.data.splits import Splits
from mrdf.inference.bundle import Manifest
from mrdf.inference.predictor import BundlePredictor
from mrdf.registry.cohort import Cohort
from mrdf.registry.history import BUNDLE_TAG
from mrdf.registry.promotion import run_gate
from mrdf.registry.versions import Registry
from tests.helpers import read_rows, run, serving, uploads, write_rows


@pytest.fixture
def registry(workspace, monkeypatch):
    """Version 1, the champion, is the trained model. Version 2, the challenger, has its classes mixed up."""
    monkeypatch.chdir(workspace)
    registry = Registry.open(load_params())
    first = registry.versions()["1"]
    folder = shutil.copytree("work/bundle", workspace / "mixed", copy_function=shutil.copyfile)
    fusion = onnx.load(folder / "fusion.onnx")
    (weight,) = (tensor for tensor in fusion.graph.initializer if tensor.name.endswith("classifier.weight"))
    weight.CopyFrom(onnx.numpy_helper.from_array(np.roll(onnx.numpy_helper.to_array(weight), 1, 0), weight.name))
    onnx.save(fusion, folder / "fusion.onnx")
    manifest = Manifest.load(folder / "bundle.json")
    manifest.id, manifest.files["fusion.onnx"] = "mixed", file_digest(folder / "fusion.onnx")
    manifest.save(folder / "bundle.json")
    shutil.copy(paths.cohort_path(first.tags[BUNDLE_TAG]), paths.cohort_path("mixed"))
    registry.set_alias("challenger", registry.add(folder, "mixed", first.run_id, {"beats_trivial": "true"}, ""))
    return registry


def test_refusal_override_rollback_and_a_service_that_follows(registry, workspace, case_files):
    assert "f1 is lower" in run(workspace, "mrdf", "promote", status=1).stdout
    assert "--reason" in run(workspace, "mrdf", "promote", "--force", status=2).stderr
    assert registry.aliases() == {"champion": "1", "challenger": "2"}
    before, answers, stop = Predictor().predict(case_files(0)), [], threading.Event()
    with serving(workspace) as service:

        def client():
            while not stop.wait(0.05):
                answers.append(httpx.post(f"{service}/predict", files=uploads(case_files(0))))

        thread = threading.Thread(target=client)
        thread.start()
        run(workspace, "mrdf", "promote", "2", "--force", "--reason", "a drill")
        for _ in range(300):
            if answers[-1].headers["X-Model-Version"].endswith("/2"):
                break
            time.sleep(0.1)
        assert thread.is_alive()
        stop.set()
        thread.join()
    assert {answer.status_code for answer in answers} == {200}
    assert [answers[i].json()["model"] for i in (0, -1)] == ["mrdf-synthetic/1", "mrdf-synthetic/2"]
    assert "Forced: a drill" in run(workspace, "mrdf", "models").stdout
    run(workspace, "mrdf", "rollback")
    assert Predictor().predict(case_files(0)) == before
    with pytest.raises(InputError, match="no previous champion"):
        registry.roll_back()


def test_a_better_model_is_promoted_but_only_on_patients_that_neither_has_seen(registry, workspace):
    params = load_params()
    registry.set_champion("2", "for the test")
    verdict = run_gate(registry, "1", params)
    held = [row for row in read_rows(workspace / "results/splits.csv") if row["fold"] == "holdout"]
    assert verdict.passed and verdict.comparisons[0].cases == len(held)
    assert (registry.aliases()["champion"], registry.aliases()["previous"]) == ("1", "2")
    assert any("95% interval" in text for text in registry.versions()["1"].tags.values())

    registry.set_champion("2", "for the test")
    seen = [f"synthetic-p{int(row['patient_id'][-5:])}" for row in held[4:]]
    Cohort(patients=seen).save(paths.cohort_path("mixed"))
    verdict = run_gate(registry, "1", params)
    assert verdict.comparisons[0].cases == 4 and registry.versions()["1"].tags["mrdf.gate"] == "deferred"
    assert registry.aliases()["champion"] == "2"


def test_matching_a_weak_champion_is_not_enough_after_a_stronger_one(registry, workspace):
    registry.set_champion("2", "for the test")
    third = registry.add(workspace / "mixed", "mixed", registry.versions()["1"].run_id, {}, "")
    verdict = run_gate(registry, third, load_params())
    assert [(result.against, result.refusals) for result in verdict.comparisons] == [
        ("2", []),
        ("1", ["its f1 is lower"]),
    ]


def test_a_held_out_photograph_that_a_version_saw_as_a_smaller_copy_is_not_judged_on(registry, tmp_path):
    params = load_params()
    cases = Splits.load(paths.SPLITS).holdout(CheckedCases.load(paths.CHECKED).cases)
    Image.open(cases[0].views["cfp"][0].path).resize((112, 112)).save(tmp_path / "copy.jpg", quality=70)
    Cohort(patients=[], fingerprints=[fingerprint(tmp_path / "copy.jpg")]).save(paths.cohort_path("mixed"))
    params.images.size = 32
    assert run_gate(registry, "2", params).comparisons[0].cases == len(cases) - 1


def test_a_patient_whose_other_eye_a_version_saw_under_its_own_id_is_not_judged_on(registry):
    cases = Splits.load(paths.SPLITS).holdout(CheckedCases.load(paths.CHECKED).cases)
    Cohort(patients=[f"{cases[0].patient}_left"]).save(paths.cohort_path("mixed"))
    others = [case for case in cases if case.patient != cases[0].patient]
    assert run_gate(registry, "2", load_params()).comparisons[0].cases == len(others) < len(cases)


def test_the_two_versions_take_each_case_in_turn(registry, monkeypatch):
    order, predict = [], BundlePredictor.try_predict
    monkeypatch.setattr(
        BundlePredictor,
        "try_predict",
        lambda self, case: order.append(self.manifest.id == "mixed") or predict(self, case),
    )
    run_gate(registry, "2", load_params())
    assert order[:8] == [True, False, False, True] * 2


def test_after_a_failed_run_the_gate_names_the_cause_and_does_not_refuse(registry, workspace):
    held = {row["case_id"] for row in read_rows(paths.SPLITS_TABLE) if row["fold"] == "holdout"}
    rows = [row for row in read_rows(paths.PHANTOM / "cases.csv") if row["case_id"] != min(held)]
    rows[0]["labels"] = ""
    write_rows(paths.PHANTOM / "cases.csv", [list(rows[0]), *(row.values() for row in rows)])
    run(workspace, "dvc", "repro", "split", status=255)
    assert "dvc repro split" in run(workspace, "mrdf", "promote", status=2).stderr
    assert "mrdf.gate" not in registry.versions()["2"].tags
