"""Export's int8 check on a paper-size model, trained briefly on the phantom with its backbone frozen.

Usage: python benchmarks/int8.py GRAPHS, in a workspace after
mrdf init DIR --preset paper --set phantom.cases=400 --set phantom.size=224 && cd DIR && dvc repro split
"""

import sys
from pathlib import Path

from mrdf.config.params import Variant, load_params
from mrdf.core import paths
from mrdf.data.dataset import Dataset
from mrdf.data.splits import Parts
from mrdf.export.int8 import add_int8
from mrdf.export.onnx_graphs import export_graphs
from mrdf.training.checkpoints import Checkpoint
from mrdf.training.loader import Feed
from mrdf.training.run import train_run
from mrdf.workflow.stages.preprocess import load_images

folder, dataset = Path(sys.argv[1]), Dataset.load(paths.DATASET)
brief = Variant(model={"frozen_blocks": 6}, train={"epochs": 3, "augment": [], "schedule": "cosine"})
images, parts = load_images(dataset), Parts(dataset.cases[:280], dataset.cases[280:300], [])
model, run = train_run("brief", load_params().varied(brief), dataset, parts, images, Checkpoint(folder / "state", ""))
export_graphs(model, dataset.images.size, list(run.layout.views.values()), folder)
feeds = (Feed(cases, run.layout, images) for cases in (parts.fit, dataset.cases[300:]))
print(add_int8(folder, *feeds, run.decision))
