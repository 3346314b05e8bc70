"""One modality's ViT, shared by its views (paper 3.1, equations 1 and 2)."""

from typing import Any

import timm
import torch
from timm.data import resolve_model_data_config
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.errors import InputError
from mrdf.models.probe import STATISTICS, statistics
from mrdf.params import ModelParams

PROBED_BLOCKS = 5


def create_vit(params: ModelParams, image_size: int) -> VisionTransformer:
    options: dict[str, Any] = {"depth": params.depth, "img_size": image_size, "num_classes": 0}
    options |= params.backbone_args
    try:
        vit = timm.create_model(params.backbone, **options)
    except (RuntimeError, TypeError, AssertionError) as error:
        raise InputError(f"params.yaml: timm cannot build model.backbone {params.backbone!r}: {error}") from None
    if not isinstance(vit, VisionTransformer):
        raise InputError(f"params.yaml: model.backbone {params.backbone!r} is not one of timm's plain ViTs.")
    return vit


class Backbone(nn.Module):
    """`lower` is the part that may be frozen, so that its output can be stored; `upper` is the rest."""

    mean: Tensor
    std: Tensor

    def __init__(self, params: ModelParams, image_size: int) -> None:
        super().__init__()
        self.vit = create_vit(params, image_size)
        self.frozen_blocks, self.pool = params.frozen_blocks, params.token_pool
        self.fully_frozen = params.frozen_blocks == params.depth
        self.width = self.vit.embed_dim
        stride = max(1, params.frozen_blocks // (PROBED_BLOCKS + 1))
        self.probed = range(params.frozen_blocks, 0, -stride)[:PROBED_BLOCKS] if params.probe else range(0)
        self.patches_a_side = self.vit.patch_embed.grid_size[0]
        step = self.vit.patch_embed.patch_size[0] * self.pool
        if image_size % step:
            raise InputError(
                f"params.yaml: images.size is {image_size}, but must be a multiple of {step} "
                "(the backbone's patch size times model.token_pool)."
            )
        self.grid = image_size // step
        for name in ("mean", "std"):
            values = 255 * torch.tensor(resolve_model_data_config(self.vit)[name]).view(3, 1, 1)
            self.register_buffer(name, values, persistent=False)
        if not params.position_embedding and self.vit.pos_embed is not None:
            shape = self.vit.pos_embed.shape
            del self.vit.pos_embed
            self.vit.register_buffer("pos_embed", torch.zeros(shape), persistent=False)
        if self.frozen_blocks:
            self.vit.requires_grad_(False)
            self.vit.blocks[self.frozen_blocks :].requires_grad_(True)
            self.vit.norm.requires_grad_(not self.fully_frozen)

    def forward(self, images: Tensor) -> Tensor:
        """[N, H, W, 3] in 0..255 -> [N, 1 + grid * grid, width], the class token first."""
        return self.upper(self.lower(images))

    def lower(self, images: Tensor) -> Tensor:
        return self.lower_with_patches(images)[0]

    def lower_with_patches(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The tokens with the probed blocks' statistics after them, and those blocks' patch tokens."""
        pixels = (images.permute(0, 3, 1, 2).float() - self.mean) / self.std
        tokens = self.vit.norm_pre(self.vit._pos_embed(self.vit.patch_embed(pixels)))
        probed, prefix = [], self.vit.num_prefix_tokens
        for number, block in enumerate(self.vit.blocks[: self.frozen_blocks], start=1):
            tokens = block(tokens)
            if number in self.probed:
                # Not the backbone's own norm, which may be trained.
                probed.append(F.layer_norm(tokens, (self.width,)))
        tokens = self._finish(tokens) if self.fully_frozen else tokens
        if probed:
            tokens = torch.cat([tokens, *(statistics(own, prefix) for own in probed)], dim=1)
        return tokens, [own[:, prefix:] for own in probed]

    def statistics(self, stored: Tensor) -> Tensor:
        return stored[:, -STATISTICS * len(self.probed) :]

    def upper(self, stored: Tensor) -> Tensor:
        tokens = stored[:, : -STATISTICS * len(self.probed)] if self.probed else stored
        return tokens if self.fully_frozen else self._finish(self.vit.blocks[self.frozen_blocks :](tokens))

    def pooled(self, patches: Tensor) -> Tensor:
        """[N, patches, D] -> [N, grid * grid, D]."""
        if self.pool == 1:
            return patches
        square = patches.transpose(1, 2).unflatten(2, (self.patches_a_side, self.patches_a_side))
        return F.avg_pool2d(square, self.pool).flatten(2).transpose(1, 2)

    def _finish(self, tokens: Tensor) -> Tensor:
        tokens = self.vit.norm(tokens)
        patches = self.pooled(tokens[:, self.vit.num_prefix_tokens :])
        summary = tokens[:, :1] if self.vit.has_class_token else patches.mean(1, keepdim=True)
        return torch.cat([summary, patches], dim=1)


class Neck(nn.Module):
    """Narrows a backbone's tokens for cheap fusion. Not in the paper.

    Fundus images differ little to a general backbone, so its tokens are standardised first.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, backbone_width: int, width: int, grid: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.register_buffer("centre", torch.zeros(1 + grid * grid, backbone_width))
        self.register_buffer("spread", torch.ones(1 + grid * grid, backbone_width))
        self.summary = nn.Linear(backbone_width, width, bias=False)
        self.patches = nn.Linear(backbone_width, width)

    def fit(self, tokens: Tensor) -> None:
        for part in (slice(0, 1), slice(1, None)):
            self.centre[part] = tokens[:, part].mean((0, 1))
            self.spread[part] = tokens[:, part].std((0, 1), correction=0).clamp(min=0.05)

    def forward(self, tokens: Tensor) -> Tensor:
        """[N, 1 + grid * grid, backbone_width] -> [N, grid * grid, width]."""
        # One mask for all of a view's tokens: independent ones would average out in the pooling.
        kept = self.dropout(torch.ones_like(tokens[:, :1]))
        tokens = (tokens - self.centre) * (kept / self.spread)
        return self.patches(tokens[:, 1:]) + self.summary(tokens[:, :1])
