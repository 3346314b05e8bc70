"""Batches of cases, gathered straight from a memory-mapped store."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mrdf.core.parallel import parallel_map
from mrdf.data.array_store import ArrayStore
from mrdf.data.case import Case, View
from mrdf.data.schema import Schema
from mrdf.data.text.vocabulary import PAD, encode
from mrdf.models.encoder import Features

VIEWS_AT_ONCE = 16


@dataclass
class Batch:
    views: list[Features]
    """For each modality, [B, V, ...]."""
    present: list[Tensor]
    """On the host, like `words`: they decide shapes, and the host must not wait for a GPU to learn those."""
    labels: Tensor
    known: Tensor
    """[B, classes] like `labels`: 0 for the classes of a target that the case lacks."""
    words: Tensor
    """[B, sentences, words], each sentence closed by END and then padded. All padding without a report."""


def in_chunks(values: np.ndarray, size: int) -> list[np.ndarray]:
    return [values[start : start + size] for start in range(0, len(values), size)]


class CaseLoader:
    """`store` holds the views' pixels, or the frozen encoder's features, under `key`."""

    def __init__(
        self,
        cases: Sequence[Case],
        schema: Schema,
        store: ArrayStore,
        key: Callable[[View], str],
        vocabulary: Sequence[str] = (),
        max_sentences: int = 0,
    ) -> None:
        self.cases, self.schema, self.arrays, self.row_bytes = cases, schema, store.arrays(), store.row_type.itemsize
        self.folder = store.folder
        self.on_device: tuple[np.ndarray, Features] | None = None
        self.rows = [
            np.array([[store.rows[key(view)] if view else -1 for view in case.views[modality]] for case in cases])
            for modality in schema.views
        ]
        self.labels, self.known = schema.truth(cases)
        numbers = {word: number for number, word in enumerate(vocabulary)}
        self.reports = [encode(case.sentences[:max_sentences], numbers) for case in cases]

    def __len__(self) -> int:
        return len(self.cases)

    def nbytes(self) -> int:
        return len(np.unique(np.hstack(self.rows))) * self.row_bytes

    def move_to(self, device: torch.device) -> None:
        """Keep these cases' views on the device."""
        rows, features = np.unique(np.hstack(self.rows).clip(min=0)), {}
        for name, array in self.arrays.items():
            features[name] = torch.empty(
                len(rows), *array.shape[1:], dtype=getattr(torch, array.dtype.name), device=device
            )
            for part, chunk in zip(features[name].split(VIEWS_AT_ONCE), in_chunks(rows, VIEWS_AT_ONCE), strict=True):
                part.copy_(torch.from_numpy(array[chunk]))
        self.on_device = rows, features

    def views_at(self, rows: np.ndarray, device: torch.device) -> Iterator[Features]:
        return (self._gather(chunk, device) for chunk in in_chunks(rows, VIEWS_AT_ONCE))

    def batches(self, size: int, device: torch.device) -> Iterator[Batch]:
        return self.batches_of(in_chunks(np.arange(len(self)), size), device)

    def batches_of(self, chunks: Sequence[np.ndarray], device: torch.device) -> Iterator[Batch]:
        if device.type == "cpu" or self.on_device:
            return (self.batch(chunk, device) for chunk in chunks)
        # Gather the next batch while the GPU works on this one.
        return parallel_map(lambda chunk: self.batch(chunk, device), chunks, threads=2)

    def batch(self, indices: np.ndarray, device: torch.device) -> Batch:
        reports = [self.reports[index] for index in indices]
        longest = max((len(sentence) for report in reports for sentence in report), default=0)
        words = np.full((len(indices), max(map(len, reports)), longest), PAD, np.int64)
        for row, report in enumerate(reports):
            for place, sentence in enumerate(report):
                words[row, place, : len(sentence)] = sentence
        return Batch(
            [self._gather(rows[indices], device) for rows in self.rows],
            [torch.from_numpy(rows[indices] >= 0) for rows in self.rows],
            _to_device(self.labels[indices], device).float(),
            _to_device(self.known[indices], device).float(),
            torch.from_numpy(words),
        )

    def _gather(self, rows: np.ndarray, device: torch.device) -> Features:
        """An absent view's row is -1. The model never looks at what stands in its place."""
        if self.on_device:
            indices = _to_device(self.on_device[0].searchsorted(rows), device)
            return {name: values[indices] for name, values in self.on_device[1].items()}
        features = {}
        for name, array in self.arrays.items():
            # Zeros that are never touched cost nothing.
            values = np.zeros((*rows.shape, *array.shape[1:]), array.dtype)
            for place in zip(*np.nonzero(rows >= 0), strict=True):
                values[place] = array[rows[place]]
            features[name] = _to_device(values, device)
        return features


def _to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
