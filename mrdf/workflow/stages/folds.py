"""Where each fold's result lies. Folds are listed from params.yaml, since a removed variant's files stay."""

from pathlib import Path

from mrdf.config.params import Params, Recipe
from mrdf.core import paths
from mrdf.core.files import digest_of, file_digest
from mrdf.data.schema import Schema
from mrdf.training.records import Run


def fold_path(params: Params, variant: str, fold: int) -> Path:
    folder = paths.CANDIDATE_FOLDS if variant in params.candidates else paths.ABLATION_FOLDS
    return folder / variant / f"{fold}.json"


def table_folder(table: str, fold: int) -> Path:
    return paths.TABLE_FOLDS / table / str(fold)


def load_folds(params: Params, variant: str) -> list[Run]:
    return [Run.load(fold_path(params, variant, fold)) for fold in params.split.folds]


def fingerprint(recipe: Recipe, fold: int | None, layout: Schema) -> str:
    """Of all that shapes a run: its settings, data and code."""
    inputs = [file_digest(path) for path in (paths.DATASET, paths.SPLITS, paths.CODE / "train")]
    return digest_of(
        recipe.effective(layout.restricted_to(recipe.model.modalities).views), fold, inputs, outside_digests(recipe)
    )


def outside_digests(recipe: Recipe) -> list[str]:
    """Of the files that a recipe names, which DVC does not watch."""
    weights = recipe.model.pretrained
    files = [Path(weights).expanduser()] if isinstance(weights, str) else []
    files += [Path(recipe.method.name)] if recipe.method and recipe.method.name.endswith(".py") else []
    return [file_digest(path) for path in files if path.is_file()]


def finished_path(recipe: Recipe, fold: int, layout: Schema) -> Path:
    return paths.FINISHED_RUNS / f"{fingerprint(recipe, fold, layout)}.json"
