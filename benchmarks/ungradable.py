"""How many sound and spoiled images a bundle refuses. The network is not run.

Usage: python -m benchmarks.ungradable BUNDLE SHEET [--modality cfp] [--spoiled 20]
Give a sheet that the bundle was not trained on; or with --holdout, run in its workspace and give no sheet.
"""

import argparse
import io
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.spoil import SPOILS
from mrdf.core import paths
from mrdf.data.checked import CheckedCases
from mrdf.data.images.prepare import prepare
from mrdf.data.splits import Splits
from mrdf.inference.bundle import read_manifest
from mrdf.inference.inputs import cases_from_sheet
from mrdf.inference.quality import why_ungradable
from mrdf.inference.usual_images import sampled_views

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bundle", type=Path)
source = parser.add_mutually_exclusive_group(required=True)
source.add_argument("sheet", type=Path, nargs="?")
source.add_argument("--holdout", action="store_true")
parser.add_argument("--modality", default="cfp")
parser.add_argument("--sound", type=int, default=1000, help="how many images to take as they are")
parser.add_argument("--spoiled", type=int, default=20, help="how many to spoil in every way")
options = parser.parse_args()
manifest = read_manifest(options.bundle)


def reason(source):
    return why_ungradable(prepare(source, options.modality, manifest.images), options.modality, manifest.quality_limits)


def as_jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=92)
    return file


def show(title, reasons):
    counts = Counter(filter(None, reasons))
    print(f"{title}: {counts.total()} of {len(reasons)} refused ({counts.total() / len(reasons):.1%}) {dict(counts)}")


if options.holdout:
    cases = Splits.load(paths.SPLITS).holdout(CheckedCases.load(paths.CHECKED).cases)
else:
    cases = cases_from_sheet(manifest, options.sheet, None, "utf-8")
views = [view for _, view in sampled_views(cases, options.modality, options.sound)]
as_they_are = [reason(view.source) for view in views]
show("as they are", as_they_are)
passed = [view for view, fault in zip(views, as_they_are, strict=True) if not fault]
images, everything = [Image.open(view.source).convert("RGB") for view in passed[: options.spoiled]], []
for kind, spoils in SPOILS.items() if images else ():
    show(kind, reasons := [reason(as_jpeg(spoil(image))) for spoil in spoils.values() for image in images])
    everything += [kind in (text or "") for text in reasons]
if everything:
    print(f"Refused for the right reason: {np.mean(everything):.1%}")
