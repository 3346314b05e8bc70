"""The recipes that `mrdf init` starts from, as changes to the paper's, which are the defaults in params.py."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from mrdf.config.params import validate_params
from mrdf.config.section import merged

Preset = Literal["demo", "cpu", "gpu", "retfound", "paper"]

CPU: dict[str, Any] = {
    "images": {"size": 336},
    "reports": {"max_sentences": None},
    "split": {"holdout": 0.15},
    "model": {
        "backbone": "vit_small_patch14_dinov2.lvd142m",
        "depth": 12,
        "frozen_blocks": 12,
        "contrast": 2.0,
        "probe": True,
        "patch_head": True,
        "token_pool": 3,
        "fusion_width": 128,
        "window": 4,
        "heads": 4,
        "mlp_ratio": 2.0,
        "pooling": "mean_max",
        "dropout": 0.3,
        "composer": True,
        "decoder_width": 128,
        "guided_decoder": True,
        "draft_samples": 32,
    },
    "train": {
        "learning_rate": 1e-3,
        "decoder_rate_scale": 6.0,
        "weight_decay": 0.05,
        "schedule": "cosine",
        "clip_norm": 2.0,
        "keep_epoch": "last",
        "class_balance": 0.5,
        "loss_weights": {"stop": 0.3, "word": 0.3},
        "augment": [],
        "modality_dropout": 0.3,
        "tune_thresholds": True,
    },
}

FINE_TUNING: dict[str, Any] = {
    "model": {"probe": False, "dropout": 0.1},
    "train": {
        "backbone_rate_scale": 0.06,
        "layer_decay": 0.8,
        "keep_epoch": "average",
        "augment": ["jitter", "colour"],
    },
}
TUNED_BLOCKS = 8
WIDER = {"fusion_width": 256, "heads": 8, "decoder_width": 256}
GPU = merged(
    merged(CPU, FINE_TUNING),
    {"model": {"backbone": "vit_base_patch14_dinov2.lvd142m", "frozen_blocks": 12 - TUNED_BLOCKS, **WIDER}},
)
RETFOUND = merged(
    CPU,
    {
        "images": {"size": 224},
        "model": {"backbone": "vit_large_patch16_224.mae", "depth": 24, "frozen_blocks": 24, "contrast": 0, **WIDER},
    },
)
TUNED_RETFOUND = merged(merged(RETFOUND, FINE_TUNING), {"model": {"frozen_blocks": 24 - TUNED_BLOCKS}})
PAPER_WITH_REPORTS = {"train": {"epochs": 50, "batch_size": 8}}

# The image sizes, and the most images that a CPU should take at each.
SIZES = {336: math.inf, 504: 6000, 672: 1000}
# Patches are pooled into about so many cells a side for the fusion.
POOLS, CELLS = (2, 3, 4, 5, 6), 8
CASES_SEEN, MANY_CASES = 4000, 5000
# What fits in 24 GB while the base model is fine-tuned.
PIXELS_AT_ONCE = 48 * 504**2
PLACES = r"left|right|superior|inferior|nasal|temporal|upper|lower|\bo[ds]\b|[左右上下颞鼻]"


@dataclass
class DataShape:
    cases: int
    images: int
    slots: int
    """The views of a complete case."""
    side: int
    """The usual shorter side of the sharpest modality's files."""
    has_reports: bool
    labels: Collection[str] = ()


def preset_changes(preset: Preset, data: DataShape, given: dict[str, Any], on_gpu: bool = False) -> dict[str, Any]:
    """`given` are the user's own settings, which the image size and the pooling must fit."""
    if preset == "paper":
        return PAPER_WITH_REPORTS if data.has_reports else {}
    tunes = preset == "gpu" or (preset == "retfound" and on_gpu)
    values = {"cpu": CPU, "gpu": GPU, "retfound": TUNED_RETFOUND if tunes else RETFOUND}[preset]
    chosen = validate_params(merged(values, given), "The settings")
    patch, size = chosen.model.patch_size or 14, chosen.images.size
    if preset != "retfound" and "size" not in given.get("images", {}):
        size = _image_size(data, patch, limited=not tunes)
    grid = size // patch
    pool = min((pool for pool in POOLS if grid % pool == 0), key=lambda pool: abs(grid / pool - CELLS), default=3)
    model: dict[str, Any] = {"token_pool": pool, "window": 3 if grid // pool % 4 else 4}
    # A small set needs more passes to get enough steps, and more dropout.
    model |= {"dropout": 0.1} if data.cases >= MANY_CASES else {}
    train: dict[str, Any] = {"epochs": min(40, max(10 if tunes else 5, round(CASES_SEEN / data.cases)))}
    if tunes:
        train["micro_batch"] = max(1, PIXELS_AT_ONCE // (data.slots * size**2))
        if not (data.has_reports or any(re.search(PLACES, label, re.IGNORECASE) for label in data.labels)):
            train["augment"] = [*values["train"]["augment"], "flip", "rotate"]
    return merged(values, {"images": {"size": size}, "model": model, "train": train})


def _image_size(data: DataShape, patch: int, limited: bool) -> int:
    """The largest that the files have detail for, and that the time allows."""
    fitting = (size for size, most in SIZES.items() if size % patch == 0 and (data.images <= most or not limited))
    return max((size for size in fitting if size <= 1.1 * data.side), default=min(SIZES))
