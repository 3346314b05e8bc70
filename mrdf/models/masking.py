"""Attention and pooling that leave out what is absent, and stay finite when everything is."""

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
