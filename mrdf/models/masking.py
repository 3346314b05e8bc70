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


def flat_indices(mask: Tensor, device: torch.device) -> Tensor:
    """Of a mask that is on the host. Computed on a GPU, they would make the host wait for it."""
    return mask.flatten().nonzero()[:, 0].to(device, non_blocking=True)


def select_present(views: Tensor, present: Tensor) -> Tensor:
    """[B, V, ...] and [B, V] -> [N, ...]."""
    views = views.flatten(0, 1)
    return views if present.all() else views.index_select(0, flat_indices(present, views.device))


def scatter_present(values: Tensor | None, present: Tensor, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """[N, *shape], or None if N is 0 -> [B, V, *shape], with zeros for the absent views."""
    if values is not None and present.all():
        return values.float().unflatten(0, present.shape)
    result = torch.zeros(present.numel(), *shape, device=device)
    if values is not None:
        result = result.index_copy(0, flat_indices(present, device), values.float())
    return result.unflatten(0, present.shape)


def for_present(encode: Callable[[Tensor], Tensor], views: Tensor, present: Tensor, shape: tuple[int, ...]) -> Tensor:
    """[B, V, ...] -> [B, V, *shape]. Absent views never enter `encode`."""
    encoded = encode(select_present(views, present)) if present.any() else None
    return scatter_present(encoded, present, shape, views.device)
