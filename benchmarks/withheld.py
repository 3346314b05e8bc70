"""Macro F1 of each fold's model when it is given just one modality, in a workspace that has run `dvc repro`.

Usage: python benchmarks/withheld.py
Folds keep no weights, so this trains them again. Compare with `tables: [modalities]`.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from mrdf.config.params import load_params
from mrdf.core import paths
from mrdf.data.dataset import Dataset
from mrdf.data.splits import Splits
from mrdf.evaluation.metrics import classification_metrics
from mrdf.evaluation.summary import Outcome
from mrdf.training.checkpoints import Checkpoint
from mrdf.training.run import train_run
from mrdf.workflow.stages.preprocess import load_images


def only(case, kept):
    return replace(case, images={name: own if name == kept else [None] * len(own) for name, own in case.images.items()})


params, dataset, runs, given = load_params(), Dataset.load(paths.DATASET), [], []
name = next(iter(params.candidates))
for fold in params.split.folds:
    parts = Splits.load(paths.SPLITS).parts(dataset, fold)
    pairs = [(case, kept) for kept in dataset.layout.views for case in parts.scored if any(case.images[kept])]
    parts.scored, given = [only(*pair) for pair in pairs], given + [kept for _, kept in pairs]
    with TemporaryDirectory() as folder:
        checkpoint = Checkpoint(Path(folder, "checkpoint"), "")
        runs.append(train_run(name, params.recipe(name), dataset, parts, load_images(dataset), checkpoint)[1].scored)
scored = Outcome.of(runs, dataset).scored
for kept in dataset.layout.views:
    print(f"Given {kept} alone: macro F1 {classification_metrics(scored[np.array(given) == kept])['f1']:.3f}")
