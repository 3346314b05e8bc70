"""Train one variant on one fold, and keep its raw outputs for that fold's cases."""

from pathlib import Path

from mrdf.config.params import Params
from mrdf.config.recipe import Recipe
from mrdf.core import paths
from mrdf.core.files import digest_of, file_digest
from mrdf.data.dataset import Dataset
from mrdf.data.splits import Splits
from mrdf.evaluation.run_record import DECODER_FILE, RUN_FILE
from mrdf.training.checkpoints import Checkpoint
from mrdf.training.train_run import Model, TrainingRun
from mrdf.workflow.stages.folds import fold_folder
from mrdf.workflow.stages.image_cache import load_images


def run(params: Params, variant: str, fold: str) -> None:
    train_into(fold_folder(params, variant, int(fold)), variant, params.recipe(variant), int(fold))
    checkpoint_path(variant, int(fold)).unlink(missing_ok=True)


def train_into(folder: Path, variant: str, recipe: Recipe, fold: int | None) -> tuple[Model, TrainingRun]:
    """With no fold, the final model. The caller deletes the checkpoint last, or `dvc repro --force` would resume it."""
    dataset = Dataset.load(paths.DATASET)
    partition = Splits.load(paths.SPLITS).partition(dataset, fold, recipe.train.needs_validation)
    checkpoint = Checkpoint(checkpoint_path(variant, fold), run_digest(recipe, fold))
    images = load_images(dataset, recipe)
    training = TrainingRun(variant, recipe, dataset, partition, images, checkpoint, folder / DECODER_FILE)
    model, record = training.train()
    record.save(folder / RUN_FILE)
    return model, training


def checkpoint_path(variant: str, fold: int | None) -> Path:
    return paths.CHECKPOINTS / f"{variant}-{'final' if fold is None else fold}.safetensors"


def run_digest(recipe: Recipe, fold: int | None) -> str:
    """Of all that shapes a run: its settings, data, weights and code."""
    inputs = (paths.DATASET, paths.SPLITS, paths.CODE / "train", *sorted(paths.CODE.glob("files_of_*")))
    return digest_of(recipe, fold, [file_digest(path) for path in inputs])
