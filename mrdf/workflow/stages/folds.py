"""Where each fold's result lies. Folds are listed from params.yaml, since a removed variant's files stay."""

from pathlib import Path

from mrdf.config.params import Params
from mrdf.core import paths


def fold_folder(params: Params, variant: str, fold: int) -> Path:
    return (paths.CANDIDATE_FOLDS if variant in params.candidates else paths.ABLATION_FOLDS) / variant / str(fold)


def table_folder(table: str, fold: int) -> Path:
    return paths.TABLE_FOLDS / table / str(fold)
