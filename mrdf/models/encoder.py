"""The frozen part of a backbone. All modalities share one, and its features can be stored."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.config.recipe import ModelParams
from mrdf.models.paper.vit import ViT

PROBED_BLOCKS = 5

Features = dict[str, Tensor]
"""Of N views, by name:

pixels       [N, H, W, 3]         the prepared images
tokens       [N, T, D]            the last frozen block's output
early_tokens [N, T, D]            an earlier block's, where small lesions are plainer; for the neck
statistics   [N, blocks, 3, D]    the first token, and the patches' mean and spread; for the probes
patches      [N, blocks, P, D]    what those were taken over; for heatmaps
"""


def token_statistics(tokens: Tensor, prefix: int) -> Tensor:
    """[N, T, D] -> [N, 3, D]. A small lesion shows in the spread."""
    patches = tokens[:, prefix:].float()
    mean = patches.mean(1)
    spread = ((patches - mean[:, None]).square().mean(1) + 1e-8).sqrt()
    return torch.stack([tokens[:, 0].float(), mean, spread], dim=1)


def early_block(params: ModelParams) -> int:
    """The block that gives `early_tokens`, from 1; or 0 for none."""
    return 2 * params.frozen_blocks // 3 if params.fusion_width else 0


class FrozenEncoder(nn.Module):
    def __init__(self, params: ModelParams, backbone: ViT) -> None:
        """Keeps `backbone` with its frozen blocks alone, and its final norm if those are all."""
        super().__init__()
        backbone.vit.blocks = backbone.vit.blocks[: params.frozen_blocks]
        if params.frozen_blocks < params.depth:
            backbone.vit.norm = nn.Identity()
        self.backbone, self.early_block = backbone.requires_grad_(False), early_block(params)
        stride = max(1, params.frozen_blocks // (PROBED_BLOCKS + 1))
        self.probed_blocks = sorted(range(params.frozen_blocks, 0, -stride)[:PROBED_BLOCKS]) if params.probe else []

    def forward(self, pixels: Tensor, with_patches: bool = False) -> Features:
        vit, tokens, normed = self.backbone.vit, self.backbone.embed(pixels), {}
        for number, block in enumerate(vit.blocks, start=1):
            tokens = block(tokens)
            if number in (*self.probed_blocks, self.early_block):
                normed[number] = F.layer_norm(tokens, tokens.shape[-1:])
        features, prefix = {"tokens": vit.norm(tokens)}, vit.num_prefix_tokens
        if self.early_block:
            features["early_tokens"] = normed[self.early_block]
        if probed := [normed[number] for number in self.probed_blocks]:
            features["statistics"] = torch.stack([token_statistics(level, prefix) for level in probed], dim=1)
            if with_patches:
                features["patches"] = torch.stack([level[:, prefix:] for level in probed], dim=1)
        return features
