"""Deal the cases into the hold-out and the folds."""

from collections import Counter

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import read_json, write_csv
from mrdf.core.terminal import say
from mrdf.data.dataset import Dataset
from mrdf.data.names import header_key
from mrdf.data.splits import make_splits


def run(params: Params) -> None:
    dataset = Dataset.load(paths.DATASET)
    splits = make_splits(dataset, params.split, _sites(params.split.leave_out))
    splits.save(paths.SPLITS)
    rows = ((case.id, case.patient_id, splits.sides[case.id]) for case in dataset.cases)
    write_csv(paths.SPLITS_TABLE, ["case_id", "patient_id", "fold"], rows)
    counts = Counter(splits.sides.values())
    say("Cases by fold: " + ", ".join(f"{side}: {count:,}" for side, count in sorted(counts.items())))
    if counts["excluded"]:
        say("Excluded cases share an image or a patient with a case on another side.")


def _sites(column: str | None) -> dict[str, str] | None:
    if column is None:
        return None
    groups, wanted = read_json(paths.GROUPS).items(), header_key(column)
    sites = {case: value for case, own in groups for name, value in own.items() if header_key(name) == wanted}
    if not sites:
        raise InputError(f"params.yaml: split.leave_out is {column!r}, which data.columns.groups must list too.")
    return sites
