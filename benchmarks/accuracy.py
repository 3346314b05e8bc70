"""The accuracy table: the `cpu` preset on plain folds beside the baselines, on another camera, and on marked lesions.

Usage: python benchmarks/accuracy.py FOLDER SHEET... [--grades=A,B,C] [--refer=C] [--rivals=FOLDS] [--set=KEY=VALUE]...
Each sheet gets a workspace in FOLDER, named after the sheet's own folder; one that is there is brought up to date.
Sheets whose labels are the --grades are graded, and each one's model is then scored on the others' first views.
Photographs in a `lesions` folder beside a sheet, each with a NAME.mask.png, check that model's heatmaps.
With --rivals, two networks are also fine-tuned at 224 px on that many of the folds, which is slow. It takes two or
more, since each calibrates the others.
"""

import argparse
import subprocess
import sys
import time
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import roc_auc_score

from mrdf import Predictor
from mrdf.core import paths
from mrdf.core.files import read_json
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
    if not workspace.exists():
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


def cross_validate(workspace, sheet, rival_folds, settings):
    init(workspace, sheet, "cpu", settings)
    started = time.perf_counter()
    run(workspace, "dvc", "repro")
    print(f"{workspace.name}: {time.perf_counter() - started:.0f} s")
    print("Shares of the heads:", np.mean(read_json(workspace / paths.CALIBRATION)["head_shares"], axis=1).round(2))
    for table in ("pooled", "differences", "report_baselines"):
        for path in workspace.glob(f"results/tables/{table}.csv"):
            print(path.read_text(encoding="utf-8"), flush=True)
    if rival_folds:
        rivals = workspace.with_name(f"{workspace.name}-rivals")
        init(rivals, sheet, "paper", [*RIVAL_SETTINGS, *settings])
        run(rivals, "dvc", "repro", *(f"train_ablation@{name}-{k}" for name in RIVALS for k in range(rival_folds)))
        compare(workspace, rivals, range(rival_folds))


def on_another_camera(workspace, sheet):
    out, first_views = workspace / f"on-{sheet.parent.name}", workspace / f"{sheet.parent.name}.csv"
    pd.read_csv(sheet, dtype=str).drop_duplicates("case_id").to_csv(first_views, index=False)
    run(workspace, "mrdf", "evaluate", first_views, "--images", sheet.parent, "--other-patients", "--out", out)
    metrics = next(iter(read_json(out / "metrics.json")["targets"].values()))
    shown = {name: figure for name, figure in metrics.items() if name.startswith(("kappa", "refer"))}
    print(f"{workspace.name} on {sheet.parent.name}: {shown}", flush=True)


def on_lesions(workspace, masks):
    """Whether a map's peak is within 1% of the width from a marked lesion; and its AUROC over the retina's pixels."""
    model, hits, aurocs = Predictor(workspace / paths.BUNDLE), [], []
    for mask in masks:
        photograph = mask.with_name(mask.name.replace(".mask.png", ".jpg"))
        heat, marked = (
            model.explain({"cfp": photograph}).views[0].heatmap(),
            np.asarray(Image.open(mask).convert("L")) > 0,
        )
        distances = np.linalg.norm(np.argwhere(marked) - np.unravel_index(heat.argmax(), heat.shape), axis=1)
        hits.append(distances.min() <= 0.01 * heat.shape[1])
        retina = np.asarray(Image.open(photograph).convert("L")) > 16
        aurocs.append(roc_auc_score(marked[retina][::7], heat[retina][::7]))
    print(f"{workspace.name}: {sum(hits)} of {len(hits)} peaks on a lesion; pixel AUROC {np.mean(aurocs):.2f}")


def main(given):
    workspaces = {sheet.resolve(): given.folder.resolve() / sheet.resolve().parent.name for sheet in given.sheets}
    graded = [sheet for sheet in workspaces if set(pd.read_csv(sheet, dtype=str).get("label", [""])) <= {*given.grades}]
    for sheet, workspace in workspaces.items():
        grading = [f"evaluation.grades={given.grades}", f"evaluation.refer={given.refer}"] * (sheet in graded)
        cross_validate(workspace, sheet, given.rivals, [*grading, *given.set])
        if masks := sorted(sheet.parent.glob("lesions/*.mask.png")):
            on_lesions(workspace, masks)
    for trained, scored in permutations(graded, 2):
        on_another_camera(workspaces[trained], scored)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("sheets", type=Path, nargs="+")
    for option in ("--grades", "--refer"):
        parser.add_argument(option, type=lambda listed: listed.split(","), default=[])
    parser.add_argument("--rivals", type=int, default=0)
    parser.add_argument("--set", action="append", default=[])
    given = parser.parse_args()
    if given.rivals == 1:
        parser.error("--rivals needs two folds or more")
    main(given)
