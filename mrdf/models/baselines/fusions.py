"""Ways to make one set of features of several images."""

from collections.abc import Sequence

import torch
from timm.layers import SEModule
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.models.baselines.encoders import Encoder
from mrdf.models.masking import for_present, key_bias, masked_max, masked_mean

Features = tuple[Tensor, list[Tensor]]


class Fusion(nn.Module):
    """Images [B, V, 3, H, W] in 0..1, and [B, V] on the host -> tokens [B, T, width], and a vector for each head."""

    width: int
    vector_widths: list[int]


def _beside(present: Tensor, like: Tensor) -> Tensor:
    return present.to(like.device, non_blocking=True)


def _side_by_side(encoders: nn.ModuleList, groups: Sequence[list[int]], images: Tensor, present: Tensor) -> Tensor:
    """Each group of slots through its own encoder -> [B, V, T, D]."""
    pairs = zip(encoders.children(), (slice(slots[0], slots[-1] + 1) for slots in groups), strict=True)
    return torch.cat([encoder.each(images[:, slots], present[:, slots]) for encoder, slots in pairs], dim=1)  # type: ignore[operator]


class OneImage(Fusion):
    """The first image that is present; or all of them, `added` or `stacked` as channels."""

    def __init__(self, encoder: Encoder, merge: str = "first") -> None:
        super().__init__()
        self.encoder, self.merge = encoder, merge
        self.width, self.vector_widths = encoder.width, [encoder.vector_width]

    def forward(self, images: Tensor, present: Tensor) -> Features:
        used = _beside(present & (present.cumsum(1) == 1) if self.merge == "first" else present, images)
        images = images * used[:, :, None, None, None]
        # The sum is scaled, to stay within the range that the encoder knows.
        count = used.sum(1).clamp(min=1)[:, None, None, None]
        merged = images.flatten(1, 2) if self.merge == "stacked" else images.sum(1) / count
        tokens = self.encoder.each(merged[:, None], present.any(1, keepdim=True))[:, 0]
        return tokens, [self.encoder.vector(tokens)]


