"""The model that is trained and shipped: the paper's network, with a shared encoder before it and probes beside it."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mrdf.config.recipe import ModelParams
from mrdf.data.schema import Schema
from mrdf.models.encoder import Features, FrozenEncoder
from mrdf.models.guided_decoder import create_decoder
from mrdf.models.masking import masked_max, masked_mean, scatter_present, select_present
from mrdf.models.neck import ModalityBranch
from mrdf.models.paper.network import MRDF, AveragePool
from mrdf.models.paper.vit import ViT
from mrdf.models.probe import Probes
from mrdf.models.weights import load_pretrained


class Pool(AveragePool):
    """The average, and dropout. `mean_max` adds each feature's peak, so that a small lesion is not averaged away."""

    def __init__(self, params: ModelParams, width: int) -> None:
        self.with_max = params.pooling == "mean_max"
        super().__init__(2 * width if self.with_max else width)
        self.dropout = nn.Dropout(params.dropout)

    def forward(self, tokens: Tensor, present: Tensor) -> Tensor:
        mean = super().forward(tokens, present)
        return self.dropout(torch.cat([mean, masked_max(tokens, present).amax(1)], dim=1) if self.with_max else mean)


class FundusModel(nn.Module):
    """With the `paper` preset it has no encoder, neck or probe, and computes just what `MRDF` does."""

    def __init__(
        self,
        params: ModelParams,
        schema: Schema,
        image_size: int,
        words: int = 0,
        max_sentences: int = 0,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        modalities = len(schema.views)
        vits = [ViT(params, image_size) for _ in range(1 if params.frozen_blocks else modalities)]
        if pretrained:
            load_pretrained(vits, params)
        self.branches = [ModalityBranch(params, vits[modality % len(vits)]) for modality in range(modalities)]
        self.encoder = FrozenEncoder(params, vits[0]) if params.frozen_blocks else None
        decoder = partial(create_decoder, params, schema, words, max_sentences) if words else None
        self.network = MRDF(params, schema, self.branches, partial(Pool, params), decoder)
        self.probes = None
        if self.encoder and params.probe:
            self.probes = Probes(schema, len(self.encoder.probed_blocks), vits[0].width)

    @property
    def decoder(self) -> Any:
        return self.network.decoder

    def forward_features(self, views: Features) -> Features:
        """Pixels go through the encoder, if there is one. Stored features have been through it."""
        return self.encoder(views["pixels"]) if self.encoder and "pixels" in views else views

    def forward(self, views: list[Features], present: list[Tensor]) -> tuple[Tensor, Tensor]:
        """[B, V, ...] and [B, V] for each modality -> the classifier's logits [B, classes], and the visual vector."""
        return self.network.forward_head(self._encode(views, present)[0], present)

    def predict(self, views: list[Features], present: list[Tensor]) -> tuple[Tensor, Tensor]:
        """As `forward`, with logits [B, heads, classes]: the classifier's, then any probes'."""
        tokens, scores = self._encode(views, present, with_probes=True)
        return self.predict_from_tokens(tokens, scores, [mask.to(tokens[0].device) for mask in present])

    def predict_from_tokens(
        self, tokens: list[Tensor], scores: list[Tensor], present: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """`scores` are the ridge probes', [B, V, cells, classes] for each modality; their mean counts."""
        logits, visual = self.network.forward_head(tokens, present)
        heads = [logits.float()]
        if self.probes:
            means = [masked_mean(values, mask).mean(1) for values, mask in zip(scores, present, strict=True)]
            heads.append(self.probes(torch.stack(means, dim=1), torch.stack([mask.any(1) for mask in present], dim=1)))
        return torch.stack(heads, dim=1), visual

    def _encode(
        self, views: list[Features], present: list[Tensor], with_probes: bool = False
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Each modality's tokens and ridge scores. Absent views are never encoded, and come out as zeros."""
        tokens, scores, device = [], [], self.network.classifier.weight.device
        for modality, (inputs, mask) in enumerate(zip(views, present, strict=True)):
            given = {name: select_present(values, mask) for name, values in inputs.items()}
            features = self.forward_features(given) if mask.any() else {}
            encoded = self.branches[modality](features) if features else None
            tokens.append(scatter_present(encoded, mask, self.network.token_shape, device))
            if with_probes and self.probes:
                encoded = self.probes.by_modality[modality](features["statistics"])[:, None] if features else None
                scores.append(scatter_present(encoded, mask, (1, self.network.classifier.out_features), device))
        return tokens, scores
