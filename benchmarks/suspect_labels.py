"""How well suspect_labels.csv finds wrong labels, when 5% of a trained workspace's cases get another case's label.

Usage: python benchmarks/suspect_labels.py WORKSPACE [--retrain]
With --retrain, the folds are trained again on the flipped labels, once. Without it, twenty draws of flips are ranked by
the folds as they are, which is quick, and a little optimistic. The workspace is not changed.
"""

import argparse
import shutil
import subprocess
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from mrdf.config.params import load_params
from mrdf.core import paths
from mrdf.core.files import read_json
from mrdf.data.dataset import Dataset
from mrdf.data.predictions import Predictions
from mrdf.study.single_cases import suspect_labels
from mrdf.training.out_of_fold import predict_out_of_fold
from mrdf.workflow.stages.folds import fold_folder

SHARE, DRAWS = 0.05, 20


def flip(dataset, scored, seed):
    """The cases with some diagnoses changed, and the ids of those."""
    rng, name = np.random.default_rng(seed), dataset.layout.diagnosis.name
    labelled = [case for case in dataset.cases if case.id in scored and name in case.labels]
    flipped = {}
    for case in rng.choice(labelled, round(SHARE * len(labelled)), replace=False):
        donor = rng.choice([other for other in labelled if other.labels[name] != case.labels[name]])
        flipped[case.id] = replace(case, labels=case.labels | {name: donor.labels[name]})
    return [flipped.get(case.id, case) for case in dataset.cases], set(flipped)


def retrained(dataset, variant):
    params, workspace = load_params(), Path.cwd()
    with TemporaryDirectory() as scratch, chdir(scratch):
        shutil.copytree(workspace / paths.WORK, paths.WORK)
        paths.LOCAL.mkdir()
        for name in (paths.CACHE, *(path.name for path in workspace.iterdir() if not Path(path.name).exists())):
            Path(name).symlink_to(workspace / name)
        dataset.save(paths.DATASET)
        for fold in params.split.folds:
            subprocess.run(["mrdf", "stage", "train", variant, str(fold)], check=True, stdout=sys.stderr)
        folders = [fold_folder(params, variant, fold) for fold in params.split.folds]
        return Predictions.concatenate(predict_out_of_fold(folders, dataset.cases, params.evaluation).folds)


def main(retrain):
    dataset, best, found = Dataset.load(paths.DATASET), read_json(paths.CHOICE), []
    predictions = Predictions.load(paths.OUT_OF_FOLD / f"{best}.npz")
    for seed in range(1 if retrain else DRAWS):
        cases, flipped = flip(dataset, set(predictions.case_ids), seed)
        if retrain:
            predictions = retrained(dataset.model_copy(update={"cases": cases}), best)
        ranked = [row[0] for row in suspect_labels(predictions, cases) if row[2] == dataset.layout.diagnosis.name]
        found.append([len(flipped.intersection(ranked[:top])) for top in (len(flipped), 2 * len(flipped), None)])
    first, second, anywhere = np.mean(found, axis=0) / len(flipped)
    print(
        f"{Path.cwd().name}: of {len(flipped)} flipped labels in {len(predictions)} cases, {first:.0%} are in the "
        f"first {len(flipped)} rows, {second:.0%} in the first {2 * len(flipped)}, and {anywhere:.0%} in the file's "
        f"{len(ranked)}. At random, the first two would be {SHARE:.0%} and {2 * SHARE:.0%}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--retrain", action="store_true")
    given = parser.parse_args()
    with chdir(given.workspace):
        main(given.retrain)
