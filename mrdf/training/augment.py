"""Augmentation of a whole batch on its device, as one resampling."""

import math
from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional as F


def augmented(views: Tensor, kinds: Collection[str]) -> Tensor:
    """[B, V, H, W, 3] -> the same. Each view draws each kind with probability one half."""
    if not kinds:
        return views
    images = views.flatten(0, 1).permute(0, 3, 1, 2).float()

    def drawn(kind: str) -> Tensor:
        return (torch.rand(len(images), device=views.device) < 0.5) & (kind in kinds)

    def within(limit: float) -> Tensor:
        return (2 * torch.rand(len(images), device=views.device) - 1) * limit

    angle, jitter = within(math.pi) * drawn("rotate"), drawn("jitter")
    zoom = 1 + within(0.05) * jitter
    across, down = (zoom * torch.where(drawn("flip"), -1.0, 1.0) for _ in range(2))
    rows = (
        (angle.cos() * across, -angle.sin() * down, within(0.05) * jitter),
        (angle.sin() * across, angle.cos() * down, within(0.05) * jitter),
    )
    transform = torch.stack([torch.stack(row, dim=1) for row in rows], dim=1)
    grid = F.affine_grid(transform, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, align_corners=False).permute(0, 2, 3, 1).unflatten(0, views.shape[:2])
