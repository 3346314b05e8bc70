"""A head that looks at each patch alone and pools the strongest, so that a few small lesions can decide a case."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.data.schema import Schema
from mrdf.models.neck import StandardizedLinear

HIDDEN, DETECTORS = 64, 32
# Beside the mean over all patches, the means over so many of the strongest.
STRONGEST = (3, 24)
# No GELU falls so low.
BELOW_ALL = -1.0


def score_matrix(schema: Schema) -> Tensor:
    """[scores, classes]. Each class has a score; but grades share one, the severity, and their logits rise with it."""
    blocks = []
    for target in schema.targets:
        grades = torch.arange(len(target.classes))
        blocks.append((grades - (len(grades) - 1) / 2)[None] if target.kind == "graded" else torch.eye(len(grades)))
    return torch.block_diag(*blocks)


class PatchHead(nn.Module):
    """Of one modality. A view's logits are a sum over its patches, which is what a heatmap shows."""

    spread: Tensor

    def __init__(self, schema: Schema, levels: int, backbone_width: int, dropout: float) -> None:
        super().__init__()
        self.levels = nn.ModuleList(StandardizedLinear(backbone_width, HIDDEN, dropout) for _ in range(levels))
        self.detectors = nn.Linear(HIDDEN, DETECTORS)
        self.register_buffer("spread", score_matrix(schema), persistent=False)
        self.scores = nn.Linear((1 + len(STRONGEST)) * DETECTORS, len(self.spread), bias=False)

    def fit(self, *levels: Tensor) -> None:
        for layer, patches in zip(self.levels, levels, strict=True):
            assert isinstance(layer, StandardizedLinear)
            layer.fit(patches)

    def forward(self, levels: list[Tensor], inside: Tensor) -> Tensor:
        """[N, P, D] for each level, and [N, P] -> logits [N, classes], without a bias."""
        responses, strongest = self._respond(levels, inside)
        mean = (responses * inside[:, None]).sum(2) / inside.sum(1, keepdim=True)
        return self.scores(torch.cat([mean, *(top.mean(2) for top in strongest)], dim=1)).float() @ self.spread

    def by_patch(self, levels: list[Tensor], inside: Tensor) -> Tensor:
        """-> [N, P, classes], whose sum over the patches is the logits."""
        responses, strongest = self._respond(levels, inside)
        pooled = [inside[:, None], *(inside[:, None] & (responses >= top[..., -1:]) for top in strongest)]
        parts = [responses * chosen / chosen.sum(2, keepdim=True) for chosen in (mask.float() for mask in pooled)]
        return self.scores(torch.cat(parts, dim=1).transpose(1, 2)) @ self.spread

    def _respond(self, levels: list[Tensor], inside: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Each detector's responses [N, detectors, P], and the strongest of them."""
        first, *others = (layer(patches) for layer, patches in zip(self.levels, levels, strict=True))
        responses = F.gelu(self.detectors(F.gelu(sum(others, first)))).transpose(1, 2).float()
        responses = (responses * inside[:, None]).contiguous()
        top = responses.where(inside[:, None], BELOW_ALL).topk(min(max(STRONGEST), inside.shape[1]), dim=2).values
        return responses, [top[..., :count] for count in STRONGEST]
