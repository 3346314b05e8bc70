"""NAT, the Shunted Transformer and ViG, which timm lacks. They have no pretrained weights here."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from timm.layers import LayerNorm2d, LayerScale, Mlp
from torch import Tensor, nn
from torch.nn import functional as F


class Stack(nn.Sequential):
    def forward_features(self, images: Tensor) -> Tensor:
        return self(images)


def _halving(before: int, after: int) -> nn.Conv2d:
    return nn.Conv2d(before, after, 3, 2, 1)


class Block(nn.Module):
    """A transformer block on [N, D, H, W]. Its two parts work on [N, H, W, D]."""

    def __init__(self, width: int, attention: nn.Module, ffn: nn.Module, scale: float | None = None) -> None:
        super().__init__()
        self.parts = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), part, LayerScale(width, scale) if scale else nn.Identity())
            for part in (attention, ffn)
        )

    def forward(self, grid: Tensor) -> Tensor:
        grid = grid.permute(0, 2, 3, 1)
        for part in self.parts:
            grid = grid + part(grid)
        return grid.permute(0, 3, 1, 2)


class NeighbourhoodAttention(nn.Module):
    """Each token attends to the 7 x 7 nearest it. At an edge the square slides inwards."""

    KERNEL = 7

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.qkv, self.proj = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.bias = nn.Parameter(torch.zeros(heads, (2 * self.KERNEL - 1) ** 2))

    def forward(self, grid: Tensor) -> Tensor:
        side, kernel = grid.shape[1], min(self.KERNEL, grid.shape[1])
        line = torch.arange(side, device=grid.device)
        near = (line - kernel // 2).clamp(0, side - kernel)[:, None] + line[:kernel]
        # A row of queries shares its rows of keys, so only the columns need a mask.
        query, key, value = self.qkv(grid).unflatten(3, (3, self.heads, -1)).permute(3, 0, 1, 4, 2, 5)
        key, value = (part[:, near].transpose(2, 3).flatten(3, 4) for part in (key, value))
        down, across = near - line[:, None], (line - line[:, None]).clamp(1 - self.KERNEL, self.KERNEL - 1)
        offsets = (down[:, None, :, None] + self.KERNEL - 1) * (2 * self.KERNEL - 1) + across[:, None] + self.KERNEL - 1
        within = ((line >= near[:, :1]) & (line <= near[:, -1:]))[:, None]
        bias = torch.where(within, self.bias[:, offsets], -torch.inf).flatten(3).transpose(0, 1)
        mixed = F.scaled_dot_product_attention(query, key, value, bias.to(query.dtype))
        return self.proj(mixed.transpose(2, 3).flatten(3))


def nat(channels: int, reduced: bool) -> Stack:
    first, depths = (16, (1, 1)) if reduced else (128, (3, 4, 18, 5))
    layers: list[nn.Module] = [_halving(channels, first // 2)]
    for stage, depth in enumerate(depths):
        width = first << stage
        layers += [_halving(width // 2, width), LayerNorm2d(width)]
        layers += [
            Block(width, NeighbourhoodAttention(width, 4 << stage), Mlp(width, 2 * width), 1e-5) for _ in range(depth)
        ]
    return Stack(*layers, LayerNorm2d(width))


class Local(nn.Conv2d):
    """Adds a depthwise 3 x 3 convolution to [N, H, W, D]."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=1, groups=width)

    def forward(self, grid: Tensor) -> Tensor:
        return grid + super().forward(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class ShuntedAttention(nn.Module):
    """Half of the heads see keys pooled at `rate`, and half at `rate` / 2. At rate 1 nothing is pooled."""

    def __init__(self, width: int, heads: int, rate: int) -> None:
        super().__init__()
        rates = (rate, rate // 2) if rate > 1 else (1,)
        part, self.heads = width // len(rates), heads // len(rates)
        self.query, self.proj = nn.Linear(width, width), nn.Linear(width, width)
        self.pools = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, stride, stride), LayerNorm2d(width), nn.GELU())
            if rate > 1
            else nn.Identity()
            for stride in rates
        )
        self.kv = nn.ModuleList(nn.Linear(width, 2 * part) for _ in rates)
        self.local = nn.ModuleList(Local(part) for _ in rates)

    def forward(self, grid: Tensor) -> Tensor:
        parts, queries = [], self.query(grid).chunk(len(self.kv), dim=3)
        for query, pool, kv, local in zip(queries, self.pools, self.kv, self.local, strict=True):
            key, value = kv(pool(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)).chunk(2, dim=3)
            each = (
                part.flatten(1, 2).unflatten(2, (self.heads, -1)).transpose(1, 2) for part in (query, key, local(value))
            )
            parts.append(F.scaled_dot_product_attention(*each).transpose(1, 2).reshape(query.shape))
        return self.proj(torch.cat(parts, dim=3))


