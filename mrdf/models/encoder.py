"""The frozen part of a backbone. All modalities share one, and its features can be stored."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.config.recipe import ModelParams
from mrdf.models.masking import MASKED
from mrdf.models.paper.vit import ViT

PROBED_BLOCKS, STATISTICS = 5, 5
# A patch with no brighter pixel lies outside the camera's field.
BLANK_LEVEL = 8
# Darker pixels, such as the noise around the field, take no part in its background.
LIT_LEVEL = 16

Features = dict[str, Tensor]
"""Of N views, by name:

pixels       [N, H, W, 3]         the prepared images
tokens       [N, T, D]            the last frozen block's output; for a neck, plus an earlier one's
inside       [N, P]               the patches that are not blank, where the others were skipped
statistics   [N, blocks, 5, D]    the first token, and the patches' mean, spread, greatest and least; for the probes
"""


def token_statistics(tokens: Tensor, prefix: int, inside: Tensor | None = None) -> Tensor:
    """[N, T, D], and [N, P] if not all patches count -> [N, 5, D]. A small lesion shows in the last three."""
    patches = highs = lows = tokens[:, prefix:].float()
    if inside is None:
        mean = patches.mean(1)
        variance = (patches - mean[:, None]).square().mean(1)
    else:
        weights = (inside / inside.sum(1, keepdim=True))[..., None]
        mean = (patches * weights).sum(1)
        variance = ((patches - mean[:, None]).square() * weights).sum(1)
        highs, lows = (patches.where(inside[..., None], fill) for fill in (MASKED, -MASKED))
    return torch.stack([tokens[:, 0].float(), mean, (variance + 1e-8).sqrt(), highs.amax(1), lows.amin(1)], dim=1)


def raise_contrast(pixels: Tensor, gain: float, patch_side: int) -> Tensor:
    """[N, H, W, 3] -> the same, with `gain` times each pixel's difference from the patches around it added."""
    image = pixels.permute(0, 3, 1, 2).float()
    lit = (image.amax(1, keepdim=True) > LIT_LEVEL).float()
    sums = F.avg_pool2d(torch.cat([image * lit, lit], dim=1), patch_side)
    for _ in range(2):
        sums = F.avg_pool2d(sums, 3, stride=1, padding=1)
    background = F.interpolate(sums[:, :3] / sums[:, 3:].clamp(min=1e-3), scale_factor=patch_side, mode="bilinear")
    return (image + gain * lit * (image - background)).clamp(0, 255).permute(0, 2, 3, 1)


class FrozenEncoder(nn.Module):
    def __init__(self, params: ModelParams, backbone: ViT) -> None:
        """Keeps `backbone` with its frozen blocks alone, and its final norm if those are all."""
        super().__init__()
        self.name, self.is_whole = params.encoder_name, params.frozen_blocks == params.depth
        backbone.vit.blocks = backbone.vit.blocks[: params.frozen_blocks]
        if not self.is_whole:
            backbone.vit.norm = nn.Identity()
        self.backbone, self.prefix = backbone.requires_grad_(False), backbone.vit.num_prefix_tokens
        # Small lesions are plainer there. The sum of two blocks serves as well as both, at half the cost.
        self.early_block = 2 * params.depth // 3 if self.is_whole and params.fusion_width else 0
        self.contrast = params.contrast
        stride = max(1, params.frozen_blocks // (PROBED_BLOCKS + 1))
        self.probed_blocks = sorted(range(params.frozen_blocks, 0, -stride)[:PROBED_BLOCKS]) if params.probe else []

    def forward(self, pixels: Tensor) -> Features:
        """A whole backbone skips the blank patches, a fifth of a round photograph, and gives zeros for them."""
        if not self.is_whole:
            return self._run_blocks(self._embed(pixels))
        if pixels.is_cpu and len(pixels) > 1:
            each = [self(image[None]) for image in pixels]
            return {name: torch.cat([features[name] for features in each]) for name in each[0]}
        tokens, inside = self._embed(pixels), self._inside(pixels)
        kept = F.pad(inside, (self.prefix, 0), value=True)
        if pixels.is_cpu:
            rows = kept[0].nonzero()[:, 0]
            torch._check(rows.shape[0] > self.prefix + 1)
            features, places = self._run_blocks(tokens[:, rows]), (kept[0].long().cumsum(0) - 1).clamp(min=0)
            features["tokens"] = features["tokens"][:, places]
        else:
            # A GPU gains more from a batch of one shape, so there the blank patches are masked.
            features = self._run_blocks(tokens, kept)
        return features | {"tokens": features["tokens"] * kept[..., None], "inside": inside}

    def _embed(self, pixels: Tensor) -> Tensor:
        side = pixels.shape[1] // self.backbone.grid
        return self.backbone.embed(raise_contrast(pixels, self.contrast, side) if self.contrast else pixels)

    def _inside(self, pixels: Tensor) -> Tensor:
        side = pixels.shape[1] // self.backbone.grid
        inside = F.max_pool2d(pixels.permute(0, 3, 1, 2).float(), side).amax(1).flatten(1) > BLANK_LEVEL
        # A black image keeps two patches, so that its statistics exist.
        is_black = inside.float().sum(1, keepdim=True) < 2
        return inside | (is_black & (torch.arange(inside.shape[1], device=inside.device) < 2))

    def _run_blocks(self, tokens: Tensor, kept: Tensor | None = None) -> Features:
        vit, normed = self.backbone.vit, {}
        for number, block in enumerate(vit.blocks, start=1):
            tokens = block(tokens) if kept is None else block(tokens, attn_mask=kept[:, None, None])
            if number in (*self.probed_blocks, self.early_block):
                normed[number] = F.layer_norm(tokens, tokens.shape[-1:])
        features = {"tokens": vit.norm(tokens)}
        if self.early_block:
            features["tokens"] = F.layer_norm(features["tokens"], tokens.shape[-1:]) + normed[self.early_block]
        if self.probed_blocks:
            inside = None if kept is None else kept[:, self.prefix :]
            by_block = [token_statistics(normed[number], self.prefix, inside) for number in self.probed_blocks]
            features["statistics"] = torch.stack(by_block, dim=1)
        return features


def pack(features: Features) -> Features:
    """For storing. A whole backbone's tokens are normalised, so a byte does for a value, by its channel's range."""
    packed = {name: values.half() if values.is_floating_point() else values for name, values in features.items()}
    if {"tokens", "inside"} <= features.keys():
        tokens = features["tokens"].float()
        low = tokens.amin(1, keepdim=True)
        step = ((tokens.amax(1, keepdim=True) - low) / 255).clamp(min=1e-6)
        packed |= {"tokens": ((tokens - low) / step).round().to(torch.uint8), "range": torch.cat([low, step], dim=1)}
    return packed


def unpack(features: Features) -> Features:
    if "range" not in features:
        return features
    kind = features["tokens"].device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
    low, step = features["range"].to(dtype).split(1, dim=1)
    unpacked = {name: values for name, values in features.items() if name != "range"}
    return unpacked | {"tokens": features["tokens"].to(dtype).mul_(step).add_(low)}
