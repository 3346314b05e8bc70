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
TOKENS = ("tokens", "early_tokens")

Features = dict[str, Tensor]
"""Of N views, by name:

pixels       [N, H, W, 3]         the prepared images
tokens       [N, T, D]            the last frozen block's output
early_tokens [N, T, D]            an earlier block's, where small lesions are plainer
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


def early_block(params: ModelParams) -> int:
    """The block that gives `early_tokens`, from 1; or 0 for none."""
    return 2 * params.frozen_blocks // 3 if params.fusion_width else 0


class FrozenEncoder(nn.Module):
    def __init__(self, params: ModelParams, backbone: ViT) -> None:
        """Keeps `backbone` with its frozen blocks alone, and its final norm if those are all."""
        super().__init__()
        self.name, self.is_whole = params.encoder_name, params.frozen_blocks == params.depth
        backbone.vit.blocks = backbone.vit.blocks[: params.frozen_blocks]
        if not self.is_whole:
            backbone.vit.norm = nn.Identity()
        self.backbone, self.early_block = backbone.requires_grad_(False), early_block(params)
        self.prefix = backbone.vit.num_prefix_tokens
        stride = max(1, params.frozen_blocks // (PROBED_BLOCKS + 1))
        self.probed_blocks = sorted(range(params.frozen_blocks, 0, -stride)[:PROBED_BLOCKS]) if params.probe else []

    def forward(self, pixels: Tensor) -> Features:
        """A whole backbone skips the blank patches, a fifth of a round photograph, and gives zeros for them."""
        if not self.is_whole:
            return self._run_blocks(self.backbone.embed(pixels))
        if pixels.is_cpu and len(pixels) > 1:
            each = [self(image[None]) for image in pixels]
            return {name: torch.cat([features[name] for features in each]) for name in each[0]}
        tokens, inside = self.backbone.embed(pixels), self._inside(pixels)
        kept = F.pad(inside, (self.prefix, 0), value=True)
        if pixels.is_cpu:
            rows = kept[0].nonzero()[:, 0]
            torch._check(rows.shape[0] > self.prefix + 1)
            features, places = self._run_blocks(tokens[:, rows]), (kept[0].long().cumsum(0) - 1).clamp(min=0)
            features |= {name: features[name][:, places] for name in TOKENS if name in features}
        else:
            # A GPU gains more from a batch of one shape, so there the blank patches are masked.
            features = self._run_blocks(tokens, kept)
        features |= {name: features[name] * kept[..., None] for name in TOKENS if name in features}
        return features | {"inside": inside}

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
            features["early_tokens"] = normed[self.early_block]
        if self.probed_blocks:
            inside = None if kept is None else kept[:, self.prefix :]
            by_block = [token_statistics(normed[number], self.prefix, inside) for number in self.probed_blocks]
            features["statistics"] = torch.stack(by_block, dim=1)
        return features


def pack(features: Features) -> Features:
    """For storing. A whole backbone's tokens are normalised, so a byte does for a value, by its channel's range."""
    packed = {name: values.half() if values.is_floating_point() else values for name, values in features.items()}
    for name in (name for name in TOKENS if name in features and "inside" in features):
        tokens = features[name].float()
        low = tokens.amin(1, keepdim=True)
        step = ((tokens.amax(1, keepdim=True) - low) / 255).clamp(min=1e-6)
        packed[name] = ((tokens - low) / step).round().to(torch.uint8)
        packed[f"{name}_range"] = torch.cat([low, step], dim=1)
    return packed


def unpack(features: Features) -> Features:
    unpacked = dict(features)
    for name in (name for name in TOKENS if f"{name}_range" in features):
        kind = features[name].device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        low, step = unpacked.pop(f"{name}_range").to(dtype).split(1, dim=1)
        unpacked[name] = features[name].to(dtype).mul_(step).add_(low)
    return unpacked
