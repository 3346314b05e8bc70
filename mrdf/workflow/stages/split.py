"""Deal the cases into the hold-out and the folds."""

from collections import Counter
from collections.abc import Collection
from functools import partial

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import read_json, write_csv
from mrdf.core.terminal import say
from mrdf.data.dataset import Dataset
from mrdf.data.names import header_key
from mrdf.data.splits import Splits, make_splits, require_validation_cases
from mrdf.workflow.starting_point import split_from_starts


def run(params: Params) -> None:
    dataset = Dataset.load(paths.DATASET)
    splits = split_from_starts(partial(split_dataset, dataset, read_json(paths.GROUPS), params), params)
    splits.save(paths.SPLITS)
    rows = ((case.id, case.patient_id, splits.sides[case.id]) for case in dataset.cases)
    write_csv(paths.SPLITS_TABLE, ["case_id", "patient_id", "fold"], rows)
    counts = Counter(splits.sides.values())
    say("Cases by fold: " + ", ".join(f"{side}: {count:,}" for side, count in sorted(counts.items())))
    if counts["excluded"]:
        say("Excluded cases share an image or a patient with a case on another side, or with train.start_from.")


def split_dataset(
    dataset: Dataset, groups: dict[str, dict[str, str]], params: Params, seen: Collection[str] = ()
) -> Splits:
    """`groups` has each case's values of data.columns.groups, by its id."""
    sites = None
    if column := params.split.leave_out:
        key = header_key(column)
        sites = {
            case: site for case, cells in groups.items() for name, site in cells.items() if header_key(name) == key
        }
        if not sites:
            raise InputError(f"params.yaml: split.leave_out is {column!r}, which data.columns.groups must list too.")
    splits = make_splits(dataset, params.split, sites, seen)
    validate = any(params.recipe(name).train.needs_validation for name in params.candidates | params.ablations)
    require_validation_cases(dataset, splits, params.split.folds, validate)
    return splits
