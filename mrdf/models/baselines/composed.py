"""A method as fusions of slots, each with its slots heads, and perhaps a decoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.data.schema import Schema
from mrdf.models.baselines.decoders import TieNet
from mrdf.models.baselines.encoders import Kit
from mrdf.models.baselines.fusions import Fusion
from mrdf.models.encoder import Features


@dataclass
class Votes:
    logits: Tensor
    """[B, members, heads, classes]."""
    weights: Tensor
    """[B, members], equal among the members that have an image of the case."""
    tokens: Tensor

    def joined(self, schema: Schema) -> Tensor:
        """A member's heads average their logits, and the members their probabilities."""
        weights, parts = self.weights.clamp(min=1e-30).log()[:, :, None], []
        for target, columns in schema.target_columns():
            logits = self.logits.mean(2)[..., columns]
            if target.multi_label:
                parts.append(
                    (F.logsigmoid(logits) + weights).logsumexp(1) - (F.logsigmoid(-logits) + weights).logsumexp(1)
                )
            else:
                parts.append((logits.log_softmax(2) + weights).logsumexp(1))
        return torch.cat(parts, dim=1)


class Composed(nn.Module):
    """`members` pairs slots with the fusion that sees them. A decoder is given the first member's tokens."""

    origin = ""
    decoder: Any

    def __init__(
        self,
        kit: Kit,
        members: Sequence[tuple[list[int], Fusion]],
        decoder: Callable[[Kit, int], nn.Module] | None = None,
    ) -> None:
        super().__init__()
        self.size, self.schema = kit.method.size, kit.schema
        self.slots, fusions = [slots for slots, _ in members], [fusion for _, fusion in members]
        self.fusions = nn.ModuleList(fusions)
        self.decoder = decoder(kit, fusions[0].width) if decoder and kit.words else None
        widths = [self.decoder.vector_width] if isinstance(self.decoder, TieNet) else fusions[0].vector_widths
        self.heads = nn.ModuleList(nn.Linear(width, kit.schema.num_classes) for _ in members for width in widths)

    def forward(self, views: list[Features], present: list[Tensor]) -> tuple[Tensor, Tensor]:
        votes = self.votes(views, present)
        return votes.joined(self.schema), votes.tokens

    def predict(self, views: list[Features], present: list[Tensor]) -> tuple[Tensor, Tensor]:
        logits, tokens = self(views, present)
        return logits[:, None], tokens

    def votes(self, views: list[Features], present: list[Tensor], words: Tensor | None = None) -> Votes:
        pixels, mask = torch.cat([features["pixels"] for features in views], dim=1), torch.cat(present, dim=1)
        images = pixels.flatten(0, 1).permute(0, 3, 1, 2) / 255
        if images.shape[2] != self.size:
            images = F.interpolate(images, (self.size, self.size), mode="bilinear", antialias=True)
        images = images.unflatten(0, mask.shape)
        outputs = [
            fusion(images[:, slots], mask[:, slots]) for fusion, slots in zip(self.fusions, self.slots, strict=True)
        ]
        tokens, vectors = outputs[0][0], [vector for _, vectors in outputs for vector in vectors]
        if isinstance(self.decoder, TieNet):
            vectors = [self.decoder.read(tokens, words)]
        logits = torch.stack([head(vector) for head, vector in zip(self.heads, vectors, strict=True)], dim=1)
        voting = torch.stack([mask[:, slots].any(1) for slots in self.slots], dim=1).float()
        weights = F.normalize(voting, p=1).to(logits.device, non_blocking=True)
        return Votes(logits.float().unflatten(1, (len(self.slots), -1)), weights, tokens)
