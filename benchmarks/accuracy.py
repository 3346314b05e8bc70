"""The accuracy table: the default `cpu` preset on plain folds, beside the baselines on the same folds.

Usage: python benchmarks/accuracy.py FOLDER SHEET... [--rivals=FOLDS] [--set=KEY=VALUE]...
Each sheet gets a workspace in FOLDER, named after the sheet's own folder. With --rivals, two networks are also
fine-tuned at 224 px on that many of the folds, which is slow.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from mrdf.config.params import EvaluationParams
from mrdf.core import paths
from mrdf.data.dataset import Dataset
from mrdf.evaluation.comparison import differences
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.summary import Judge, Outcome
from mrdf.training.records import Run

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
    options = (f"--set={own}" for own in ("split.holdout=0", *settings))
    run(".", "mrdf", "init", workspace, "--sheet", sheet, f"--preset={preset}", *options)


def compare(workspace, rivals, folds):
    assert (workspace / paths.SPLITS_TABLE).read_bytes() == (rivals / paths.SPLITS_TABLE).read_bytes()
    dataset = Dataset.load(workspace / paths.DATASET)
    judge = Judge(dataset, EvaluationParams(), ReportScorer())
    folders = [workspace / paths.CANDIDATE_FOLDS / "mrdf", *(rivals / paths.ABLATION_FOLDS / name for name in RIVALS)]
    outcomes = {own.name: Outcome.of([Run.load(own / f"{k}.json").scored for k in folds], dataset) for own in folders}
    for name, outcome in outcomes.items():
        outcome.drafts = []
        metrics, paired = judge.figures(outcome).metrics, differences(judge, outcome, outcomes["mrdf"])
        print(name, *(f"{key} {metrics[key]:.3f}, less MRDF's: {paired[key]};" for key in ("f1", "auroc")))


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
    for own in given.sheets:
        main(given.folder, own, given.rivals, given.set)
