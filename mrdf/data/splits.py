"""The hold-out and the folds. A patient, and patients who share an image, stay on one side."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from natsort import natsorted

from mrdf.config.params import SplitParams
from mrdf.core.errors import InputError
from mrdf.core.files import Record
from mrdf.data.dataset import Case, Dataset, label_matrix
from mrdf.data.names import folded

HELD_OUT = ("holdout", "test")
VALIDATION_SHARE = 0.1


@dataclass
class Parts:
    """`fit` moves the weights; `validation` chooses the epoch, thresholds and temperature."""

    fit: list[Case]
    validation: list[Case]
    scored: list[Case]


class Splits(Record):
    sides: dict[str, str]
    """By case id: a fold's number, holdout or excluded; or the sheet's train, val or test."""
    seed: int

    def parts(self, dataset: Dataset, fold: int | None) -> Parts:
        """One fold's cases; with None, the final model's, whose scored cases are the hold-out."""
        by_side = defaultdict(list)
        for case in dataset.cases:
            by_side[self.sides[case.id]].append(case)
        if fold is not None and by_side["val"]:
            return Parts(by_side["train"], by_side["val"], by_side["test"])
        scored = HELD_OUT if fold is None or by_side["test"] else (str(fold),)
        training = [case for case in dataset.cases if self.sides[case.id] not in (*scored, *HELD_OUT, "excluded")]
        part = stratified(training, len(dataset.layout.classes), [1 - VALIDATION_SHARE, VALIDATION_SHARE], self.seed)
        fit, validation = ([case for case, own in zip(training, part, strict=True) if own == i] for i in (0, 1))
        return Parts(fit, validation, [case for side in scored for case in by_side[side]])


def linked_groups(cases: Sequence[Case]) -> np.ndarray:
    """A number a case, equal for cases joined by a patient or an identical image, however indirectly."""
    parent = list(range(len(cases)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    first: dict[str, int] = {}
    for index, case in enumerate(cases):
        for link in (f"patient {case.patient}", *case.pixel_hashes):
            low, high = sorted((root(index), root(first.setdefault(link, index))))
            parent[high] = low
    return np.unique([root(index) for index in range(len(cases))], return_inverse=True)[1]


def stratified(cases: Sequence[Case], classes: int, shares: Sequence[float], seed: int) -> np.ndarray:
    """Each case's part, by iterative stratification over linked groups: the rarest classes are dealt first."""
    groups = linked_groups(cases)
    count = len(set(groups))
    if count < len(shares):
        raise InputError(
            f"Too few patients: {count} cannot be split into {len(shares)} parts for training, validation and "
            "scoring. Patients who share an identical image count as one. Add cases, or lower split.folds "
            "or split.holdout."
        )
    # The last column counts cases, as a class that everyone has.
    totals = np.zeros((count, classes + 1))
    np.add.at(totals, groups, np.column_stack([label_matrix(cases, classes), np.ones(len(cases))]))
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


def make_splits(dataset: Dataset, params: SplitParams, sites: dict[str, str] | None = None) -> Splits:
    """`sites` gives each case's value of split.leave_out, by case id."""
    cases, folds = dataset.cases, len(params.folds)
    given = any(case.split for case in cases)
    if given != (folds == 1):
        raise InputError(
            "params.yaml: split.folds must be [0] when the sheet has a split column, and list two folds or "
            f"more when it has none. It lists {folds}."
        )
    if given:
        sides = {case.id: case.split for case in cases}
    else:
        sides = {case.id: "holdout" if is_held_out(case.patient, params.holdout) else "train" for case in cases}
    _exclude_shared_images(cases, sides)
    if given and (lacking := {"train", "test"} - set(sides.values())):
        raise InputError(f"The sheet's split column has no {' or '.join(sorted(lacking))} cases. Add some.")
    if not given:
        training = [case for case in cases if sides[case.id] == "train"]
        if sites:
            part = _by_site(training, sites, folds)
        else:
            part = stratified(training, len(dataset.layout.classes), [1 / folds] * folds, params.seed).tolist()
        sides |= {case.id: str(fold) for case, fold in zip(training, part, strict=True)}
    splits = Splits(sides=sides, seed=params.seed)
    # Too few patients should stop the run here, not in the middle of training.
    for fold in params.folds:
        splits.parts(dataset, fold)
    return splits


def _by_site(cases: Sequence[Case], sites: dict[str, str], folds: int) -> list[int | str]:
    """A patient seen at two sites stays with the first case's; their other cases are excluded."""
    home: dict[int, str] = {}
    own = [folded(sites[case.id]) for case in cases]
    stays = [home.setdefault(group, site) == site for group, site in zip(linked_groups(cases), own, strict=True)]
    names = natsorted(set(home.values()))
    if len(names) != folds:
        raise InputError(
            f"params.yaml: the column in split.leave_out has {len(names)} values outside the hold-out, so "
            f"split.folds must list as many folds. It lists {folds}."
        )
    return [names.index(site) if stay else "excluded" for site, stay in zip(own, stays, strict=True)]


def _exclude_shared_images(cases: Sequence[Case], sides: dict[str, str]) -> None:
    """Of two sides that share an image, the one that is scored keeps its case."""
    guarded: set[str] = set()
    for side in (*HELD_OUT, "val", "train"):
        own = [case for case in cases if sides[case.id] == side]
        sides.update({case.id: "excluded" for case in own if guarded.intersection(case.pixel_hashes)})
        guarded.update(pixels for case in own for pixels in case.pixel_hashes)
