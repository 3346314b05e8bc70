"""A function of a module's weights as an ONNX graph."""

import logging
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mrdf.models.encoder import FrozenEncoder


class _Traced(nn.Module):
    """The exporter traces `forward` only."""

    def __init__(self, owner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, inputs: list[Tensor]) -> Any:
        return self.function(*inputs)


@torch.no_grad()
def trace(owner: nn.Module, function: Callable[..., Any], inputs: Sequence[Tensor], path: Path) -> None:
    """Inputs of several rows give a graph for any number of rows."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Traced(owner, function).eval(),
            ([tensor.clone() for tensor in inputs],),
            dynamic_shapes=([{0: torch.export.Dim.DYNAMIC} if len(tensor) > 1 else {} for tensor in inputs],),
            verbose=False,
        )
    assert program
    # The exporter's notes hold this machine's paths.
    program.model.graph.metadata_props.clear()
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.save(path)


def trace_encoder(encoder: FrozenEncoder, image_size: int, path: Path) -> None:
    """For one image at a time, since each has its own number of patches. The outputs are its features, in order."""
    image = torch.full((1, image_size, image_size, 3), 255, dtype=torch.uint8)
    trace(encoder, lambda pixels: tuple(encoder(pixels).values()), [image], path)
