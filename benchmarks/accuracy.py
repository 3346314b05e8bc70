"""The accuracy table: the default `cpu` preset on plain folds, beside the baselines on the same folds.

Usage: python benchmarks/accuracy.py FOLDER SHEET... [--rivals=FOLDS] [--set=KEY=VALUE]...
Each sheet gets a workspace in FOLDER, named after the sheet's own folder. With --rivals, two networks are also
fine-tuned at 224 px on that many of the folds, which is slow. It takes two or more, since each calibrates the others.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from mrdf.core import paths
from mrdf.data.dataset import Dataset
from mrdf.data.predictions import Predictions
from mrdf.evaluation.scoring import score
from mrdf.training.out_of_fold import predict_out_of_fold

RIVALS = {
    "resnet18": "{method: wang, train: {learning_rate: 0.0005, backbone_rate_scale: 1}}",
    "vit_tiny": "{model: {backbone: vit_tiny_patch16_224.augreg_in21k_ft_in1k, heads: 6}}",
}
# They get the preset's class weights and thresholds, so that F1 compares evenly.
RIVAL_SETTINGS = [
    "train={epochs: 10, batch_size: 16, schedule: cosine, augment: [flip], class_balance: 0.5, tune_thresholds: true}",
    'data.columns.report=""',
    "ablations={" + ", ".join(f"{name}: {variant}" for name, variant in RIVALS.items()) + "}",
]


def run(folder, *command):
    subprocess.run(command, cwd=folder, check=True, stdout=sys.stderr)


def init(workspace, sheet, preset, settings):
    options = (f"--set={setting}" for setting in ("split.holdout=0", *settings))
    run(".", "mrdf", "init", workspace, "--sheet", sheet, f"--preset={preset}", *options)


def compare(workspace, rivals, folds):
    assert (workspace / paths.SPLITS_TABLE).read_bytes() == (rivals / paths.SPLITS_TABLE).read_bytes()
    cases = Dataset.load(workspace / paths.DATASET).cases
    folders = {"mrdf": workspace / paths.CANDIDATE_FOLDS / "mrdf"} | {
        name: rivals / paths.ABLATION_FOLDS / name for name in RIVALS
    }
    scores = {}
    for name, folder in folders.items():
        result = predict_out_of_fold([folder / str(fold) for fold in folds], cases)
        scores[name] = score(Predictions.concatenate(result.folds), cases, 1000).diagnosis
        gaps = scores[name].differences(scores["mrdf"])
        print(name, *(f"{key} {scores[name].metrics[key]:.3f}, less MRDF's: {gaps[key]};" for key in ("f1", "auroc")))


def main(folder, sheet, rival_folds, settings):
    workspace = folder / sheet.resolve().parent.name
    init(workspace, sheet, "cpu", settings)
    started = time.perf_counter()
    run(workspace, "dvc", "repro")
    print(f"{workspace.name}: {time.perf_counter() - started:.0f} s")
    for table in ("pooled", "differences", "report_baselines"):
        for path in workspace.glob(f"results/tables/{table}.csv"):
            print(path.read_text(encoding="utf-8"), flush=True)
    if rival_folds:
        rivals = folder / f"{workspace.name}-rivals"
        init(rivals, sheet, "paper", [*RIVAL_SETTINGS, *settings])
        run(rivals, "dvc", "repro", *(f"train_ablation@{name}-{k}" for name in RIVALS for k in range(rival_folds)))
        compare(workspace, rivals, range(rival_folds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("sheets", type=Path, nargs="+")
    parser.add_argument("--rivals", type=int, default=0)
    parser.add_argument("--set", action="append", default=[])
    given = parser.parse_args()
    if given.rivals == 1:
        parser.error("--rivals needs two folds or more")
    for sheet in given.sheets:
        main(given.folder, sheet, given.rivals, given.set)
