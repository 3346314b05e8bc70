"""A linear path from the frozen blocks straight to the logits, beside the fusion. Not in the paper.

It is fitted in closed form, which on a few thousand cases beats gradient descent.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

STATISTICS = 3


def statistics(tokens: Tensor, prefix: int) -> Tensor:
    """[N, T, D] -> [N, 3, D]: the first token, and the patches' mean and spread, in which a small lesion shows."""
    patches = tokens[:, prefix:].float()
    mean = patches.mean(1)
    spread = ((patches - mean[:, None]).square().mean(1) + 1e-8).sqrt()
    return torch.stack([tokens[:, 0].float(), mean, spread], dim=1)


class Probe(nn.Module):
    """One modality's score for each class, from the statistics of several blocks."""

    centre: Tensor
    weight: Tensor

    def __init__(self, blocks: int, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(blocks * STATISTICS, width))
        self.register_buffer("weight", torch.zeros(blocks * STATISTICS, width, classes))

    def forward(self, found: Tensor) -> Tensor:
        """[N, blocks * 3, D] -> [N, classes]."""
        return ((found - self.centre)[..., None] * self.weight).sum((1, 2))

    def by_patch(self, patches: list[Tensor], found: Tensor) -> Tensor:
        """One [N, P, D] a block -> [N, P, classes]: what each patch adds, less the average. Heatmaps need it."""
        parts = []
        for own, values, weight in zip(patches, found.split(STATISTICS, 1), self.weight.split(STATISTICS), strict=True):
            offset = own - values[:, 1:2]
            parts.append(offset @ weight[1] + (offset.square() / values[:, 2:]) @ weight[2])
        added = torch.stack(parts).float().sum(0)
        return added - added.mean(1, keepdim=True)


class Blend(nn.Module):
    """Turns the probes' scores into logits, and mixes those with the classifier's."""

    weight: Tensor
    bias: Tensor
    share: Tensor

    def __init__(self, modalities: int, classes: int) -> None:
        super().__init__()
        # One map for each modality when it comes alone, and a last one for several together.
        self.register_buffer("weight", torch.zeros(modalities + 1, classes, modalities * classes))
        self.register_buffer("bias", torch.zeros(modalities + 1, classes))
        self.register_buffer("share", torch.zeros(()))

    def forward(self, logits: Tensor, scores: Tensor, usable: Tensor) -> Tensor:
        return logits + self.share * (self.logits(scores, usable) - logits)

    def logits(self, scores: Tensor, usable: Tensor) -> Tensor:
        """[B, M, classes], zero where [B, M] is not usable -> [B, classes]."""
        alone = (usable.sum(1, keepdim=True) == 1).float()
        chosen = torch.cat([usable.float() * alone, 1 - alone], dim=1)
        each = F.linear(scores.flatten(1), self.weight.flatten(0, 1), self.bias.flatten())
        return (each.unflatten(1, self.bias.shape) * chosen[:, :, None]).sum(1)
