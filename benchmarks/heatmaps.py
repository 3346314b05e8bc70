"""How often a heatmap peaks on the planted lesion. Run it in the demo's workspace, after `dvc repro`."""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np

from mrdf import Predictor
from mrdf.config.data_params import PhantomParams
from mrdf.core import paths
from mrdf.core.files import read_json
from mrdf.data.phantom import DISCS, write_phantom

CAUSES = {"retinopathy": ("haemorrhage", "leakage")}

# Cases that the model has never seen.
sheet = write_phantom(Path("data/new_phantom"), PhantomParams(cases=100, seed=1))
model, planted, hits = Predictor(paths.BUNDLE), read_json(sheet.parent / "lesions.json"), defaultdict(list)
for row in csv.DictReader(sheet.read_text(encoding="utf-8").splitlines()):
    files, labels = {view: sheet.parent / row[view] for view in DISCS}, set(row["labels"].split(";"))
    if set(model.predict(files).diagnoses) != labels:
        continue
    for label in labels - {"normal"}:
        view = max(model.explain(files, label).views, key=lambda view: view.cells.max())
        heat = view.heatmap()
        y, x = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) / heat.shape
        causes = [each for each in planted[row["case_id"]] if each["kind"] in CAUSES.get(label, (label,))]
        hits[label].append(
            any(
                each["view"] == view.name and np.hypot(x - each["x"], y - each["y"]) <= each["radius"]
                for each in causes
            )
        )
for label, peaks in sorted(hits.items()):
    print(f"{label}: {sum(peaks)} of {len(peaks)}")
