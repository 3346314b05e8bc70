"""One modality's ViT, shared by its views (paper 3.1, equations 1 and 2)."""

from typing import Any

import timm
import torch
from timm.data import resolve_model_data_config
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.config.params import ModelParams
from mrdf.core.errors import InputError
from mrdf.models.probe import STATISTICS, statistics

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
        # A neck pools for itself, and also reads an earlier block, where small lesions are plainer.
        self.has_neck = params.fusion_width is not None
        self.tapped = 2 * params.frozen_blocks // 3 if self.has_neck else 0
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
        """[N, H, W, 3] in 0..255 -> [N, 1 + patches, width], the class token first."""
        return self.upper(self.lower(images))[0]

    def lower(self, images: Tensor) -> Tensor:
        return self.lower_with_patches(images)[0]

    def lower_with_patches(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The tokens, the tapped block's and the probed blocks' statistics in one; and the probed blocks' patches."""
        pixels = (images.permute(0, 3, 1, 2).float() - self.mean) / self.std
        tokens = self.vit.norm_pre(self.vit._pos_embed(self.vit.patch_embed(pixels)))
        normed, prefix = {}, self.vit.num_prefix_tokens
        for number, block in enumerate(self.vit.blocks[: self.frozen_blocks], start=1):
            tokens = block(tokens)
            if number in (*self.probed, self.tapped):
                # Not the backbone's own norm, which may be trained.
                normed[number] = F.layer_norm(tokens, (self.width,))
        parts = [self._finish(tokens) if self.fully_frozen else tokens]
        if self.tapped:
            parts.append(self._summary_first(normed[self.tapped]))
        probed = [normed[number] for number in reversed(self.probed)]
        parts += [statistics(own, prefix) for own in probed]
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0], [own[:, prefix:] for own in probed]

    def statistics(self, stored: Tensor) -> Tensor:
        return stored[:, -STATISTICS * len(self.probed) :].float()

    def upper(self, stored: Tensor) -> list[Tensor]:
        """The last block's tokens, and any tapped block's."""
        end = stored.shape[1] - STATISTICS * len(self.probed)
        start = end - (1 + self.patches_a_side**2) * bool(self.tapped)
        tokens = stored[:, :start]
        if not self.fully_frozen:
            tokens = self._finish(self.vit.blocks[self.frozen_blocks :](tokens.to(self.mean.dtype)))
        return [tokens, stored[:, start:end]] if self.tapped else [tokens]

    def pooled(self, patches: Tensor) -> Tensor:
        """[N, patches, D] -> [N, grid * grid, D]."""
        if self.pool == 1:
            return patches
        square = patches.transpose(1, 2).unflatten(2, (self.patches_a_side, self.patches_a_side))
        return F.avg_pool2d(square, self.pool).flatten(2).transpose(1, 2)

    def _finish(self, tokens: Tensor) -> Tensor:
        return self._summary_first(self.vit.norm(tokens))

    def _summary_first(self, tokens: Tensor) -> Tensor:
        patches = tokens[:, self.vit.num_prefix_tokens :]
        summary = tokens[:, :1] if self.vit.has_class_token else patches.mean(1, keepdim=True)
        return torch.cat([summary, patches if self.has_neck else self.pooled(patches)], dim=1)
