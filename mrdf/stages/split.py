"""Deal the cases into the hold-out and the folds."""

from collections import Counter

from mrdf import paths
from mrdf.data.dataset import Dataset
from mrdf.data.splits import make_splits
from mrdf.files import write_csv
from mrdf.params import Params
from mrdf.terminal import say


def run(params: Params) -> None:
    dataset = Dataset.load(paths.DATASET)
    splits = make_splits(dataset, params.split)
    splits.save(paths.SPLITS)
    rows = ((case.id, case.patient_id, splits.sides[case.id]) for case in dataset.cases)
    write_csv(paths.SPLITS_TABLE, ["case_id", "patient_id", "fold"], rows)
    counts = Counter(splits.sides.values())
    say("Cases by fold: " + ", ".join(f"{side}: {count:,}" for side, count in sorted(counts.items())))
    if counts["excluded"]:
        say("The excluded cases share an identical image with a case that is held out.")
