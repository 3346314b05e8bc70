"""From a view's features to the tokens that the fusion reads. The paper gives it the backbone's own."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.config.recipe import ModelParams
from mrdf.models.encoder import Features, early_block
from mrdf.models.masking import key_bias
from mrdf.models.paper.vit import ViT


class Patches(NamedTuple):
    summary: Tensor
    """[N, 1, D]."""
    levels: list[Tensor]
    """[N, P, D] of the last block, and of any early one."""
    inside: Tensor
    """[N, P]: those that were not skipped."""


def num_levels(params: ModelParams) -> int:
    return 1 + bool(early_block(params))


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

    def __init__(self, levels: int, backbone_width: int, width: int, pool: int, dropout: float) -> None:
        super().__init__()
        self.pool = pool
        self.patches = nn.ModuleList(StandardizedLinear(backbone_width, width, dropout) for _ in range(levels))
        self.summary = StandardizedLinear(backbone_width, width, dropout)

    def fit(self, summary: Tensor, *levels: Tensor) -> None:
        for layer, tokens in zip([self.summary, *self.patches], [summary, *levels], strict=True):
            assert isinstance(layer, StandardizedLinear)
            layer.fit(tokens)

    def forward(self, summary: Tensor, levels: list[Tensor], inside: Tensor) -> Tensor:
        """[N, 1, D], [N, P, D] for each level, and [N, P] -> [N, P / pool / pool, width]."""
        first, *others = (layer(patches) for layer, patches in zip(self.patches, levels, strict=True))
        peaks = F.max_pool2d(as_grid(sum(others, first + key_bias(inside[..., None], first))), self.pool)
        return F.gelu(peaks.permute(0, 2, 3, 1).flatten(1, 2)) + self.summary(summary)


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
        self.neck = None
        if params.fusion_width:
            self.neck = Neck(num_levels(params), vit.width, self.width, self.pool, params.dropout)

    def forward_features(self, features: Features) -> Patches:
        if isinstance(self.backbone, ViT):
            tokens = self.backbone.forward_features(features["pixels"])
        else:
            tokens = self.backbone(features["tokens"].float()) if self.backbone else features["tokens"]
        summary = tokens[:, :1] if self.has_class_token else tokens[:, self.prefix :].mean(1, keepdim=True)
        levels = [tokens, features["early_tokens"]] if "early_tokens" in features else [tokens]
        levels = [level[:, self.prefix :].contiguous() for level in levels]
        inside = features["inside"] if "inside" in features else torch.ones_like(levels[0][..., 0], dtype=torch.bool)
        return Patches(summary, levels, inside)

    def forward_head(self, patches: Patches) -> Tensor:
        """-> [N, grid * grid, width]."""
        return self.neck(*patches) if self.neck else average_patches(patches.levels[0].float(), self.pool)

    def forward(self, features: Features) -> Tensor:
        return self.forward_head(self.forward_features(features))
