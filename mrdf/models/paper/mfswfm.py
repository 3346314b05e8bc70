"""The multi-view fundus shifted window fusion module (paper 3.2, equations 3 to 5)."""

import torch
from timm.layers import Mlp, trunc_normal_
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.config.recipe import ModelParams
from mrdf.models.masking import key_bias


def bands(grid: int, views: int, window: int, shifted: bool) -> list[list[int]]:
    """Cut the columns of `views` grids that lie side by side into runs of at most `window`.

    Regular runs end at each view's edge. Shifted runs straddle each seam, also where the window does
    not divide the grid. Where it does, these are Swin's windows with the wrap-around masked.
    """
    window = min(window, grid)
    if shifted:
        shift = window // 2
        starts = [*range(shift, grid - window + shift, window), grid - window + shift]
    else:
        starts = list(range(0, grid, window))
    cuts = sorted({0, *(view * grid + start for view in range(views) for start in starts)})
    return [list(range(start, end)) for start, end in zip(cuts, [*cuts[1:], views * grid], strict=True)]


def window_members(grid: int, views: int, window: int, shifted: bool) -> Tensor:
    """[windows, tokens a window]: indices of tokens ordered by view, row, column; -1 pads."""
    index = torch.arange(views * grid * grid).view(views, grid, grid)
    side_by_side = index.permute(1, 0, 2).flatten(1)
    windows = [
        side_by_side[rows][:, columns].flatten()
        for rows in bands(grid, 1, window, shifted)
        for columns in bands(grid, views, window, shifted)
    ]
    return nn.utils.rnn.pad_sequence(windows, batch_first=True, padding_value=-1)


class WindowBlock(nn.Module):
    """Half of equation 5: W-MSA or SW-MSA, then the FFN."""

    members: Tensor
    real: Tensor
    places: Tensor

    def __init__(self, params: ModelParams, width: int, grid: int, views: int, shifted: bool) -> None:
        super().__init__()
        self.heads = params.heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.ffn = Mlp(width, int(width * params.mlp_ratio))
        members = window_members(grid, views, params.window, shifted)
        places = members.flatten().argsort()[-views * grid * grid :]
        self.register_buffer("members", members.clamp(min=0), persistent=False)
        self.register_buffer("real", members >= 0, persistent=False)
        self.register_buffer("places", places, persistent=False)

    def forward(self, tokens: Tensor, usable: Tensor) -> Tensor:
        """[B, V * N, D] and [B, V * N] -> [B, V * N, D]."""
        windows, size = self.members.shape
        members = self.members.flatten()
        # Projecting before the gather spends nothing on padding.
        qkv = self.qkv(self.norm1(tokens)).index_select(1, members)
        qkv = qkv.reshape(-1, size, 3, self.heads, tokens.shape[-1] // self.heads)
        query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind(0)
        keys = (usable.index_select(1, members) & self.real.flatten()).reshape(-1, 1, 1, size)
        mixed = F.scaled_dot_product_attention(query, key, value, key_bias(keys, query))
        mixed = mixed.transpose(1, 2).reshape(-1, windows * size, tokens.shape[-1])
        tokens = tokens + self.proj(mixed.index_select(1, self.places))
        return tokens + self.ffn(self.norm2(tokens))


class MFSWFM(nn.Module):
    def __init__(self, params: ModelParams, width: int, grid: int, views: int) -> None:
        super().__init__()
        embedding = trunc_normal_(torch.empty(views, grid * grid, width), std=0.02)
        self.view_embedding = nn.Parameter(embedding) if params.view_embedding else None
        self.regular = WindowBlock(params, width, grid, views, shifted=False)
        self.shifted = WindowBlock(params, width, grid, views, shifted=True)

    def forward(self, tokens: Tensor, present: Tensor) -> Tensor:
        """[B, V, N, D] and [B, V] -> [B, V, N, D], before the average over views."""
        if self.view_embedding is not None:
            tokens = tokens + self.view_embedding
        views, positions = tokens.shape[1:3]
        usable = present[:, :, None].expand(-1, -1, positions).flatten(1)
        mixed = self.shifted(self.regular(tokens.flatten(1, 2), usable), usable)
        return mixed.unflatten(1, (views, positions))
