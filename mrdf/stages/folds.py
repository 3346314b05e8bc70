"""Where each fold's result lies. Folds are listed from params.yaml, since a removed variant's files stay."""

from pathlib import Path

from mrdf import paths
from mrdf.params import Params
from mrdf.training.records import Run


def fold_path(params: Params, variant: str, fold: int) -> Path:
    folder = paths.CANDIDATE_FOLDS if variant in params.candidates else paths.ABLATION_FOLDS
    return folder / variant / f"{fold}.json"


def load_folds(params: Params, variant: str) -> list[Run]:
    return [Run.load(fold_path(params, variant, fold)) for fold in params.split.folds]
