"""The hold-out and the folds. A patient, and patients who share an image, stay on one side."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from natsort import natsorted

from mrdf.config.preparation_params import SplitParams
from mrdf.core.errors import InputError
from mrdf.core.files import Record
from mrdf.core.union_find import connected_components
from mrdf.data.case import Case
from mrdf.data.dataset import Dataset
from mrdf.data.names import folded
from mrdf.data.schema import Schema

HELD_OUT = ("holdout", "test")
# A tenth of the training cases; of a small set up to a quarter, to reach the wanted number.
VALIDATION_SHARES, WANTED_VALIDATION_CASES, MIN_VALIDATION_CASES = (0.1, 0.25), 8, 2
MIN_UNSEEN_A_FOLD = 5


class TooFewCases(InputError):
    """Nothing is wrong with the data that more of it would not mend."""


class AllSeen(Exception):
    """The starting weights leave too few patients to score on."""


@dataclass
class Partition:
    """`train` moves the weights, `validation` may steer training, and `test` is predicted."""

    train: list[Case]
    validation: list[Case]
    test: list[Case]


class Splits(Record):
    sides: dict[str, str]
    """By case id: a fold's number, holdout, excluded, or train for every fold; or the sheet's train, val or test."""
    seed: int
    starts: dict[str, str] = {}
    """The id of the bundle that each train.start_from was resolved to, so that DVC sees when it changes."""

    def on(self, cases: Sequence[Case], *sides: str) -> list[Case]:
        return [case for case in cases if self.sides.get(case.id) in sides]

    def holdout(self, cases: Sequence[Case]) -> list[Case]:
        return self.on(cases, *HELD_OUT)

    def partition(self, dataset: Dataset, fold: int | None, validate: bool) -> Partition:
        """One fold's cases; with None, the final model's, which has no test cases.

        The sheet's own split has no other folds to calibrate on, so its one fold always has validation cases.
        """
        cases, test = dataset.cases, self.on(dataset.cases, "test", str(fold)) if fold is not None else []
        if test and self.sides[test[0].id] == "test":
            if validation := self.on(cases, "val"):
                return Partition(self.on(cases, "train"), validation, test)
            validate = True
        train = [case for case in cases if self.sides[case.id] not in (str(fold), *HELD_OUT, "excluded")]
        if not validate:
            return Partition(train, [], test)
        share = float(np.clip(WANTED_VALIDATION_CASES / max(len(train), 1), *VALIDATION_SHARES))
        parts = stratify(train, dataset.layout, [1 - share, share], self.seed)
        return Partition(list(compress(train, parts == 0)), list(compress(train, parts == 1)), test)


def linked_groups(cases: Sequence[Case]) -> np.ndarray:
    """A number for each case, equal for cases joined by a patient or a copy of an image, however indirectly."""
    first: dict[str, int] = {}
    links = (
        (index, first.setdefault(shared, index))
        for index, case in enumerate(cases)
        for shared in (f"patient {case.patient}", *case.identities)
    )
    return np.unique(connected_components(len(cases), links), return_inverse=True)[1]


def stratify(cases: Sequence[Case], schema: Schema, shares: Sequence[float], seed: int) -> np.ndarray:
    """Each case's part, by iterative stratification over linked groups: the rarest classes are dealt first."""
    groups = linked_groups(cases)
    count = len(set(groups))
    if count < len(shares):
        raise TooFewCases(
            f"Too few patients: {count} cannot be split into {len(shares)} parts for training, validation and "
            "scoring. Patients who share an image count as one. Add cases, or lower split.folds or split.holdout."
        )
    # The last column counts cases, as a class that everyone has.
    totals = np.zeros((count, schema.num_classes + 1))
    np.add.at(totals, groups, np.column_stack([schema.truth(cases)[0], np.ones(len(cases))]))
    frequency = totals.sum(0)
    rarest = np.where(totals > 0, frequency, np.inf).argmin(1)
    lot = np.random.default_rng(seed).random(count)
    wanted = np.outer(shares, frequency)
    part = np.zeros(count, int)
    for group in np.lexsort((lot, -totals[:, -1], frequency[rarest])):
        need = (wanted / frequency.clip(min=1)) @ totals[group]
        part[group] = np.lexsort((need, wanted[:, rarest[group]].round(6)))[-1]
        wanted[part[group]] -= totals[group]
    for empty in sorted(set(range(len(shares))) - set(part)):
        fullest = np.flatnonzero(part == np.bincount(part).argmax())
        part[fullest[frequency[rarest[fullest]].argmax()]] = empty
    return part[groups]