class Instances(OneImage):
    """MIL-VT: a second head pools the patches by a learned score."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.embed = nn.Sequential(nn.Linear(self.width, 256), nn.LayerNorm(256), nn.ReLU())
        self.score = nn.Sequential(nn.Linear(256, 128), nn.LayerNorm(128), nn.ReLU(), nn.Linear(128, 1))
        self.vector_widths.append(256)

    def forward(self, images: Tensor, present: Tensor) -> Features:
        tokens, vectors = super().forward(images, present)
        patches = self.embed(tokens[:, 1:])
        return tokens, [*vectors, (self.score(patches).softmax(1) * patches).sum(1)]


class Volume(Fusion):
    def __init__(self, network: nn.Module, width: int) -> None:
        super().__init__()
        self.network, self.width, self.vector_widths = network, width, [width]

    def forward(self, images: Tensor, present: Tensor) -> Features:
        volume = (2 * images - 1) * _beside(present, images)[:, :, None, None, None]
        tokens = self.network(volume.transpose(1, 2)).mean(2).flatten(2).mT
        return tokens, [tokens.mean(1)]


class Pooled(Fusion):
    """An encoder a slot. Their vectors are concatenated, or their maximum is taken."""

    def __init__(self, encoders: list[Encoder], maximum: bool) -> None:
        super().__init__()
        self.encoders, self.maximum, self.width = nn.ModuleList(encoders), maximum, encoders[0].width
        self.vector_widths = [self.width * (1 if maximum else len(encoders))]

    def forward(self, images: Tensor, present: Tensor) -> Features:
        tokens = _side_by_side(self.encoders, [[slot] for slot in range(len(self.encoders))], images, present)
        vectors = tokens.mean(2, keepdim=True)
        joined = masked_max(vectors, _beside(present, tokens)) if self.maximum else vectors
        return tokens.flatten(1, 2), [joined.flatten(1)]


class ViewConvolution(Fusion):
    """MVMFF-Net: an encoder a modality, and one 3 x 3 x 3 convolution over the views."""

    def __init__(self, encoders: list[Encoder], groups: list[list[int]]) -> None:
        super().__init__()
        self.encoders, self.groups, self.width = nn.ModuleList(encoders), groups, encoders[0].width
        self.grid, self.vector_widths = encoders[0].layout[:2], [self.width]
        self.conv = nn.Conv3d(self.width, self.width, 3, padding=1)

    def forward(self, images: Tensor, present: Tensor) -> Features:
        tokens = _side_by_side(self.encoders, self.groups, images, present)
        mixed = self.conv(tokens.movedim(3, 1).unflatten(3, self.grid)).relu().flatten(3).movedim(1, 3)
        tokens = masked_mean(mixed, _beside(present, mixed))
        return tokens, [tokens.mean(1)]


class ChannelAttention(Fusion):
    """MVDRNet: one encoder, and attention over the channels of all views together."""

    def __init__(self, encoder: Encoder, slots: int) -> None:
        super().__init__()
        self.encoder, self.attention = encoder, SEModule(slots * encoder.width)
        self.width, self.vector_widths = encoder.width, [encoder.vector_width]

    def forward(self, images: Tensor, present: Tensor) -> Features:
        tokens = self.encoder.each(images, present)
        weighted = self.attention(tokens.mT.flatten(1, 2)[..., None])[..., 0].unflatten(1, (-1, self.width)).mT
        tokens = masked_mean(weighted, _beside(present, tokens))
        return tokens, [self.encoder.vector(tokens)]


def _attend(blocks: nn.Module, tokens: Tensor, present: Tensor) -> Tensor:
    """Self-attention over all of [B, V, T, D] that is present."""
    flat = tokens.flatten(1, 2)
    bias = key_bias(_beside(present.repeat_interleave(tokens.shape[2], dim=1), flat)[:, None, None], flat)
    for block in blocks.children():
        flat = block(flat, attn_mask=bias)
    return flat.unflatten(1, tokens.shape[1:3])


class GlobalAttention(Fusion):
    """MMEFM: a ViT a modality over all its views' tokens at once, then any blocks over every modality's."""

    def __init__(self, encoders: list[Encoder], groups: list[list[int]], blocks: int) -> None:
        super().__init__()
        self.encoders, self.groups, self.width = nn.ModuleList(encoders), groups, encoders[0].width
        heads = encoders[0].backbone.blocks[0].attn.num_heads
        self.blocks = nn.Sequential(*(Block(self.width, heads, qkv_bias=True) for _ in range(blocks)))
        self.vector_widths = [self.width]

    def forward(self, images: Tensor, present: Tensor) -> Features:
        pairs = zip(self.encoders, self.groups, strict=True)
        tokens = torch.cat(
            [self._modality(encoder, images[:, slots], present[:, slots]) for encoder, slots in pairs],  # type: ignore[arg-type]
            dim=1,
        )
        tokens = masked_mean(_attend(self.blocks, tokens, present), _beside(present, tokens))
        return tokens, [tokens[:, 0]]

    def _modality(self, encoder: Encoder, images: Tensor, present: Tensor) -> Tensor:
        vit = encoder.backbone

        def embed(views: Tensor) -> Tensor:
            return vit._pos_embed(vit.patch_embed(encoder.normalised(views)))

        return vit.norm(_attend(vit.blocks, for_present(embed, images, present, (encoder.tokens, self.width)), present))


class TokensFromCNN(Fusion):
    """TransMed: a shared CNN makes four tokens of each image, for a ViT's blocks and class token."""

    def __init__(self, cnn: Encoder, vit: Encoder, slots: int) -> None:
        super().__init__()
        self.cnn, self.width, self.vector_widths = cnn, vit.width, [vit.width]
        self.backbone = nn.ModuleDict({"blocks": vit.backbone.blocks, "norm": vit.backbone.norm})
        self.project = nn.Linear(cnn.width, vit.width)
        self.positions = nn.Parameter(0.02 * torch.randn(1 + 4 * slots, vit.width))

    def forward(self, images: Tensor, present: Tensor) -> Features:
        grids = self.cnn.each(images, present).flatten(0, 1).mT.unflatten(2, self.cnn.layout[:2])
        tokens = self.project(F.adaptive_avg_pool2d(grids, 2).flatten(2).mT).reshape(len(images), -1, self.width)
        # The first position's embedding is the class token.
        tokens = F.pad(tokens, (0, 0, 1, 0)) + self.positions
        usable = F.pad(present.repeat_interleave(4, dim=1), (1, 0), value=True)
        tokens = self.backbone["norm"](_attend(self.backbone["blocks"], tokens[:, :, None], usable))[:, :, 0]
        return tokens, [tokens[:, 0]]


class CrossAttention(Fusion):
    """Xiao et al.: two ViTs attend to each other. Each has a head, and so has their fusion."""

    def __init__(self, encoders: list[Encoder]) -> None:
        super().__init__()
        self.encoders, self.width = nn.ModuleList(encoders), encoders[0].width
        heads = encoders[0].backbone.blocks[0].attn.num_heads
        self.attentions = nn.ModuleList(nn.MultiheadAttention(self.width, heads, batch_first=True) for _ in encoders)
        self.vector_widths = [self.width, self.width, 2 * self.width]

    def forward(self, images: Tensor, present: Tensor) -> Features:
        pair = _side_by_side(self.encoders, [[0], [1]], images, present).unbind(1)
        both = _beside(present.all(1), images)[:, None, None]
        mixed = [
            tokens + both * attention(tokens, other, other, need_weights=False)[0]
            for attention, tokens, other in zip(self.attentions, pair, pair[::-1], strict=True)
        ]
        return torch.cat(mixed, dim=1), [
            *(tokens[:, 0] for tokens in pair),
            torch.cat([tokens[:, 0] for tokens in mixed], dim=1),
        ]
