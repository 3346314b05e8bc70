"""Adam, its parameter groups and its learning-rate schedules."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import nn

from mrdf.config.recipe import TrainParams

WARM_UP = 0.1
PLATEAU_PATIENCE = 10
PLATEAU_FACTOR = 0.1


def create_optimizer(model: nn.Module, params: TrainParams) -> torch.optim.Optimizer:
    """AdamW, which is the paper's Adam at no weight decay."""
    groups = defaultdict(list)
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            scale = params.decoder_rate_scale if ".decoder." in f".{name}" else 1.0
            scale = params.backbone_rate_scale if ".backbone." in name else scale
            groups[scale, params.weight_decay if name.endswith("weight") and weight.ndim > 1 else 0.0].append(weight)
    return torch.optim.AdamW(
        [{"params": weights, "scale": scale, "weight_decay": decay} for (scale, decay), weights in groups.items()],
        fused=True,
    )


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