def is_held_out(patient: str, share: float) -> bool:
    """By the patient alone, not by a seed or the other cases, so that nobody changes sides."""
    return int.from_bytes(hashlib.sha256(patient.encode()).digest()[:8]) < share * 2**64


def make_splits(
    dataset: Dataset, params: SplitParams, sites: dict[str, str] | None = None, seen: Collection[str] = ()
) -> Splits:
    """`sites` gives each case's value of split.leave_out, by case id.

    `seen` are the ids of cases that the starting weights were trained on. They are never scored.
    """
    cases, folds = dataset.cases, len(params.folds)
    given = any(case.split for case in cases)
    if given != (folds == 1):
        raise InputError(
            "params.yaml: split.folds must be [0] when the sheet has a split column, and list two folds or "
            f"more when it has none. It lists {folds}."
        )
    sides = {
        case.id: case.split or ("holdout" if is_held_out(case.patient, params.holdout) else "train") for case in cases
    }
    splits = Splits(sides=sides, seed=params.seed)
    _exclude_copies(cases, splits)
    unscored = _linked_to(cases, seen)
    for case_id in unscored:
        splits.sides[case_id] = "train" if splits.sides[case_id] in ("train", "val") else "excluded"
    if unscored and given and "test" not in splits.sides.values():
        raise AllSeen
    if given and (lacking := {"train", "test"} - set(splits.sides.values())):
        raise InputError(f"The sheet's split column has no {' or '.join(sorted(lacking))} cases. Add some.")
    if not given:
        train = [case for case in splits.on(cases, "train") if case.id not in unscored]
        if unscored and len(set(linked_groups(train))) < MIN_UNSEEN_A_FOLD * folds:
            raise AllSeen
        parts = (
            _by_site(train, sites, folds)
            if sites
            else stratify(train, dataset.layout, [1 / folds] * folds, params.seed)
        )
        splits.sides |= {case.id: str(part) for case, part in zip(train, parts, strict=True)}
    return splits


def require_validation_cases(dataset: Dataset, splits: Splits, folds: Sequence[int], validate: bool) -> None:
    """Too few patients should stop the run before training, not in the middle of it."""
    for fold in folds:
        if 0 < (count := len(splits.partition(dataset, fold, validate).validation)) < MIN_VALIDATION_CASES:
            raise (InputError if "val" in splits.sides.values() else TooFewCases)(
                f"Fold {fold} has a validation part of {count} case, too few to choose an epoch or to calibrate on. "
                "Add cases. If the sheet has a split column, mark more cases as val, or none."
            )


def _linked_to(cases: Sequence[Case], case_ids: Collection[str]) -> set[str]:
    if not case_ids:
        return set()
    groups = linked_groups(cases)
    linked = np.isin(groups, groups[[case.id in case_ids for case in cases]])
    return {case.id for case in compress(cases, linked)}


def _by_site(cases: Sequence[Case], sites: dict[str, str], folds: int) -> list[int | str]:
    """A patient seen at two sites stays with the first case's; their other cases are excluded.

    A reviewed case that no sheet lists has no site: it goes with its patient, or else trains every fold.
    """
    home: dict[int, str] = {}
    groups = linked_groups(cases)
    seen_at = [None if case.from_review and not sites[case.id] else folded(sites[case.id]) for case in cases]
    stays = [site is None or home.setdefault(group, site) == site for group, site in zip(groups, seen_at, strict=True)]
    names = natsorted(set(home.values()))
    if len(names) != folds:
        raise InputError(
            f"params.yaml: the column in split.leave_out has {len(names)} values outside the hold-out, so "
            f"split.folds must list as many folds. It lists {folds}."
        )
    parts = {group: names.index(site) for group, site in home.items()}
    return [parts.get(group, "train") if stay else "excluded" for group, stay in zip(groups, stays, strict=True)]


def _exclude_copies(cases: Sequence[Case], splits: Splits) -> None:
    """Of two sides that share an image, the one that is scored keeps its case."""
    guarded: set[str] = set()
    for side in (*HELD_OUT, "val", "train"):
        members = splits.on(cases, side)
        splits.sides.update({case.id: "excluded" for case in members if guarded & case.identities})
        guarded.update(*(case.identities for case in members))
