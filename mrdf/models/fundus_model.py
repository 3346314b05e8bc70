"""The model that is trained and shipped: the paper's network, with a shared encoder before it and heads beside it."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mrdf.config.recipe import ModelParams
from mrdf.data.schema import Schema
from mrdf.models.encoder import Features, FrozenEncoder, unpack
from mrdf.models.guided_decoder import create_decoder
from mrdf.models.masking import masked_max, masked_mean, scatter_present, select_present
from mrdf.models.neck import ModalityBranch
from mrdf.models.paper.network import MRDF, AveragePool
from mrdf.models.paper.vit import ViT
from mrdf.models.patch_head import PatchHead
from mrdf.models.probe import Probes
from mrdf.models.weights import load_pretrained

EncodedViews = dict[str, Tensor]
"""Of N views of one modality, by name:

tokens        [N, cells, width]    for the fusion
patch_logits  [N, 1, classes]      the patch head's
evidence      [N, P, classes]      what each patch adds to those
ridge_scores  [N, 1, classes]      the probes'
description   [N, 1, width]        the visual vector where no decoder is trained: frozen, so it knows no label
"""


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
    """With the `paper` preset it has no encoder, neck or further head, and computes just what `MRDF` does."""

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
        sizes = (schema, vits[0].width, params.dropout)
        self.patch_heads = [PatchHead(*sizes) for _ in range(modalities * params.patch_head)]
        self.patch_modules = nn.ModuleList(self.patch_heads)
        self.patch_bias = nn.Parameter(torch.zeros(schema.num_classes)) if params.patch_head else None
        self.probes = None
        if self.encoder and params.probe:
            blocks = len(self.encoder.probed_blocks)
            self.probes, self.described_blocks = Probes(schema, blocks, vits[0].width), slice(blocks // 2, None, 2)

    @property
    def decoder(self) -> Any:
        return self.network.decoder

    def forward_features(self, views: Features) -> Features:
        """Pixels go through the encoder, if there is one. Stored features have been through it."""
        return self.encoder(views["pixels"]) if self.encoder and "pixels" in views else unpack(views)

    def forward(self, views: list[Features], present: list[Tensor]) -> tuple[Tensor, Tensor]:
        """[B, V, ...] and [B, V] for each modality -> logits [B, trained heads, classes], and the visual vector."""
        return self.forward_heads(self._encode(views, present, with_probes=False), present)

    def predict(self, views: list[Features], present: list[Tensor]) -> tuple[Tensor, Tensor]:
        """As `forward`, with every head: the fusion's classifier, then any patch head, then any probes."""
        return self.forward_heads(self._encode(views, present, with_probes=True), present)

    def encode_views(
        self, modality: int, features: Features, with_probes: bool = True, with_evidence: bool = False
    ) -> EncodedViews:
        branch = self.branches[modality]
        patches = branch.forward_features(features)
        encoded = {"tokens": branch.forward_head(patches)}
        if self.patch_heads:
            head = self.patch_heads[modality]
            encoded["patch_logits"] = head(patches)[:, None]
            if with_evidence:
                encoded["evidence"] = head.by_patch(patches)
        if self.probes and with_probes:
            statistics = features["statistics"]
            encoded["ridge_scores"] = self.probes.by_modality[modality](statistics)[:, None]
            if not self.decoder:
                encoded["description"] = statistics[:, self.described_blocks].flatten(1)[:, None]
        return encoded

    def forward_heads(self, encoded: list[EncodedViews], present: list[Tensor]) -> tuple[Tensor, Tensor]:
        """From each modality's encoded views, [B, V, ...], onwards."""
        logits, visual = self.network.forward_head([views["tokens"] for views in encoded], present)
        present = [mask.to(logits.device, non_blocking=True) for mask in present]
        has_views, heads = torch.stack([mask.any(1) for mask in present], dim=1), [logits.float()]

        def by_modality(name: str) -> Tensor:
            """[B, M, width]: the mean over each one's views."""
            return torch.cat([masked_mean(views[name], mask) for views, mask in zip(encoded, present, strict=True)], 1)

        if self.patch_bias is not None:
            heads.append(by_modality("patch_logits").sum(1) + self.patch_bias)
        if self.probes and "ridge_scores" in encoded[0]:
            heads.append(self.probes(by_modality("ridge_scores"), has_views))
        if "description" in encoded[0]:
            visual = masked_mean(by_modality("description")[:, :, None], has_views)[:, 0]
        return torch.stack(heads, dim=1), visual

    def _encode(self, views: list[Features], present: list[Tensor], with_probes: bool) -> list[EncodedViews]:
        """Absent views are never encoded, and come out as zeros."""
        encoded, device = {}, self.network.classifier.weight.device
        # With no view at all, a stand-in is encoded to learn the shapes.
        asked = present if any(mask.any() for mask in present) else [torch.ones_like(mask) for mask in present]
        for modality, (inputs, mask) in enumerate(zip(views, asked, strict=True)):
            if mask.any():
                features = self.forward_features(
                    {name: select_present(values, mask) for name, values in inputs.items()}
                )
                encoded[modality] = self.encode_views(modality, features, with_probes)
        shapes = {name: values.shape[1:] for name, values in next(iter(encoded.values())).items()}
        return [
            {
                name: scatter_present(encoded[modality][name] if mask.any() else None, mask, shape, device)
                for name, shape in shapes.items()
            }
            for modality, mask in enumerate(present)
        ]
