"""From a view's features to the tokens that the fusion reads. The paper gives it the backbone's own."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.config.recipe import ModelParams
from mrdf.models.encoder import Features
from mrdf.models.masking import key_bias
from mrdf.models.paper.vit import ViT


class Patches(NamedTuple):
    tokens: Tensor
    """[N, T, D], the P patches last. A layer takes them all, since copying the patches out costs more."""
    summary: Tensor
    """[N, 1, D]."""
    inside: Tensor
    """[N, P]: the patches that were not skipped."""

    def only_patches(self, values: Tensor) -> Tensor:
        """[N, T, ...] -> [N, P, ...]."""
        return values[:, -self.inside.shape[1] :]


def as_grid(patches: Tensor) -> Tensor:
    """[N, side * side, D] -> [N, D, side, side]."""
    return patches.unflatten(1, (math.isqrt(patches.shape[1]), -1)).permute(0, 3, 1, 2)


def average_patches(patches: Tensor, pool: int) -> Tensor:
    """[N, P, D] -> [N, P / pool / pool, D]."""
    return F.avg_pool2d(as_grid(patches), pool).flatten(2).transpose(1, 2) if pool > 1 else patches


class StandardizedLinear(nn.Linear):
    """Fundus images differ little to a general backbone, so each of its channels is standardised first."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone_width: int, width: int, dropout: float) -> None:
        super().__init__(backbone_width, width)
        self.dropout = nn.Dropout(dropout)
        self.register_buffer("mean", torch.zeros(backbone_width))
        self.register_buffer("std", torch.ones(backbone_width))

    def fit(self, tokens: Tensor) -> None:
        """[tokens, D]."""
        self.mean.copy_(tokens.float().mean(0))
        self.std.copy_(tokens.float().std(0, correction=0).clamp(min=0.05))

    def forward(self, tokens: Tensor) -> Tensor:
        # Scaling the weights saves passes over the tokens. One mask serves them all, or it would average out.
        weight = self.weight * self.dropout(1 / self.std)
        if not torch.is_autocast_enabled("cuda" if tokens.is_cuda else "cpu"):
            tokens = tokens.to(weight.dtype)
        return F.linear(tokens, weight, self.bias - (weight * self.mean).sum(1))


class Neck(nn.Module):
    """Fewer, narrower tokens. Each feature keeps its peak over a square of patches, so one patch is enough."""

    def __init__(self, backbone_width: int, width: int, pool: int, dropout: float) -> None:
        super().__init__()
        self.pool = pool
        self.patches, self.summary = (StandardizedLinear(backbone_width, width, dropout) for _ in range(2))

    def forward(self, patches: Patches) -> Tensor:
        """-> [N, P / pool / pool, width]."""
        narrow = patches.only_patches(self.patches(patches.tokens))
        peaks = F.max_pool2d(as_grid(narrow + key_bias(patches.inside[..., None], narrow)), self.pool)
        return F.gelu(peaks.permute(0, 2, 3, 1).flatten(1, 2)) + self.summary(patches.summary)


class ModalityBranch(nn.Module):
    """What one modality has to itself: the backbone's trained blocks, and a neck or an average."""

    def __init__(self, params: ModelParams, vit: ViT) -> None:
        super().__init__()
        self.backbone: nn.Module | None = None
        if not params.frozen_blocks:
            self.backbone = vit
        elif params.frozen_blocks < params.depth:
            self.backbone = copy.deepcopy(nn.Sequential(*vit.vit.blocks[params.frozen_blocks :], vit.vit.norm))
        self.prefix, self.has_class_token, self.pool = (
            vit.vit.num_prefix_tokens,
            vit.vit.has_class_token,
            params.token_pool,
        )
        self.grid, self.width = vit.grid // self.pool, params.fusion_width or vit.width
        self.neck = Neck(vit.width, self.width, self.pool, params.dropout) if params.fusion_width else None

    def forward_features(self, features: Features) -> Patches:
        if isinstance(self.backbone, ViT):
            tokens = self.backbone.forward_features(features["pixels"])
        else:
            tokens = self.backbone(features["tokens"].float()) if self.backbone else features["tokens"]
        summary = tokens[:, :1] if self.has_class_token else tokens[:, self.prefix :].mean(1, keepdim=True)
        if "inside" in features:
            return Patches(tokens, summary, features["inside"])
        return Patches(tokens, summary, torch.ones_like(tokens[:, self.prefix :, 0], dtype=torch.bool))

    def forward_head(self, patches: Patches) -> Tensor:
        """-> [N, grid * grid, width]."""
        if self.neck:
            return self.neck(patches)
        return average_patches(patches.only_patches(patches.tokens).float(), self.pool)

    def forward(self, features: Features) -> Tensor:
        return self.forward_head(self.forward_features(features))
