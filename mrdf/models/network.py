"""MRDF whole: backbones, MFSWFM, CFFT, the classifier and Re-LSTM (paper figure 3)."""

import torch
from torch import Tensor, nn

from mrdf.errors import InputError
from mrdf.models.backbone import Backbone, Neck
from mrdf.models.cfft import MMCAM
from mrdf.models.masking import masked_max, masked_mean
from mrdf.models.mfswfm import MFSWFM
from mrdf.models.relstm import ReLSTM
from mrdf.params import ModelParams
from mrdf.schema import Schema


class Stream(nn.Module):
    """One modality, from its images to its fused views."""

    def __init__(self, params: ModelParams, image_size: int, views: int) -> None:
        super().__init__()
        self.backbone = Backbone(params, image_size)
        self.grid = self.backbone.grid
        self.width = params.fusion_width or self.backbone.width
        if self.width % params.heads:
            raise InputError(
                f"params.yaml: model.heads is {params.heads}, which does not divide the width, {self.width}."
            )
        self.neck = Neck(self.backbone.width, self.width, self.grid, params.dropout) if params.fusion_width else None
        self.mfswfm = MFSWFM(params, self.width, self.grid, views) if params.mfswfm and views > 1 else None

    def backbone_tokens(self, inputs: Tensor) -> Tensor:
        """Takes images [N, H, W, 3], or what `Backbone.lower` made of them, [N, T, D]."""
        return self.backbone(inputs) if inputs.ndim == 4 else self.backbone.upper(inputs.float())

    def forward(self, inputs: Tensor) -> Tensor:
        """N views -> [N, grid * grid, width]."""
        tokens = self.backbone_tokens(inputs)
        return tokens[:, 1:] if self.neck is None else self.neck(tokens)

    def encode(self, views: Tensor, present: Tensor) -> Tensor:
        """[B, V, ...] -> [B, V, grid * grid, width]. Absent views never enter the backbone."""
        tokens = torch.zeros(*present.shape, self.grid**2, self.width, device=views.device)
        if present.any():
            tokens[present] = self(views[present]).float()
        return tokens


class MRDF(nn.Module):
    def __init__(
        self, params: ModelParams, schema: Schema, image_size: int, words: int = 0, max_sentences: int = 0
    ) -> None:
        super().__init__()
        # Modalities go by position, since their names are the user's text.
        self.streams = [Stream(params, image_size, views) for views in schema.views.values()]
        self.modalities = nn.ModuleList(self.streams)
        width, grid, count = self.streams[0].width, self.streams[0].grid, len(self.streams)
        rates = params.rates if params.cfft and count > 1 else []
        self.cfft = nn.ModuleList(MMCAM(params, width, grid, count, rate) for rate in rates)
        self.with_max = params.pooling == "mean_max"
        visual_width = 2 * width if self.with_max else width
        self.dropout = nn.Dropout(params.dropout)
        self.classifier = nn.Linear(visual_width, len(schema.classes))
        self.decoder = None
        if words:
            guides = len(schema.classes) if params.guided_decoder else 0
            self.decoder = ReLSTM(visual_width, params.decoder_width, words, max_sentences, params.dropout, guides)

    def forward(self, views: list[Tensor], present: list[Tensor]) -> tuple[Tensor, Tensor]:
        """One [B, V, H, W, 3] and one [B, V] a modality -> logits [B, classes] and the visual vector."""
        tokens = [stream.encode(*pair) for stream, *pair in zip(self.streams, views, present, strict=True)]
        return self.fuse(tokens, present)

    def fuse(self, tokens: list[Tensor], present: list[Tensor]) -> tuple[Tensor, Tensor]:
        """`forward` from the streams' tokens onwards."""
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
        return self.classifier(visual), visual
