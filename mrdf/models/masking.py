"""Attention and pooling that leave out what is absent, and stay finite when everything is."""

from collections.abc import Callable

import torch
from torch import Tensor

# Finite in half precision, unlike -inf, which gives NaN when every key is masked.
MASKED = -1e4


def key_bias(usable: Tensor, like: Tensor) -> Tensor:
    return torch.where(usable, 0.0, MASKED).to(like.dtype)


def masked_mean(values: Tensor, present: Tensor) -> Tensor:
    """[B, V, N, D] and [B, V] -> [B, N, D]."""
    weights = present.to(values.dtype)[:, :, None, None]
    return (values * weights).sum(1) / weights.sum(1).clamp(min=1)


def masked_max(values: Tensor, present: Tensor) -> Tensor:
    """[B, V, N, D] and [B, V] -> [B, N, D]."""
    mask = present[:, :, None, None]
    return torch.where(mask, values, MASKED).amax(1) * mask.to(values.dtype).amax(1)


def places(mask: Tensor, device: torch.device) -> Tensor:
    """The flat indices of a mask that is on the host. Found on a GPU, they would make the host wait for it."""
    return mask.flatten().nonzero()[:, 0].to(device, non_blocking=True)


def for_present(encode: Callable[[Tensor], Tensor], views: Tensor, present: Tensor, shape: tuple[int, ...]) -> Tensor:
    """[B, V, ...] -> [B, V, *shape]. Absent views never enter `encode`, and come out as zeros."""
    if present.all():
        return encode(views.flatten(0, 1)).float().unflatten(0, present.shape)
    encoded = torch.zeros(present.numel(), *shape, device=views.device)
    if present.any():
        index = places(present, views.device)
        encoded = encoded.index_copy(0, index, encode(views.flatten(0, 1).index_select(0, index)).float())
    return encoded.unflatten(0, present.shape)
