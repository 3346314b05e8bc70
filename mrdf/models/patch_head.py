"""A head that looks at each patch alone and pools the strongest, so that a few small lesions can decide a case."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.data.schema import Schema
from mrdf.models.neck import Patches, StandardizedLinear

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

    def __init__(self, schema: Schema, backbone_width: int, dropout: float) -> None:
        super().__init__()
        self.hidden, self.detectors = StandardizedLinear(backbone_width, HIDDEN, dropout), nn.Linear(HIDDEN, DETECTORS)
        self.register_buffer("spread", score_matrix(schema), persistent=False)
        self.scores = nn.Linear((1 + len(STRONGEST)) * DETECTORS, len(self.spread), bias=False)

    def forward(self, patches: Patches) -> Tensor:
        """-> logits [N, classes], without a bias."""
        responses, strongest = self._respond(patches)
        mean = responses.sum(2) / patches.inside.sum(1, keepdim=True)
        return self.scores(torch.cat([mean, *(top.mean(2) for top in strongest)], dim=1)).float() @ self.spread

    def by_patch(self, patches: Patches) -> Tensor:
        """-> [N, P, classes], whose sum over the patches is the logits."""
        (responses, strongest), inside = self._respond(patches), patches.inside[:, None]
        pooled = [inside, *(inside & (responses >= top[..., -1:]) for top in strongest)]
        parts = [responses * chosen / chosen.sum(2, keepdim=True) for chosen in (mask.float() for mask in pooled)]
        return self.scores(torch.cat(parts, dim=1).transpose(1, 2)) @ self.spread

    def _respond(self, patches: Patches) -> tuple[Tensor, list[Tensor]]:
        """Each detector's responses [N, detectors, P], zero for a skipped patch; and the strongest of them."""
        responses, inside = F.gelu(self.detectors(F.gelu(self.hidden(patches.tokens)))), patches.inside[:, None]
        responses = patches.only_patches(responses).transpose(1, 2).contiguous().float() * inside
        top = responses.where(inside, BELOW_ALL).topk(min(max(STRONGEST), inside.shape[2]), dim=2).values
        return responses, [top[..., :count] for count in STRONGEST]
