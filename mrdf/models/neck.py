"""From a backbone's patches to fewer, narrower tokens, for cheap fusion. Not in the paper."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Standardised(nn.Linear):
    """Fundus images differ little to a general backbone, so each of its channels is standardised first."""

    centre: Tensor
    spread: Tensor

    def __init__(self, backbone_width: int, width: int, dropout: float) -> None:
        super().__init__(backbone_width, width)
        self.dropout = nn.Dropout(dropout)
        self.register_buffer("centre", torch.zeros(backbone_width))
        self.register_buffer("spread", torch.ones(backbone_width))

    def fit(self, tokens: Tensor) -> None:
        self.centre.copy_(tokens.float().mean((0, 1)))
        self.spread.copy_(tokens.float().std((0, 1), correction=0).clamp(min=0.05))

    def forward(self, tokens: Tensor) -> Tensor:
        # Scaling the weights saves passes over the tokens. One mask serves them all, or it would average out.
        weight = self.weight * self.dropout(1 / self.spread)
        if not torch.is_autocast_enabled("cuda" if tokens.is_cuda else "cpu"):
            tokens = tokens.to(weight.dtype)
        return F.linear(tokens, weight, self.bias - (weight * self.centre).sum(1))


class Neck(nn.Module):
    """Each feature keeps its peak over a square of patches, so that one patch with a lesion is enough."""

    def __init__(self, levels: int, backbone_width: int, width: int, pool: int, dropout: float) -> None:
        super().__init__()
        self.pool = pool
        self.patches = nn.ModuleList(Standardised(backbone_width, width, dropout) for _ in range(levels))
        self.summary = Standardised(backbone_width, width, dropout)

    def fit(self, levels: list[Tensor]) -> None:
        for layer, tokens in zip([self.summary, *self.patches], self._parts(levels), strict=True):
            assert isinstance(layer, Standardised)
            layer.fit(tokens)

    def forward(self, levels: list[Tensor]) -> Tensor:
        """One [N, 1 + patches, backbone_width] a level -> [N, patches / pool / pool, width]."""
        summary, *patches = self._parts(levels)
        first, *others = (layer(own) for layer, own in zip(self.patches, patches, strict=True))
        square = sum(others, first).unflatten(1, (math.isqrt(first.shape[1]), -1)).permute(0, 3, 1, 2)
        return F.gelu(F.max_pool2d(square, self.pool).permute(0, 2, 3, 1).flatten(1, 2)) + self.summary(summary)

    @staticmethod
    def _parts(levels: list[Tensor]) -> list[Tensor]:
        return [levels[0][:, :1], *(own[:, 1:] for own in levels)]
