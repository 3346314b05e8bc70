"""From the folds' raw outputs to cross-validated predictions, and the calibration that the final model gets."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mrdf.config.evaluation_params import EvaluationParams
from mrdf.data.case import Case
from mrdf.data.predictions import Predictions
from mrdf.data.screening import with_referable
from mrdf.evaluation.run_record import RUN_FILE, Outputs, Run
from mrdf.training.calibration import DEFAULTS, Calibrator
from mrdf.training.fold_drafts import with_drafts


@dataclass
class OutOfFold:
    runs: list[Run]
    folds: list[Predictions]
    """Each was calibrated on the other folds; with the sheet's own split, on its validation cases."""
    calibrator: Calibrator
    """Fitted on all of them. Nothing that is reported was scored by it."""
    for_selection: list[Predictions]
    """The folds; but the validation cases where the one fold is the hold-out, which must not choose anything."""


def predict_out_of_fold(
    folders: Sequence[Path], cases: Sequence[Case], settings: EvaluationParams = DEFAULTS
) -> OutOfFold:
    """`folders` hold the folds of one variant."""
    runs, by_id = [Run.load(folder / RUN_FILE) for folder in folders], {case.id: case for case in cases}
    for run in runs:
        run.layout = with_referable(run.layout, settings.refer)

    def fit(outputs: list[Outputs], run: Run) -> Calibrator:
        logits = np.concatenate([part.logits for part in outputs])
        fitted = [by_id[case_id] for part in outputs for case_id in part.case_ids]
        weights = np.array(run.class_weights)
        return Calibrator.fit(logits, fitted, run.layout, weights, run.recipe.train.tune_thresholds, settings)

    unseen = [run.test for run in runs] if len(runs) > 1 else [runs[0].validation]
    folds = []
    for run, folder in zip(runs, folders, strict=True):
        calibrator = fit([outputs for outputs in unseen if outputs is not run.test], run)
        folds.append(with_drafts(_decide(run, run.test, calibrator), run, folder, cases))
    calibrator = fit(unseen, runs[0])
    return OutOfFold(runs, folds, calibrator, folds if len(runs) > 1 else [_decide(runs[0], unseen[0], calibrator)])


def _decide(run: Run, outputs: Outputs, calibrator: Calibrator) -> Predictions:
    result = calibrator.rule.predictions(run.layout, outputs.case_ids, calibrator.mix(np.array(outputs.logits)))
    return result.with_drafts(None)
