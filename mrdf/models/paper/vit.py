"""One modality's ViT, shared by its views (paper 3.1, equations 1 and 2)."""

from typing import Any

import timm
import torch
from timm.data import resolve_model_data_config
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from mrdf.config.recipe import ModelParams
from mrdf.core.errors import InputError


class ViT(nn.Module):
    """The first `depth` blocks of one of timm's ViTs."""

    mean: Tensor
    std: Tensor

    def __init__(self, params: ModelParams, image_size: int) -> None:
        super().__init__()
        options: dict[str, Any] = {"depth": params.depth, "img_size": image_size, "num_classes": 0}
        options |= params.backbone_args
        try:
            vit = timm.create_model(params.backbone, **options)
        except (RuntimeError, TypeError, AssertionError) as error:
            raise InputError(f"params.yaml: timm cannot build model.backbone {params.backbone!r}: {error}") from None
        if not isinstance(vit, VisionTransformer):
            raise InputError(f"params.yaml: model.backbone {params.backbone!r} is not one of timm's plain ViTs.")
        params.require_fit(image_size, vit.patch_embed.patch_size[0], vit.embed_dim)
        self.vit, self.width, self.grid = vit, vit.embed_dim, vit.patch_embed.grid_size[0]
        for name in ("mean", "std"):
            values = 255 * torch.tensor(resolve_model_data_config(vit)[name]).view(3, 1, 1)
            self.register_buffer(name, values, persistent=False)
        if not params.position_embedding and vit.pos_embed is not None:
            shape = vit.pos_embed.shape
            del vit.pos_embed
            vit.register_buffer("pos_embed", torch.zeros(shape), persistent=False)

    def embed(self, images: Tensor) -> Tensor:
        """Equation 1: [N, H, W, 3] in 0..255 -> [N, prefix tokens + patches, width]."""
        pixels = (images.permute(0, 3, 1, 2).float() - self.mean) / self.std
        return self.vit.norm_pre(self.vit._pos_embed(self.vit.patch_embed(pixels)))

    def forward_features(self, images: Tensor) -> Tensor:
        """Equation 2, for every token."""
        return self.vit.norm(self.vit.blocks(self.embed(images)))

    def forward(self, images: Tensor) -> Tensor:
        """[N, H, W, 3] -> [N, patches, width]."""
        return self.forward_features(images)[:, self.vit.num_prefix_tokens :]
