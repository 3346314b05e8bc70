"""The cross-modal fundus fusion transformer (paper 3.3, equations 8 and 9)."""

from typing import Any

import torch
from timm.layers import Mlp
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.config.recipe import ModelParams
from mrdf.models.masking import key_bias


class Depthwise(nn.Conv2d):
    def __init__(self, width: int, kernel: int | tuple[int, int], **options: Any) -> None:
        super().__init__(width, width, kernel, groups=width, **options)

    def forward(self, grid: Tensor) -> Tensor:
        # A CPU's backward pass is far slower in bfloat16.
        with torch.autocast("cpu", enabled=False):
            return super().forward(grid.to(self.weight.dtype))


class MSWMBranch(nn.Module):
    """Depthwise 2x2 convolutions of stride 2 that together span `rate` tokens; at rate 1, a 1x1."""

    def __init__(self, width: int, rate: int) -> None:
        super().__init__()
        self.kernel = min(rate, 2)
        steps = max(1, rate.bit_length() - 1)
        convs = [Depthwise(width, self.kernel, stride=self.kernel) for _ in range(steps)]
        for conv in convs:
            # Starting as an average keeps the signal's scale through three convolutions.
            nn.init.constant_(conv.weight, 1 / self.kernel**2)
            nn.init.zeros_(conv.get_parameter("bias"))
        self.convs = nn.ModuleList(convs)

    def forward(self, grid: Tensor) -> Tensor:
        """[B, D, G, G] -> [B, D, ceil(G / rate), ceil(G / rate)]."""
        for conv in self.convs:
            # Unpadded, an odd grid would lose its last row and column.
            odd = grid.shape[-1] % self.kernel
            grid = conv(F.pad(grid, (0, odd, 0, odd)) if odd else grid)
        return grid


class KeysAndValues(nn.Module):
    """Equation 8's K and V for the half of the heads that look at one scale."""

    def __init__(self, width: int, rate: int, lrcl: bool) -> None:
        super().__init__()
        half = width // 2
        self.mswm = MSWMBranch(width, rate)
        self.kv = nn.Linear(width, width)
        self.lrcl = None
        if lrcl:
            self.lrcl = nn.Sequential(
                Depthwise(half, (1, 3), padding=(0, 1)),
                Depthwise(half, (3, 1), padding=(1, 0)),
            )

    def forward(self, grid: Tensor) -> tuple[Tensor, Tensor]:
        """[B, D, G, G] -> two of [B, keys, D / 2]."""
        key, value = self.kv(self.mswm(grid).permute(0, 2, 3, 1)).chunk(2, dim=-1)
        if self.lrcl is not None:
            value = value + self.lrcl(value.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return key.flatten(1, 2), value.flatten(1, 2)


class MCA(nn.Module):
    """Multi-scale cross-attention: the first half of the heads see rate r, the second r / 2."""

    def __init__(self, params: ModelParams, width: int, grid: int, rate: int) -> None:
        super().__init__()
        self.grid, self.heads_per_scale = grid, params.heads // 2
        self.query, self.proj = nn.Linear(width, width), nn.Linear(width, width)
        self.scales = nn.ModuleList(KeysAndValues(width, r, params.lrcl) for r in (rate, rate // 2))

    def forward(self, tokens: Tensor, others: Tensor, present: Tensor) -> Tensor:
        """[B, N, D] attends to [B, O, N, D], of which [B, O] are present -> [B, N, D]."""
        count, width = others.shape[1], others.shape[3]
        grids = others.reshape(-1, self.grid, self.grid, width).permute(0, 3, 1, 2)
        halves = []
        for query, scale in zip(self.query(tokens).chunk(2, dim=-1), self.scales, strict=True):
            key, value = scale(grids)
            keys = key.shape[1]
            usable = present[:, :, None].expand(-1, -1, keys).reshape(-1, 1, 1, count * keys)
            key, value = (part.reshape(-1, count * keys, width // 2) for part in (key, value))
            mixed = F.scaled_dot_product_attention(
                self._by_head(query), self._by_head(key), self._by_head(value), key_bias(usable, query)
            )
            halves.append(mixed.transpose(1, 2).flatten(2))
        mixed = self.proj(torch.cat(halves, dim=-1))
        return mixed * present.to(mixed.dtype).amax(1)[:, None, None]

    def _by_head(self, values: Tensor) -> Tensor:
        return values.unflatten(2, (self.heads_per_scale, -1)).transpose(1, 2)


class MMCAM(nn.Module):
    """Each modality attends to the others in parallel, then passes through its own FFN."""

    def __init__(self, params: ModelParams, width: int, grid: int, modalities: int, rate: int) -> None:
        super().__init__()
        each = range(modalities)
        self.norms1 = nn.ModuleList(nn.LayerNorm(width) for _ in each)
        self.attentions = nn.ModuleList(MCA(params, width, grid, rate) for _ in each)
        self.norms2 = nn.ModuleList(nn.LayerNorm(width) for _ in each)
        self.ffns = nn.ModuleList(Mlp(width, int(width * params.mlp_ratio)) for _ in each)

    def forward(self, tokens: list[Tensor], present: list[Tensor]) -> list[Tensor]:
        """One [B, N, D] and one [B] for each modality -> one [B, N, D] for each modality."""
        normed = [norm(values) for norm, values in zip(self.norms1, tokens, strict=True)]
        fused = []
        for i, values in enumerate(tokens):
            others, usable = (torch.stack(each[:i] + each[i + 1 :], dim=1) for each in (normed, present))
            values = values + self.attentions[i](normed[i], others, usable)
            fused.append(values + self.ffns[i](self.norms2[i](values)))
        return fused
