"""train.start_from: whom that version trained on is never scored."""

import pytest

from mrdf.config.params import load_params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.data.checked import CheckedCases
from mrdf.data.forgotten import Forgotten
from mrdf.data.images.identity import fingerprint
from mrdf.data.splits import Splits
from mrdf.inference.bundle import read_manifest
from mrdf.registry.cohort import Cohort
from mrdf.workflow.stages import split
from tests.helpers import set_params


def split_from(reference, workspace):
    set_params(workspace, train={"start_from": reference})
    split.run(load_params())
    return Splits.load(paths.SPLITS).sides


def test_its_patients_train_every_fold_and_leave_the_hold_out(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    cases, before = CheckedCases.load(paths.CHECKED).cases, Splits.load(paths.SPLITS).sides
    start = read_manifest(paths.BUNDLE).id
    with pytest.raises(InputError, match="trained on nearly all of these patients"):
        split_from("champion", workspace)
    with pytest.raises(InputError, match=r"train\.start_from.*has no version 7"):
        split_from(7, workspace)

    by_image = next(case for case in cases[100:] if before[case.id] != "holdout")
    patients = {case.patient for case in cases[:60]}
    Cohort(patients=sorted(patients), fingerprints=[fingerprint(next(by_image.images).source)]).save(
        paths.cohort_path(start)
    )
    sides = split_from(1, workspace)
    for case in cases:
        is_seen, is_held_out = case.patient in patients | {by_image.patient}, before[case.id] == "holdout"
        expected = [[("0", "1"), ("holdout",)], [("train",), ("excluded",)]][is_seen][is_held_out]
        assert sides[case.id] in expected
    child = Cohort(patients=["new"]).continuing(paths.START / "1", read_manifest(paths.START / "1").id)
    assert set(child.patients) == patients | {"new"} and child.parent == start

    Forgotten(bundles={start}).save(paths.FORGOTTEN)
    with pytest.raises(InputError, match="has been forgotten"):
        split_from("champion", workspace)
