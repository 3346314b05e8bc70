"""Augmentation of a whole batch on its device. The draws are made on the host, so it never waits for a GPU."""

import math
from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn import functional as F

from mrdf.models.masking import flat_indices

# So many stay in the cache, which makes them three times as quick.
CPU_IMAGES_AT_ONCE = 8


def augment(views: Tensor, kinds: Collection[str]) -> Tensor:
    """[B, V, H, W, 3], uint8 -> the same. Each view draws each movement with probability one half."""
    images = views.flatten(0, 1)

    def drawn(kind: str) -> Tensor:
        return (torch.rand(len(images)) < 0.5) & (kind in kinds)

    def within(limit: float) -> Tensor:
        return (2 * torch.rand(len(images)) - 1) * limit

    turned, jitter, mirrored, upturned = map(drawn, ("rotate", "jitter", "flip", "flip"))
    angle, zoom = within(math.pi) * turned, 1 + within(0.05) * jitter
    across, down = (zoom * torch.where(flipped, -1.0, 1.0) for flipped in (mirrored, upturned))
    rows = (
        (angle.cos() * across, -angle.sin() * down, within(0.05) * jitter),
        (angle.sin() * across, angle.cos() * down, within(0.05) * jitter),
    )
    transforms = torch.stack([torch.stack(row, dim=1) for row in rows], dim=1)
    # Resampling costs most, and flips alone do not need it.
    moved, result = turned | jitter, images.clone()
    for axes, wanted in (((1,), upturned & ~mirrored), ((2,), mirrored & ~upturned), ((1, 2), mirrored & upturned)):
        index = flat_indices(wanted & ~moved, views.device)
        result.index_copy_(0, index, images.index_select(0, index).flip(axes))
    index, chosen = flat_indices(moved, views.device), transforms[moved].to(views.device, non_blocking=True)
    step = CPU_IMAGES_AT_ONCE if views.is_cpu else len(images)
    for start in range(0, len(index), step):
        chunk = slice(start, start + step)
        result.index_copy_(0, index[chunk], _resample(images.index_select(0, index[chunk]), chosen[chunk]))
    if "colour" in kinds:
        # What another camera does: its exposure, white balance and tone curve. Black stays black, and haze stays haze.
        gains = (torch.stack([within(0.15) for _ in range(3)], dim=1) + within(0.2)[:, None]).exp()
        gains, gamma = (values.to(views.device, non_blocking=True)[:, None, None] for values in (gains, within(0.2)))
        result = ((result / 255).pow_(gamma.exp()[..., None]) * (255 * gains)).round_().clamp_(max=255).to(torch.uint8)
    return result.unflatten(0, views.shape[:2])


def _resample(images: Tensor, transforms: Tensor) -> Tensor:
    side = images.shape[1]
    steps = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=images.device)
    across, down, shift = transforms[..., None].unbind(2)
    # affine_grid gives the same, by a slower matrix product.
    grid = ((steps * down + shift)[..., None] + (steps * across)[:, :, None]).permute(0, 2, 3, 1)
    sampled = F.grid_sample(images.permute(0, 3, 1, 2).float(), grid, align_corners=False)
    return torch.stack(sampled.round_().to(torch.uint8).unbind(1), dim=3)


def drop_modalities(present: list[Tensor], share: float) -> list[Tensor]:
    """That share of the cases lose one modality, unless it is their only one."""
    if not share or len(present) == 1:
        return present
    had = torch.stack([mask.any(1) for mask in present], dim=1)
    lost = F.one_hot((torch.rand(had.shape) * had).argmax(1), len(present)).bool()
    lost &= ((torch.rand(len(had)) < share) & (had.sum(1) > 1))[:, None]
    return [mask & ~dropped[:, None] for mask, dropped in zip(present, lost.T, strict=True)]
