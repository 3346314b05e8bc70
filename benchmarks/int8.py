"""Export's int8 check on a paper-size model, trained briefly on the phantom with its backbone frozen.

Usage: python benchmarks/int8.py GRAPHS, in a workspace after
mrdf init DIR --preset paper --set phantom.cases=400 --set phantom.size=224 && cd DIR && dvc repro split
"""

import sys
from pathlib import Path

import numpy as np

from mrdf.config.params import load_params
from mrdf.config.recipe import Variant
from mrdf.core import paths
from mrdf.data.dataset import Dataset
from mrdf.data.splits import Partition
from mrdf.export.onnx_graphs import ServedModel, export_graphs
from mrdf.export.precision import add_lower_precision
from mrdf.training.calibration import Calibrator
from mrdf.training.checkpoints import Checkpoint
from mrdf.training.train_run import TrainingRun
from mrdf.workflow.stages.image_cache import load_images

folder, dataset = Path(sys.argv[1]), Dataset.load(paths.DATASET)
recipe = load_params().recipe_of(
    Variant(model={"frozen_blocks": 6}, train={"epochs": 3, "augment": [], "schedule": "cosine"})
)
images, cases = (
    load_images(dataset, recipe),
    Partition(dataset.cases[:280], dataset.cases[280:300], dataset.cases[300:]),
)
model, run = TrainingRun(
    "brief", recipe, dataset, cases, images, Checkpoint(folder / "state", ""), folder / "decoder"
).train()
calibrator = Calibrator.fit(
    np.array(run.validation.logits), cases.validation, run.layout, np.array(run.class_weights), False
)
export_graphs(ServedModel(model, calibrator.head_shares, run.class_weights), run.layout, dataset.images.size, folder)
print(add_lower_precision(folder, cases.train, cases.test, run.layout, images, calibrator.rule))
