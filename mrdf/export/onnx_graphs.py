"""A model as ONNX graphs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from mrdf.data.schema import Schema
from mrdf.data.text.vocabulary import START
from mrdf.inference.graphs import ENCODER
from mrdf.models.fundus_model import EncodedViews, FundusModel
from mrdf.models.tracing import trace, trace_encoder


class ServedModel(nn.Module):
    """The model cut at the places where prediction needs to reach in, with its heads mixed into one."""

    head_shares: Tensor
    lean: Tensor

    def __init__(self, model: FundusModel, head_shares: ArrayLike, class_weights: Sequence[float]) -> None:
        """`head_shares` is [heads, classes]."""
        super().__init__()
        self.model = model.eval()
        self.register_buffer("head_shares", torch.tensor(np.array(head_shares)).float())
        self.register_buffer("lean", torch.tensor(np.log(class_weights)).float())
        self.shapes: dict[str, torch.Size] = {}

    def mix(self, logits: Tensor) -> Tensor:
        """[B, heads, classes] -> [B, classes]."""
        return (logits * self.head_shares).sum(1) - self.head_shares[0] * self.lean

    def encode(self, modality: int, features: dict[str, Tensor]) -> EncodedViews:
        return self.model.encode_views(modality, features, with_evidence=True)

    def tokens(self, modality: int, names: Sequence[str], *inputs: Tensor) -> Tensor:
        """[N, cells, width]. What further heads read is spread over the cells, so that it all travels as one array."""
        encoded = self.encode(modality, dict(zip(names, inputs, strict=True)))
        tokens, *others = encoded.values()
        if not others:
            return tokens
        extra, cells = torch.cat([values.flatten(1) for values in others], dim=1), tokens.shape[1]
        return torch.cat([tokens, nn.functional.pad(extra, (0, -extra.shape[1] % cells)).unflatten(1, (cells, -1))], 2)

    def fuse(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Each modality's tokens [B, V, cells, ...], then its mask [B, V] -> logits, visual vector, any evidence."""
        encoded, present = list(map(self._parts, inputs[: len(inputs) // 2])), list(inputs[len(inputs) // 2 :])
        logits, visual = self.model.forward_heads(encoded, present)
        return self.mix(logits), visual, *(views["evidence"] for views in encoded if "evidence" in views)

    def _parts(self, tokens: Tensor) -> EncodedViews:
        width = self.shapes["tokens"][1]
        parts, extra, start = {"tokens": tokens[..., :width]}, tokens[..., width:].flatten(2), 0
        for name, shape in list(self.shapes.items())[1:]:
            parts[name] = extra[..., start : (start := start + shape.numel())].unflatten(2, tuple(shape))
        return parts


@torch.no_grad()
def export_graphs(served: ServedModel, schema: Schema, image_size: int, folder: Path) -> None:
    model, count = served.model, 2
    features = {"pixels": torch.zeros(count, image_size, image_size, 3, dtype=torch.uint8)}
    if model.encoder:
        trace_encoder(model.encoder, image_size, folder / f"{ENCODER}.onnx")
        features = model.encoder(features["pixels"])
    served.shapes = {name: values.shape[1:] for name, values in served.encode(0, features).items()}
    tokens = []
    for modality, slots in enumerate(schema.views.values()):
        encode = partial(served.tokens, modality, list(features))
        trace(served, encode, list(features.values()), folder / f"views_{modality}.onnx")
        tokens.append(torch.zeros(count, slots, *encode(*features.values()).shape[1:]))
    present = [torch.ones(count, slots, dtype=torch.bool) for slots in schema.views.values()]
    trace(served, served.fuse, [*tokens, *present], folder / "fusion.onnx")
    if decoder := model.decoder:
        state, diagnoses = torch.zeros(count, decoder.width), torch.zeros(count, len(schema.diagnosis.classes))
        trace(served, decoder.plan, [served.fuse(*tokens, *present)[1], diagnoses], folder / "sentences.onnx")
        trace(served, decoder.step, [state, torch.full((count,), START), state, state], folder / "words.onnx")
