from collections import defaultdict

import numpy as np
import pytest

from mrdf.config.params import SplitParams
from mrdf.core.errors import InputError
from mrdf.data.dataset import label_matrix
from mrdf.data.splits import make_splits
from tests.helpers import case, dataset_of

PARAMS = SplitParams(holdout=0.15)


def clinic(seed, count=400, multi_label=False):
    rng, shares, cases = np.random.default_rng(seed), np.array([0.5, 0.3, 0.14, 0.06]), []
    for number in range(count):
        patient = rng.choice(["{}", "00{}", "{}.0"]).format(rng.integers(300))
        labels = np.flatnonzero(rng.random(4) < shares) if multi_label else [rng.choice(4, p=shares)]
        copied = f"copy {rng.integers(8)}" if rng.random() < 0.04 else None
        cases.append(case(number, patient, map(int, labels), copied))
    return dataset_of(cases, 4, multi_label)


@pytest.mark.parametrize("seed", range(20))
def test_no_patient_or_image_is_on_two_sides(seed):
    dataset = clinic(seed, multi_label=seed % 2)
    splits = make_splits(dataset, PARAMS)
    scored = []
    for fold in (*PARAMS.folds, None):
        parts, sides = splits.parts(dataset, fold), defaultdict(set)
        for side, cases in vars(parts).items():
            assert cases
            for own in cases:
                for link in (int(float(own.patient_id)), *own.pixel_hashes):
                    sides[link].add(side)
        assert all(len(found) == 1 for found in sides.values())
        assert not any(splits.sides[own.id] in ("holdout", "excluded") for own in parts.fit + parts.validation)
        scored += [own.id for own in parts.scored]
    assert sorted(scored) == [name for name, side in splits.sides.items() if side != "excluded"]


@pytest.mark.parametrize("seed", range(10))
def test_no_holdout_patient_moves_as_data_grows(seed):
    def held(dataset, split_seed):
        sides = make_splits(dataset, SplitParams(holdout=0.15, seed=split_seed)).sides
        return {name for name, side in sides.items() if side == "holdout" and name < "c0200"}

    assert held(clinic(seed, 200), 0) == held(clinic(seed, 600), seed) != set()


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_folds_are_even_in_size_and_in_every_class(seed, multi_label):
    dataset = clinic(seed, multi_label=multi_label)
    splits = make_splits(dataset, SplitParams())
    folds = [splits.parts(dataset, fold).scored for fold in range(5)]
    counts = np.array([[*label_matrix(cases, 4).sum(0), len(cases)] for cases in folds])
    assert (np.abs(counts - counts.mean(0)) <= np.maximum(2, 0.1 * counts.mean(0))).all(), counts


def test_a_training_case_that_shares_a_held_out_image_is_excluded():
    dataset = dataset_of([case(number, labels=[number % 2]) for number in range(60)])
    sides = make_splits(dataset, PARAMS).sides
    held, other = (next(own for own in dataset.cases if sides[own.id] == side) for side in ("holdout", "0"))
    other.pixel_hashes = held.pixel_hashes
    sides = make_splits(dataset, PARAMS).sides
    assert (sides[held.id], sides[other.id]) == ("holdout", "excluded")


def test_the_sheets_own_split_is_followed():
    sides = ["train"] * 14 + ["val"] * 2 + ["test"] * 4
    dataset = dataset_of([case(number, labels=[number % 2], split=side) for number, side in enumerate(sides)])
    splits = make_splits(dataset, SplitParams(folds=[0], holdout=0.15))
    assert list(splits.sides.values()) == sides
    assert [len(cases) for cases in vars(splits.parts(dataset, 0)).values()] == [14, 2, 4]
    assert splits.parts(dataset, None).scored == dataset.cases[16:]
    with pytest.raises(InputError, match=r"must be \[0\]"):
        make_splits(dataset, SplitParams())


def test_too_few_patients():
    with pytest.raises(InputError, match="Too few patients: 3"):
        make_splits(dataset_of([case(number, f"p{number % 3}") for number in range(30)]), SplitParams())


def test_leave_one_site_out_keeps_a_travelling_patient_at_one_site():
    dataset = dataset_of([case(number, f"p{number % 29}", [number % 2]) for number in range(30)])
    sites = {own.id: ["North", "south", "West"][number // 10] for number, own in enumerate(dataset.cases)}
    sides = make_splits(dataset, SplitParams(folds=[0, 1, 2]), sites).sides
    assert list(sides.values()) == ["0"] * 10 + ["1"] * 10 + ["2"] * 9 + ["excluded"]
    with pytest.raises(InputError, match="has 3 values"):
        make_splits(dataset, SplitParams(), sites)
