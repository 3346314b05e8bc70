from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from mrdf.config.preparation_params import SplitParams
from mrdf.core.errors import InputError
from mrdf.data.splits import make_splits, require_validation_cases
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


ROWS = st.tuples(st.integers(0, 60), st.sets(st.integers(0, 3)), st.none() | st.integers(0, 5))


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.lists(ROWS, min_size=30, max_size=90), st.integers(2, 4), st.sampled_from([0, 0.2]), st.booleans(), st.randoms()
)
def test_no_patient_or_image_is_on_two_sides_and_every_case_is_scored_once(rows, folds, holdout, validate, random):
    cases = [
        case(number, random.choice(["{}", "00{}", "{}.0"]).format(patient), labels, copy and f"copy {copy}")
        for number, (patient, labels, copy) in enumerate(rows)
    ]
    dataset = dataset_of(cases, 4, multi_label=True)
    try:
        splits = make_splits(dataset, SplitParams(folds=list(range(folds)), holdout=holdout))
        partitions = [splits.partition(dataset, fold, validate) for fold in (*range(folds), None)]
    except InputError as error:
        assert "Too few patients" in str(error)
        reject()
    for partition in partitions:
        sides = defaultdict(set)
        for side, members in (vars(partition) | {"holdout": splits.holdout(cases)}).items():
            for member in members:
                for link in (int(float(member.patient_id)), *member.identities):
                    sides[link].add(side)
        assert all(len(seen_on) == 1 for seen_on in sides.values())
        assert partition.train and bool(partition.validation) == validate
    scored = [
        member.id for members in (splits.holdout(cases), *(each.test for each in partitions)) for member in members
    ]
    assert sorted(scored) == [name for name, side in splits.sides.items() if side != "excluded"]


def test_a_validation_part_of_one_case_is_refused():
    sides = ["train"] * 14 + ["val"] + ["test"] * 4
    dataset = dataset_of([case(number, labels=[number % 2], split=side) for number, side in enumerate(sides)])
    with pytest.raises(InputError, match="validation part of 1 case"):
        require_validation_cases(dataset, make_splits(dataset, SplitParams(folds=[0])), [0], validate=False)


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
    folds = [splits.partition(dataset, fold, False).test for fold in range(5)]
    counts = np.array([[*dataset.layout.truth(cases)[0].sum(0), len(cases)] for cases in folds])
    assert (np.abs(counts - counts.mean(0)) <= np.maximum(2, 0.1 * counts.mean(0))).all(), counts


def test_a_training_case_that_shares_a_held_out_image_is_excluded():
    dataset = dataset_of([case(number, labels=[number % 2]) for number in range(60)])
    sides = make_splits(dataset, PARAMS).sides
    held, other = (next(member for member in dataset.cases if sides[member.id] == side) for side in ("holdout", "0"))
    other.views = held.views
    sides = make_splits(dataset, PARAMS).sides
    assert (sides[held.id], sides[other.id]) == ("holdout", "excluded")


def test_the_sheets_own_split_is_followed():
    sides = ["train"] * 14 + ["val"] * 2 + ["test"] * 4
    dataset = dataset_of([case(number, labels=[number % 2], split=side) for number, side in enumerate(sides)])
    splits = make_splits(dataset, SplitParams(folds=[0], holdout=0.15))
    assert list(splits.sides.values()) == sides
    assert [len(cases) for cases in vars(splits.partition(dataset, 0, False)).values()] == [14, 2, 4]
    assert splits.holdout(dataset.cases) == dataset.cases[16:]
    with pytest.raises(InputError, match=r"must be \[0\]"):
        make_splits(dataset, SplitParams())


def test_too_few_patients():
    with pytest.raises(InputError, match="Too few patients: 3"):
        make_splits(dataset_of([case(number, f"p{number % 3}") for number in range(30)]), SplitParams())


def test_leave_one_site_out_keeps_a_travelling_patient_at_one_site():
    dataset = dataset_of([case(number, f"p{number % 29}", [number % 2]) for number in range(30)])
    sites = {member.id: ["North", "south", "West"][number // 10] for number, member in enumerate(dataset.cases)}
    sides = make_splits(dataset, SplitParams(folds=[0, 1, 2]), sites).sides
    assert list(sides.values()) == ["0"] * 10 + ["1"] * 10 + ["2"] * 9 + ["excluded"]
    with pytest.raises(InputError, match="has 3 values"):
        make_splits(dataset, SplitParams(), sites)
