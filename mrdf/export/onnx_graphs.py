"""A model as ONNX graphs."""

import logging
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mrdf.data.schema import Schema
from mrdf.data.text.vocabulary import START
from mrdf.models.fundus_model import FundusModel
from mrdf.models.neck import average_patches


class ServedModel(nn.Module):
    """The model cut at the places where prediction needs to reach in, with its heads mixed into one."""

    probe_shares: Tensor
    lean: Tensor

    def __init__(self, model: FundusModel, probe_shares: Sequence[float], class_weights: Sequence[float]) -> None:
        super().__init__()
        self.model = model.eval()
        self.register_buffer("probe_shares", torch.tensor(probe_shares).float())
        self.register_buffer("lean", torch.tensor(np.log(class_weights)).float())

    def mix(self, logits: Tensor) -> Tensor:
        """[B, heads, classes] -> [B, classes]."""
        return (1 - self.probe_shares) * (logits[:, 0] - self.lean) + self.probe_shares * logits[:, -1]

    def tokens(self, modality: int, names: Sequence[str], *inputs: Tensor) -> Tensor:
        """[N, cells, width + any classes]. A cell's ridge scores go with its token, so that a heatmap hides both."""
        features, branch = dict(zip(names, inputs, strict=True)), self.model.branches[modality]
        if not self.model.probes:
            return branch(features)
        scores = self.model.probes.by_modality[modality].by_patch(features["patches"], features["statistics"])
        return torch.cat([branch(features), average_patches(scores, branch.pool)], dim=2)

    def fuse(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each modality's tokens [B, V, cells, ...], then each one's mask [B, V] -> logits and visual vector."""
        tokens, present, width = (
            inputs[: len(inputs) // 2],
            list(inputs[len(inputs) // 2 :]),
            self.model.branches[0].width,
        )
        features, scores = ([cells[..., part] for cells in tokens] for part in (slice(width), slice(width, None)))
        logits, visual = self.model.predict_from_tokens(features, scores, present)
        return self.mix(logits), visual


class _Traced(nn.Module):
    """The exporter traces `forward` only."""

    def __init__(self, owner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, inputs: list[Tensor]) -> Any:
        return self.function(*inputs)


@torch.no_grad()
def export_graphs(served: ServedModel, schema: Schema, image_size: int, folder: Path) -> None:
    def export(name: str, function: Callable[..., Any], inputs: Sequence[Tensor]) -> None:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Traced(served, function).eval(),
                ([tensor.clone() for tensor in inputs],),
                dynamic_shapes=([{0: torch.export.Dim.DYNAMIC} for _ in inputs],),
                verbose=False,
            )
        assert program
        # The exporter's notes hold this machine's paths.
        program.model.graph.metadata_props.clear()
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()
        program.save(folder / f"{name}.onnx")

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    model, count = served.model, 2
    features = {"pixels": torch.zeros(count, image_size, image_size, 3, dtype=torch.uint8)}
    if encoder := model.encoder:
        export("encoder", lambda pixels: tuple(encoder(pixels, with_patches=True).values()), [features["pixels"]])
        features = encoder(features["pixels"], with_patches=True)
    tokens = []
    for modality, slots in enumerate(schema.views.values()):
        encode = partial(served.tokens, modality, list(features))
        export(f"views_{modality}", encode, list(features.values()))
        tokens.append(torch.zeros(count, slots, *encode(*features.values()).shape[1:]))
    present = [torch.ones(count, slots, dtype=torch.bool) for slots in schema.views.values()]
    export("fusion", served.fuse, [*tokens, *present])
    if decoder := model.decoder:
        state, diagnoses = torch.zeros(count, decoder.width), torch.zeros(count, len(schema.diagnosis.classes))
        export("sentences", decoder.plan, [served.fuse(*tokens, *present)[1], diagnoses])
        export("words", decoder.step, [state, torch.full((count,), START), state, state])
