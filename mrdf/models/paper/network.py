"""The paper's network whole (section 3, figure 3)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mrdf.config.recipe import ModelParams
from mrdf.data.schema import Schema
from mrdf.models.masking import for_present, masked_mean
from mrdf.models.paper.cfft import MMCAM
from mrdf.models.paper.mfswfm import MFSWFM


class AveragePool(nn.Module):
    """Equation 10's average over the tokens of all modalities."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, tokens: Tensor, present: Tensor) -> Tensor:
        """[B, M, N, D] and [B, M] -> [B, width]."""
        return masked_mean(tokens, present).mean(1)


class MRDF(nn.Module):
    """A backbone for each modality (3.1), MFSWFM across its views (3.2), CFFT across them all (3.3), heads (3.4).

    A backbone is a `ViT`, or any module with its `grid` and `width`. Modalities go by position, since their names are
    the user's text. `decoder` makes the report decoder for a visual vector of a given width.
    """

    def __init__(
        self,
        params: ModelParams,
        schema: Schema,
        backbones: Sequence[Any],
        pool: Callable[[int], AveragePool] = AveragePool,
        decoder: Callable[[int], nn.Module] | None = None,
    ) -> None:
        super().__init__()
        width, grid, modalities = backbones[0].width, backbones[0].grid, len(backbones)
        self.token_shape = (grid * grid, width)
        self.backbones = nn.ModuleList(backbones)
        self.mfswfm = nn.ModuleDict(
            {
                str(modality): MFSWFM(params, width, grid, views)
                for modality, views in enumerate(schema.views.values())
                if params.mfswfm and views > 1
            }
        )
        rates = params.rates if params.cfft and modalities > 1 else []
        self.cfft = nn.ModuleList(MMCAM(params, width, grid, modalities, rate) for rate in rates)
        self.pool = pool(width)
        self.classifier = nn.Linear(self.pool.width, schema.num_classes)
        self.decoder = decoder(self.pool.width) if decoder else None

    def forward(self, views: list[Tensor], present: list[Tensor]) -> tuple[Tensor, Tensor]:
        """One [B, V, H, W, 3] and one [B, V] for each modality -> logits [B, classes] and the visual vector."""
        tokens = [
            for_present(backbone, images, mask, self.token_shape)
            for backbone, images, mask in zip(self.backbones, views, present, strict=True)
        ]
        return self.forward_head(tokens, present)

    def forward_head(self, tokens: list[Tensor], present: list[Tensor]) -> tuple[Tensor, Tensor]:
        """From the backbones' tokens, one [B, V, N, D] for each modality, onwards."""
        present = [mask.to(tokens[0].device, non_blocking=True) for mask in present]
        fused = []
        for modality, (views, mask) in enumerate(zip(tokens, present, strict=True)):
            if str(modality) in self.mfswfm:
                views = self.mfswfm[str(modality)](views, mask)
            fused.append(masked_mean(views, mask))
        has_views = [mask.any(1) for mask in present]
        for mmcam in self.cfft:
            fused = mmcam(fused, has_views)
        visual = self.pool(torch.stack(fused, dim=1), torch.stack(has_views, dim=1))
        return self.classifier(visual), visual
