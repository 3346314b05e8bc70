"""Train one variant on one fold, and predict that fold's cases."""

from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from mrdf.config.params import Params, Recipe
from mrdf.core import paths
from mrdf.core.terminal import say
from mrdf.data.dataset import Dataset
from mrdf.data.splits import Splits
from mrdf.training.records import Run
from mrdf.workflow.stages.folds import fingerprint, finished_path, fold_path
from mrdf.workflow.stages.preprocess import load_images

if TYPE_CHECKING:
    from torch import nn


def run(params: Params, variant: str, fold: str) -> None:
    fold_run(variant, params.recipe(variant), int(fold)).save(fold_path(params, variant, int(fold)))


def fold_run(variant: str, recipe: Recipe, fold: int) -> Run:
    """Finished runs are kept: identical variants train once, and a kill before DVC notes one loses nothing."""
    dataset, checkpoint = Dataset.load(paths.DATASET), paths.CHECKPOINTS / f"{variant}-{fold}.safetensors"
    finished = finished_path(recipe, fold, dataset.layout)
    with FileLock(finished.with_suffix(".lock")):
        if finished.exists():
            say(f"{variant}: this run has been trained before, and is taken from {paths.FINISHED_RUNS}.")
        else:
            train(variant, recipe, dataset, fold, checkpoint)[1].save(finished)
    checkpoint.unlink(missing_ok=True)
    return Run.load(finished).model_copy(update={"variant": variant, "recipe": recipe})


def train(
    variant: str, recipe: Recipe, dataset: Dataset, fold: int | None, checkpoint: Path
) -> tuple["nn.Module", Run]:
    from mrdf.training.checkpoints import Checkpoint
    from mrdf.training.run import train_run

    parts = Splits.load(paths.SPLITS).parts(dataset, fold)
    resumable = Checkpoint(checkpoint, fingerprint(recipe, fold, dataset.layout))
    return train_run(variant, recipe, dataset, parts, load_images(dataset), resumable)
