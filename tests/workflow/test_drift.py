import pytest

from mrdf.core import paths
from mrdf.data.checked import CheckedCases
from mrdf.data.images.image_store import ImageStore
from mrdf.data.splits import Splits
from mrdf.registry.cohort import Cohort
from mrdf.workflow.drift import drift_table, profile
from tests.helpers import case, fundus, schema_of, store_of


def test_the_new_cases_are_those_that_the_champion_did_not_train_on(workspace, predictor, monkeypatch):
    monkeypatch.chdir(workspace)
    champion = predictor.manifest
    assert drift_table(champion) is None
    cases = Splits.load(paths.SPLITS).on(CheckedCases.load(paths.CHECKED).cases, "0", "1")
    old = [member for member in cases if "drusen" not in member.labels["labels"]]
    (store := ImageStore(paths.CACHE, champion.images)).add([])
    Cohort.of(old, store).save(paths.cohort_path(champion.id))
    table = drift_table(champion)
    assert table.header[1:] == [f"The champion's {len(old)} cases", f"{len(cases) - len(old)} new cases"]
    assert ["labelled drusen", "0.0%", "100.0%"] in table.rows


def test_another_camera_and_absent_views_show(predictor, tmp_path):
    cases = [case(n) for n in range(4)]
    store = store_of(tmp_path, {member.id: fundus(n, (48, 48), colour=(0, 60, 240)) for n, member in enumerate(cases)})
    cases[0].views["cfp"] = [None]
    shares = profile(cases, schema_of(), store, predictor.manifest)
    assert (shares["cfp: views absent"], shares["cfp: unlike its images"]) == (0.25, 1)
    assert shares["cfp: brightness"] == pytest.approx(0.24, abs=0.03)