def _conv_stem(widths: Sequence[int], activation: Callable[[], nn.Module]) -> list[nn.Module]:
    return [layer for pair in pairwise(widths) for layer in (_halving(*pair), nn.BatchNorm2d(pair[1]), activation())]


def shunted(channels: int, reduced: bool) -> Stack:
    first, depths = (16, (1, 1)) if reduced else (64, (3, 4, 24, 2))
    layers = _conv_stem((channels, first // 2), nn.ReLU)
    for stage, depth in enumerate(depths):
        width = first << stage
        hidden = width * (8 if stage < 2 else 4)
        layers += [_halving(width // 2, width), LayerNorm2d(width)]
        for _ in range(depth):
            ffn = nn.Sequential(nn.Linear(width, hidden), Local(hidden), nn.GELU(), nn.Linear(hidden, width))
            layers.append(Block(width, ShuntedAttention(width, 2 << stage, 8 >> stage), ffn))
        layers.append(LayerNorm2d(width))
    return Stack(*layers)


def _pointwise(before: int, after: int, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(before, after, 1, groups=groups), nn.BatchNorm2d(after))


class GraphBlock(nn.Module):
    """Each token is joined with its largest differences from every `dilation`th of its nearest tokens."""

    def __init__(self, width: int, neighbours: int, dilation: int) -> None:
        super().__init__()
        self.neighbours, self.dilation, self.before = neighbours, dilation, _pointwise(width, width)
        self.after = nn.Sequential(_pointwise(2 * width, 2 * width, 4), nn.GELU(), _pointwise(2 * width, width))
        self.ffn = nn.Sequential(_pointwise(width, 4 * width), nn.GELU(), _pointwise(4 * width, width))

    def forward(self, grid: Tensor) -> Tensor:
        nodes = self.before(grid).flatten(2).transpose(1, 2)
        unit = F.normalize(nodes.detach(), dim=2)
        nearest = (unit @ unit.mT).topk(min(self.neighbours * self.dilation, nodes.shape[1])).indices
        images = torch.arange(len(grid), device=grid.device)[:, None, None]
        farthest = nodes[images, nearest[:, :, :: self.dilation]].amax(2) - nodes
        joined = torch.stack([nodes, farthest], dim=3).flatten(2).transpose(1, 2).unflatten(2, grid.shape[2:])
        grid = grid + self.after(joined)
        return grid + self.ffn(grid)


class ViG(nn.Module):
    def __init__(self, channels: int, reduced: bool) -> None:
        super().__init__()
        width, depth, hidden = (32, 1, 32) if reduced else (640, 16, 1024)
        stem = _conv_stem((channels, width // 8, width // 4, width // 2, width), nn.GELU)
        self.stem = nn.Sequential(*stem, nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width))
        self.positions = nn.Parameter(torch.zeros(1, width, 14, 14))
        self.blocks = nn.Sequential(*(GraphBlock(width, 9 + 9 * n // 15, n // 4 + 1) for n in range(depth)))
        # A batch norm here would fail on a batch of one case.
        self.head = nn.Sequential(nn.Linear(width, hidden), nn.LayerNorm(hidden), nn.GELU())

    def forward_features(self, images: Tensor) -> Tensor:
        grid = self.stem(images)
        return self.blocks(grid + F.interpolate(self.positions, grid.shape[2:]))

    def forward_head(self, grid: Tensor, pre_logits: bool) -> Tensor:
        return self.head(grid.mean((2, 3)))


NETWORKS_NOT_IN_TIMM: dict[str, Callable[[int, bool], nn.Module]] = {"nat_b": nat, "shunted_b": shunted, "vig_b": ViG}
