"""A model as ONNX graphs, and the proof that they compute the same."""

import logging
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mrdf.core.errors import InputError
from mrdf.data.text.vocabulary import PAD, START
from mrdf.inference.bundle import Graphs
from mrdf.inference.decision import Decision
from mrdf.models.paper.network import MRDF
from mrdf.training.loader import Batch, Feed

TOLERANCE = 1e-4
CHECKED_BATCH_SIZES = (1, 2, 5)


class _Method(nn.Module):
    """The exporter traces `forward` only."""

    def __init__(self, owner: nn.Module, method: Callable[..., Any]) -> None:
        super().__init__()
        self.owner, self.method = owner, method

    def forward(self, inputs: list[Tensor]) -> Any:
        return self.method(*inputs)


def _export(path: Path, owner: nn.Module, method: Callable[..., Any], inputs: Sequence[Tensor]) -> None:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Method(owner, method).eval(),
            ([each.clone() for each in inputs],),
            dynamic_shapes=([{0: torch.export.Dim.DYNAMIC} for _ in inputs],),
            verbose=False,
        )
    assert program
    # The exporter's notes hold this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.save(path)


@torch.no_grad()
def export_graphs(model: MRDF, image_size: int, slots: Sequence[int], folder: Path) -> None:
    model.eval()
    count = 2
    for number, stream in enumerate(model.streams):
        images = torch.zeros(count, image_size, image_size, 3, dtype=torch.uint8)
        _export(folder / f"views_{number}.onnx", stream, stream, [images])
    tokens = [torch.zeros(count, own, s.grid**2, s.channels) for s, own in zip(model.streams, slots, strict=True)]
    present = [torch.ones(count, own, dtype=torch.bool) for own in slots]

    def fuse(*inputs: Tensor) -> tuple[Tensor, Tensor]:
        return model.fuse(list(inputs[: len(slots)]), list(inputs[len(slots) :]))

    _export(folder / "fusion.onnx", model, fuse, [*tokens, *present])
    if decoder := model.decoder:
        state = torch.zeros(count, decoder.width)
        _export(folder / "sentences.onnx", decoder, decoder.plan, model.fuse(tokens, present)[::-1])
        _export(folder / "words.onnx", decoder, decoder.step, [state, torch.full((count,), START), state, state])


@torch.no_grad()
def verify_graphs(model: MRDF, graphs: Graphs, feed: Feed, decision: Decision) -> float:
    """The largest difference in any probability, over several batch sizes and with views withheld."""
    rng, worst = np.random.default_rng(0), 0.0
    for size in CHECKED_BATCH_SIZES:
        batch = feed.batch(rng.choice(len(feed), size), torch.device("cpu"))
        if size > 1:
            batch.present[-1][0] = False
            for mask in batch.present:
                mask[1:] &= torch.from_numpy(rng.random(mask[1:].shape) < 0.7)
        for expected, found in _probabilities(model, graphs, batch, decision):
            worst = float(np.maximum(worst, np.abs(expected - found).max()))
    if not worst <= TOLERANCE:
        raise InputError(
            f"The ONNX model's probabilities differ from PyTorch's by {worst:.2g}, over the limit of {TOLERANCE}, "
            "so it is not registered. Try the tested versions of torch and onnxruntime in constraints.txt."
        )
    return worst


def _probabilities(
    model: MRDF, graphs: Graphs, batch: Batch, decision: Decision
) -> list[tuple[np.ndarray, np.ndarray]]:
    logits, visual = model(batch.views, batch.present)
    present = [mask.numpy() for mask in batch.present]
    tokens = graphs.encode_all([views.numpy() for views in batch.views], present)
    onnx_logits, onnx_visual = graphs.fuse(tokens, present)
    pairs = [(decision.probabilities(logits.numpy()), decision.probabilities(onnx_logits))]
    if model.decoder is None:
        return pairs
    topics, stops = model.decoder.plan(visual, batch.labels)
    onnx_topics, onnx_stops = graphs.run("sentences", onnx_visual, batch.labels.numpy())
    pairs.append((stops.sigmoid().numpy(), torch.from_numpy(onnx_stops).sigmoid().numpy()))
    # Padded to every sentence the decoder can plan, so that cases without a report are checked too.
    words = nn.functional.pad(batch.words, (0, 1, 0, topics.shape[1] - batch.words.shape[1]), value=PAD).flatten(0, 1)
    expected = model.decoder(topics.flatten(0, 1), words).softmax(2).numpy()
    onnx_topics = onnx_topics.reshape(len(words), -1)
    previous, hidden, cell = (
        np.full(len(words), START, np.int64),
        np.zeros_like(onnx_topics),
        np.zeros_like(onnx_topics),
    )
    for position in range(words.shape[1]):
        word_logits, hidden, cell = graphs.word_step(onnx_topics, previous, hidden, cell)
        pairs.append((expected[:, position], torch.from_numpy(word_logits).softmax(1).numpy()))
        previous = words[:, position].numpy()
    return pairs
