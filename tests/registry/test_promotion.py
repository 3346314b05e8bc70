"""The gate, the aliases and the service, on a real registry."""

import shutil
import threading
import time
from dataclasses import replace

import httpx
import pytest
from PIL import Image

from mrdf import Predictor
from mrdf.config.params import load_params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.data.checked import CheckedCases
from mrdf.data.forgotten import Forgotten
from mrdf.data.images.identity import fingerprint
from mrdf.data.splits import Splits
from mrdf.inference.bundle import Manifest
from mrdf.inference.predictor import BundlePredictor
from mrdf.registry.cohort import Cohort
from mrdf.registry.history import BUNDLE_TAG
from mrdf.registry.promotion import run_gate, waiting_versions
from mrdf.registry.refit import register_refit
from mrdf.registry.versions import Registry
from tests.helpers import read_rows, run, serving, uploads, write_rows


@pytest.fixture
def registry(workspace, monkeypatch):
    """Version 1, the champion, is the trained model. Version 2, the challenger, has its classes mixed up."""
    monkeypatch.chdir(workspace)
    registry = Registry.open(load_params())
    first = registry.versions()["1"]
    folder = shutil.copytree("work/bundle", workspace / "mixed", copy_function=shutil.copyfile)
    manifest = Manifest.load(folder / "bundle.json")
    classes = manifest.layout.diagnosis.classes
    manifest.id, classes[:] = "mixed", [*classes[1:], classes[0]]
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


def test_cases_that_came_after_both_versions_count_unless_only_a_review_labelled_them(registry):
    checked, sides = CheckedCases.load(paths.CHECKED), Splits.load(paths.SPLITS).sides
    later = {case.patient for case in checked.cases[:20] if sides[case.id] != "holdout"}
    for path in map(paths.cohort_path, ("mixed", registry.versions()["1"].bundle_id)):
        Cohort.load(path).without(later).save(path)
    for case in checked.cases:
        case.from_review = sides[case.id] == "holdout"
    checked.save(paths.CHECKED)
    (result,) = run_gate(registry, "2", load_params()).comparisons
    assert (result.cases, result.patients) == (sum(case.patient in later for case in checked.cases), len(later))
    assert "only a review has labelled do not count" in result.notes[-1]


def test_a_champion_that_saw_a_forgotten_patient_gives_way_to_any_model_but_an_unfit_one(registry):
    params, first = load_params(), registry.versions()["1"].bundle_id
    Forgotten(bundles={first}).save(paths.FORGOTTEN)
    cohort, cases = Cohort.load(paths.cohort_path(first)), CheckedCases.load(paths.CHECKED).cases
    held_out = sorted({case.patient for case in cases} - set(cohort.patients))
    (cohort | Cohort(patients=held_out[20:])).save(paths.cohort_path("mixed"))
    assert run_gate(registry, "2", params).outcome == "refused" and waiting_versions(registry) == ["2"]
    (cohort | Cohort(patients=held_out[2:])).save(paths.cohort_path("mixed"))
    assert run_gate(registry, "2", params).passed
    assert "trained on a forgotten patient" in registry.versions()["2"].tags["mrdf.crowned"]


def test_a_refit_is_judged_on_its_sites_other_cases_whose_ids_may_be_ours_too(registry, workspace):
    params, parent, cases = load_params(), registry.versions()["1"].bundle_id, CheckedCases.load(paths.CHECKED).cases
    held_out = Splits.load(paths.SPLITS).holdout(cases)
    ours = Cohort.load(paths.cohort_path(parent)).patients
    site = [replace(case, patient_id=patient) for case, patient in zip(held_out[:30], ours, strict=False)]
    manifest = Manifest.load(workspace / "mixed/bundle.json").model_copy(update={"id": "refitted"})
    manifest.save(workspace / "mixed/bundle.json")
    number = register_refit(params, workspace / "mixed", parent, site[:8], site[8:])
    assert (number, registry.aliases()) == ("3", {"champion": "1", "challenger": "2"})
    assert len(Cohort.load(paths.cohort_path("refitted")).patients) == len(ours) + 8
    (result,) = run_gate(registry, number, params).comparisons
    assert result.cases == 22 and "its f1 is lower" in result.refusals
