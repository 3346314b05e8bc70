"""What a preset needs to know of the data, and what `dvc repro` will then cost."""

import re
import time
from collections import defaultdict
from contextlib import suppress
from statistics import median_low

import numpy as np

from mrdf.config.params import Params
from mrdf.config.presets import DataShape
from mrdf.core.errors import InputError
from mrdf.data.case import View
from mrdf.data.images.decode import decode
from mrdf.data.phantom import DISCS
from mrdf.data.sheets.join import join_cases
from mrdf.data.sheets.reader import Sheet
from mrdf.inference.runtimes import has_bfloat16

MEASURED_FILES = 7
WIDTHS = {"small": 384, "base": 768, "large": 1024}
# The share of a round photograph's patches that are not blank.
INSIDE = 0.8
BFLOAT16_GAIN, GPU_FLOPS = 1.7, 50e12
# Starting the stages, checking, exporting and scoring; and a run's own start.
FIXED_SECONDS, SECONDS_A_RUN = 180, 10


def shape_of(sheet: Sheet | None, params: Params) -> DataShape:
    if sheet is None:
        phantom = params.phantom
        return DataShape(phantom.cases, phantom.cases * len(DISCS), len(DISCS), phantom.size, True)
    cases, by_modality = join_cases(sheet, params.data.max_views, params.images.frame), defaultdict(list)
    for view in (view for case in cases for view in case.images if view.path):
        by_modality[view.modality].append(view)
    return DataShape(
        len(cases),
        sum(map(len, by_modality.values())),
        max(1, sum(map(len, cases[0].views.values()))),
        max(map(_usual_side, by_modality.values()), default=0),
        sheet.has_reports,
        {text for case in cases for target, labels in case.labels.items() for text in (target, *labels)},
    )


def _usual_side(views: list[View]) -> int:
    sides = []
    for view in views[:: -(-len(views) // MEASURED_FILES)]:
        # `mrdf check` names the files that cannot be read.
        with suppress(InputError):
            sides.append(min(decode(view.source, view.frame or 1, 16)[1]))
    return median_low(sides or [0])


def describe_cost(params: Params, data: DataShape, on_gpu: bool) -> list[str]:
    """From a count of the operations, so it is rough."""
    model, train, size = params.model, params.train, params.images.size
    named = re.search(r"_(small|base|large)_", model.backbone)
    if not (named and model.patch_size):
        return []
    width, patches, tuned = WIDTHS[named[1]], (size // model.patch_size) ** 2, model.depth - model.frozen_blocks
    tokens = patches * (1 if tuned else INSIDE)
    block = 24 * tokens * width**2 + 4 * tokens**2 * width
    stored = bool(model.frozen_blocks) and not train.augment
    a_pass = block * (3 * tuned + model.frozen_blocks * (not stored)) + 12 * patches * width * (
        model.fusion_width or width
    )
    runs = len(params.split.folds) + 1
    operations = data.images * (stored * model.frozen_blocks * block + (runs - 1) * train.epochs * a_pass)
    minutes = (FIXED_SECONDS + runs * SECONDS_A_RUN + operations / (GPU_FLOPS if on_gpu else _cpu_flops())) / 60
    gigabytes = data.images * (3 * size**2 + stored * patches * width * (2 if tuned else 1)) / 1e9
    return [
        f"Chose {size} px, for {data.images:,} images of about {data.side:,} px; and {train.epochs} epochs with a "
        f"dropout of {model.dropout:g}, for {data.cases:,} cases. {tuned or 'No'} blocks of the backbone are trained.",
        f"`dvc repro` should take about {f'{minutes:.0f} minutes' if minutes < 120 else f'{minutes / 60:,.0f} hours'} "
        f"on {'a GPU' if on_gpu else 'this CPU'}, and {gigabytes:.1f} GB of caches.",
    ]


def _cpu_flops(side: int = 1024) -> float:
    matrix, seconds = np.ones((side, side), np.float32), []
    for _ in range(3):
        started = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds) * (BFLOAT16_GAIN if has_bfloat16() else 0.8)
