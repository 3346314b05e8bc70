"""The proof that the ONNX graphs compute what the trained model does."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from mrdf.core.errors import InputError
from mrdf.data.case import Case
from mrdf.data.images.image_store import ImageStore
from mrdf.data.schema import Schema
from mrdf.data.text.vocabulary import START
from mrdf.export.onnx_graphs import ServedModel
from mrdf.inference.decision import DecisionRule
from mrdf.inference.graphs import Graphs
from mrdf.models.paper.relstm import ReLSTM

TOLERANCE = 1e-4
BATCH_SIZES = (1, 2, 5)
WORDS = 12


@torch.no_grad()
def verify_graphs(
    served: ServedModel, graphs: Graphs, cases: Sequence[Case], schema: Schema, store: ImageStore, rule: DecisionRule
) -> float:
    """The largest difference in any probability, over several batch sizes and with views withheld."""
    rng, differences = np.random.default_rng(0), []
    for size in BATCH_SIZES:
        views, present = store.stack([cases[index] for index in rng.choice(len(cases), size)], schema.views)
        if size > 1:
            present[-1][0] = False
            for mask in present:
                mask[1:] &= rng.random(mask[1:].shape) < 0.7
        inputs = [{"pixels": torch.from_numpy(pixels)} for pixels in views]
        logits, visual = served.model.predict(inputs, [torch.from_numpy(mask) for mask in present])
        onnx_logits, onnx_visual = graphs.fuse(graphs.encode(views, present), present)
        probabilities, decisions, _ = rule.apply(served.mix(logits).numpy())
        differences.append(np.abs(probabilities - rule.apply(onnx_logits)[0]).max())
        if decoder := served.model.decoder:
            diagnoses = decisions[:, : len(schema.diagnosis.classes)].astype(np.float32)
            differences += _decoder_differences(decoder, graphs, visual, onnx_visual, diagnoses)
    if not (worst := float(np.max(differences))) <= TOLERANCE:
        raise InputError(
            f"The ONNX model's probabilities differ from PyTorch's by {worst:.2g}, over the limit of {TOLERANCE}, "
            "so it is not registered. Try the tested versions of torch and onnxruntime in constraints.txt."
        )
    return worst


def _decoder_differences(
    decoder: ReLSTM, graphs: Graphs, visual: Tensor, onnx_visual: np.ndarray, diagnoses: np.ndarray
) -> Iterator[float]:
    """Of the stop probabilities, and of the next word's along random sentences."""
    topics, stops = decoder.plan(visual, torch.from_numpy(diagnoses))
    onnx_topics, onnx_stops = graphs.run("sentences", onnx_visual, diagnoses)
    yield float((stops.sigmoid() - torch.from_numpy(onnx_stops).sigmoid()).abs().max())
    onnx_topics = onnx_topics.reshape(-1, decoder.width)
    words = np.random.default_rng(0).integers(START + 1, decoder.embedding.num_embeddings, (len(onnx_topics), WORDS))
    expected = decoder(topics.flatten(0, 1), torch.from_numpy(words)).softmax(2)
    previous, hidden, cell = (
        np.full(len(words), START, np.int64),
        np.zeros_like(onnx_topics),
        np.zeros_like(onnx_topics),
    )
    for position in range(WORDS):
        logits, hidden, cell = graphs.word_step(onnx_topics, previous, hidden, cell)
        yield float((expected[:, position] - torch.from_numpy(logits).softmax(1)).abs().max())
        previous = words[:, position].copy()
