"""Macro F1 of each fold's model when it is given just one modality, in a workspace that has run `dvc repro`.

Usage: python benchmarks/withheld.py
Folds keep no classifier, so this trains them again. Compare with `tables: [modalities]`.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from mrdf.config.params import load_params
from mrdf.core import paths
from mrdf.data.dataset import Dataset
from mrdf.data.predictions import Predictions
from mrdf.data.splits import Splits
from mrdf.evaluation.run_record import RUN_FILE, Run
from mrdf.evaluation.scoring import score
from mrdf.training.calibration import Calibrator
from mrdf.training.checkpoints import Checkpoint
from mrdf.training.train_run import TrainingRun
from mrdf.workflow.stages.folds import fold_folder
from mrdf.workflow.stages.image_cache import load_images


def only(case, kept):
    return replace(
        case, views={name: views if name == kept else [None] * len(views) for name, views in case.views.items()}
    )


params, dataset, folds, given = load_params(), Dataset.load(paths.DATASET), [], []
name, by_id = next(iter(params.candidates)), {case.id: case for case in dataset.cases}
recipe, complete = (
    params.recipe(name),
    [Run.load(fold_folder(params, name, fold) / RUN_FILE).test for fold in params.split.folds],
)
for fold in params.split.folds:
    partition = Splits.load(paths.SPLITS).partition(dataset, fold, recipe.train.needs_validation)
    pairs = [(case, kept) for kept in dataset.layout.views for case in partition.test if any(case.views[kept])]
    partition.test, given = [only(*pair) for pair in pairs], given + [kept for _, kept in pairs]
    with TemporaryDirectory() as folder:
        scratch = Checkpoint(Path(folder, "checkpoint"), ""), Path(folder, "decoder")
        run = TrainingRun(name, recipe, dataset, partition, load_images(dataset, recipe), *scratch).train()[1]
    # As in use, the calibration has seen only whole cases.
    others = complete[:fold] + complete[fold + 1 :]
    logits, cases = (
        np.concatenate([part.logits for part in others]),
        [by_id[key] for part in others for key in part.case_ids],
    )
    calibrator = Calibrator.fit(logits, cases, run.layout, np.array(run.class_weights), recipe.train.tune_thresholds)
    folds.append(
        Predictions.of(
            run.layout, run.test.case_ids, *calibrator.rule.apply(calibrator.mix(np.array(run.test.logits)))[:2]
        )
    )
for kept in dataset.layout.views:
    scores = score(Predictions.concatenate(folds)[np.array(given) == kept], dataset.cases)
    print(f"Given {kept} alone: macro F1 {scores.metrics['f1']:.3f}")
