"""Train one variant on one fold, and predict that fold's cases."""

from mrdf import paths
from mrdf.data.dataset import Dataset
from mrdf.data.splits import Splits
from mrdf.files import digest_of, file_digest
from mrdf.models.network import MRDF
from mrdf.params import Params
from mrdf.stages.folds import fold_path
from mrdf.stages.preprocess import load_images
from mrdf.training.checkpoints import Checkpoint
from mrdf.training.records import Run
from mrdf.training.run import train_run


def run(params: Params, variant: str, fold: str) -> None:
    _, result, checkpoint = train(params, variant, int(fold))
    result.save(fold_path(params, variant, int(fold)))
    checkpoint.path.unlink()


def train(params: Params, variant: str, fold: int | None) -> tuple[MRDF, Run, Checkpoint]:
    """The caller removes the checkpoint, once the result is safe."""
    dataset, recipe = Dataset.load(paths.DATASET), params.recipe(variant)
    inputs = [file_digest(path) for path in (paths.DATASET, paths.SPLITS, paths.CODE / "train")]
    name = f"{variant}-{'final' if fold is None else fold}.safetensors"
    checkpoint = Checkpoint(paths.CHECKPOINTS / name, digest_of(recipe, fold, inputs))
    parts = Splits.load(paths.SPLITS).parts(dataset, fold)
    return *train_run(variant, recipe, dataset, parts, load_images(dataset), checkpoint), checkpoint
