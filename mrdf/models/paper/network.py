"""MRDF whole: backbones, MFSWFM, CFFT, the classifier and Re-LSTM (paper figure 3)."""

import torch
from torch import Tensor, nn

from mrdf.config.params import ModelParams
from mrdf.core.errors import InputError
from mrdf.data.schema import Schema
from mrdf.models.masking import for_present, masked_max, masked_mean
from mrdf.models.neck import Neck
from mrdf.models.paper.cfft import MMCAM
from mrdf.models.paper.mfswfm import MFSWFM
from mrdf.models.paper.relstm import ReLSTM
from mrdf.models.paper.vit import Backbone
from mrdf.models.probe import Blend, Probe


class Stream(nn.Module):
    """One modality, from its images to its fused views."""

    def __init__(self, params: ModelParams, image_size: int, views: int, classes: int) -> None:
        super().__init__()
        self.backbone = Backbone(params, image_size)
        self.grid = self.backbone.grid
        self.width = params.fusion_width or self.backbone.width
        if self.width % params.heads:
            raise InputError(
                f"params.yaml: model.heads is {params.heads}, which does not divide the width, {self.width}."
            )
        self.neck = None
        if self.backbone.has_neck:
            levels = 1 + bool(self.backbone.tapped)
            self.neck = Neck(levels, self.backbone.width, self.width, params.token_pool, params.dropout)
        self.mfswfm = MFSWFM(params, self.width, self.grid, views) if params.mfswfm and views > 1 else None
        self.probe = Probe(len(self.backbone.probed), self.backbone.width, classes) if params.probe else None
        self.channels = self.width + classes * params.probe

    def lower(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Takes images [N, H, W, 3], or what `Backbone.lower` made of them, [N, T, D]."""
        return self.backbone.lower_with_patches(inputs) if inputs.ndim == 4 else (inputs, [])

    def forward(self, inputs: Tensor) -> Tensor:
        """N views -> [N, grid * grid, channels]: the tokens, then any probe's scores, whose mean is the view's."""
        stored, patches = self.lower(inputs)
        levels = self.backbone.upper(stored)
        tokens = levels[0][:, 1:] if self.neck is None else self.neck(levels)
        if self.probe is None:
            return tokens
        found = self.backbone.statistics(stored)
        scores = self.probe(found)[:, None].expand(-1, self.grid**2, -1)
        if patches:
            scores = scores + self.backbone.pooled(self.probe.by_patch(patches, found))
        return torch.cat([tokens.float(), scores], dim=2)

    def encode(self, views: Tensor, present: Tensor) -> Tensor:
        """[B, V, ...] -> [B, V, grid * grid, channels]."""
        return for_present(self, views, present, (self.grid**2, self.channels))


class MRDF(nn.Module):
    def __init__(
        self, params: ModelParams, schema: Schema, image_size: int, words: int = 0, max_sentences: int = 0
    ) -> None:
        super().__init__()
        # Modalities go by position, since their names are the user's text.
        self.streams = [Stream(params, image_size, views, len(schema.classes)) for views in schema.views.values()]
        self.modalities = nn.ModuleList(self.streams)
        width, grid, count = self.streams[0].width, self.streams[0].grid, len(self.streams)
        rates = params.rates if params.cfft and count > 1 else []
        self.cfft = nn.ModuleList(MMCAM(params, width, grid, count, rate) for rate in rates)
        self.with_max = params.pooling == "mean_max"
        visual_width = 2 * width if self.with_max else width
        self.dropout = nn.Dropout(params.dropout)
        self.classifier = nn.Linear(visual_width, len(schema.classes))
        self.blend = Blend(count, len(schema.classes)) if params.probe else None
        self.decoder = None
        if words:
            guides = len(schema.classes) if params.guided_decoder else 0
            self.decoder = ReLSTM(visual_width, params.decoder_width, words, max_sentences, params.dropout, guides)

    def forward(self, views: list[Tensor], present: list[Tensor]) -> tuple[Tensor, Tensor]:
        """One [B, V, H, W, 3] and one [B, V] a modality -> logits [B, classes] and the visual vector."""
        tokens = [stream.encode(*pair) for stream, *pair in zip(self.streams, views, present, strict=True)]
        return self.fuse(tokens, [mask.to(tokens[0].device, non_blocking=True) for mask in present])

    def fuse(self, tokens: list[Tensor], present: list[Tensor]) -> tuple[Tensor, Tensor]:
        """`forward` from the streams' tokens onwards."""
        scores = []
        if self.blend is not None:
            width = self.streams[0].width
            scores = [masked_mean(own[..., width:], mask).mean(1) for own, mask in zip(tokens, present, strict=True)]
            tokens = [own[..., :width] for own in tokens]
        fused = [
            masked_mean(own if stream.mfswfm is None else stream.mfswfm(own, mask), mask)
            for stream, own, mask in zip(self.streams, tokens, present, strict=True)
        ]
        has_views = [mask.any(1) for mask in present]
        for mmcam in self.cfft:
            fused = mmcam(fused, has_views)
        joined, usable = torch.stack(fused, dim=1), torch.stack(has_views, dim=1)
        visual = masked_mean(joined, usable).mean(1)
        if self.with_max:
            visual = torch.cat([visual, masked_max(joined, usable).amax(1)], dim=1)
        visual = self.dropout(visual)
        logits = self.classifier(visual)
        return logits if self.blend is None else self.blend(logits.float(), torch.stack(scores, dim=1), usable), visual
