"""Adam, its parameter groups and its learning-rate schedules."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

import torch
from torch import nn

from mrdf.config.recipe import TrainParams

WARM_UP = 0.1
# The patch head is small, and its biases must move by whole units before a middle grade can be the likeliest.
PATCH_RATE_SCALES = {"patch_modules": 3.0, "patch_bias": 30.0}
PLATEAU_PATIENCE = 10
PLATEAU_FACTOR = 0.1


def create_optimizer(model: nn.Module, params: TrainParams) -> torch.optim.Optimizer:
    """AdamW, which is the paper's Adam at no weight decay."""
    groups, trained = defaultdict(list), {name: each for name, each in model.named_parameters() if each.requires_grad}
    below_top = _blocks_below_top(trained)
    for name, weight in trained.items():
        scale = params.decoder_rate_scale if ".decoder." in f".{name}" else 1.0
        scale = PATCH_RATE_SCALES.get(name.partition(".")[0], scale)
        if ".backbone." in name:
            scale = params.backbone_rate_scale * params.layer_decay ** below_top.get(name, 0)
        groups[scale, params.weight_decay if name.endswith("weight") and weight.ndim > 1 else 0.0].append(weight)
    return torch.optim.AdamW(
        [{"params": weights, "scale": scale, "weight_decay": decay} for (scale, decay), weights in groups.items()],
        fused=True,
    )


def _blocks_below_top(names: Collection[str]) -> dict[str, int]:
    """For a ViT's weights in blocks, and its embeddings, which lie under them all."""
    blocks = {name: int(match[1]) for name in names if (match := re.search(r"\.backbone\.\D*(\d+)\.\w+\.", name))}
    blocks |= {name: -1 for name in names if re.search(r"\.backbone\..*(_embed|_token)", name)}
    return {name: max(blocks.values()) - block for name, block in blocks.items()}


def learning_rate(params: TrainParams, done: float, validation_losses: Sequence[float]) -> float:
    """`done` is the share of training that is over. It keeps no state, so a resumed run gets the same rates."""
    if params.schedule == "cosine":
        falling = (1 + math.cos(math.pi * max(0, done - WARM_UP) / (1 - WARM_UP))) / 2
        return params.learning_rate * min(done / WARM_UP, falling)
    rate, best, waited = params.learning_rate, math.inf, 0
    for loss in validation_losses:
        best, waited = (loss, 0) if loss < best else (best, waited + 1)
        if waited > PLATEAU_PATIENCE:
            rate, waited = rate * PLATEAU_FACTOR, 0
    return rate
