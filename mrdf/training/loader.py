"""Batches gathered straight from memory-mapped stores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mrdf.core.parallel import ahead
from mrdf.data.array_store import ArrayStore
from mrdf.data.dataset import Case, label_matrix
from mrdf.data.schema import Schema
from mrdf.data.text.vocabulary import END, PAD, UNKNOWN

VIEWS_AT_ONCE = 16


@dataclass
class Batch:
    views: list[Tensor]
    present: list[Tensor]
    """On the host, like `words`: they decide shapes, and the host must not wait for a GPU to learn those."""
    labels: Tensor
    words: Tensor
    """[B, sentences, words], each sentence closed by END and then padded. All padding without a report."""


def in_chunks(values: np.ndarray, size: int) -> list[np.ndarray]:
    return [values[start : start + size] for start in range(0, len(values), size)]


class Feed:
    """`store` holds images, or the frozen part of the backbone's tokens for them."""

    def __init__(
        self,
        cases: Sequence[Case],
        schema: Schema,
        store: ArrayStore,
        vocabulary: Sequence[str] = (),
        max_sentences: int = 0,
    ) -> None:
        self.cases, self.schema, self.store, self.array = cases, schema, store, store.array()
        self.resident: tuple[np.ndarray, Tensor] | None = None
        self.rows = [
            np.array([[store.rows[key] if key else -1 for key in case.images[name]] for case in cases])
            for name in schema.views
        ]
        self.labels = label_matrix(cases, len(schema.classes))
        numbers = {word: number for number, word in enumerate(vocabulary)}
        self.reports = [
            [[*(numbers.get(word, UNKNOWN) for word in words), END] for words in case.sentences[:max_sentences]]
            for case in cases
        ]

    def __len__(self) -> int:
        return len(self.labels)

    def move_to(self, device: torch.device) -> None:
        """Keep these cases' views on the device."""
        rows = np.unique(np.hstack(self.rows).clip(min=0))
        views = torch.empty(
            len(rows), *self.array.shape[1:], dtype=getattr(torch, self.array.dtype.name), device=device
        )
        for part, own in zip(views.split(VIEWS_AT_ONCE), self.views_at(rows, device), strict=True):
            part.copy_(own)
        self.resident = rows, views

    def bytes(self) -> int:
        return len(np.unique(np.hstack(self.rows))) * self.array[0].nbytes

    def views_at(self, rows: np.ndarray, device: torch.device) -> Iterator[Tensor]:
        return (self._gather(chunk, device) for chunk in in_chunks(rows, VIEWS_AT_ONCE))

    def _gather(self, rows: np.ndarray, device: torch.device) -> Tensor:
        """An absent view's row is -1. The model never looks at what stands in its place."""
        if self.resident:
            return self.resident[1][_sent(self.resident[0].searchsorted(rows), device)]
        # Zeros that are never touched cost nothing.
        views = np.zeros((*rows.shape, *self.array.shape[1:]), self.array.dtype)
        for place in zip(*np.nonzero(rows >= 0), strict=True):
            views[place] = self.array[rows[place]]
        return _sent(views, device)

    def batches(self, size: int, device: torch.device) -> Iterator[Batch]:
        return self.gathered(in_chunks(np.arange(len(self)), size), device)

    def gathered(self, chunks: Sequence[np.ndarray], device: torch.device) -> Iterator[Batch]:
        if device.type == "cpu" or self.resident:
            return (self.batch(chunk, device) for chunk in chunks)
        # Gather the next batch while the GPU works on this one.
        return ahead(lambda chunk: self.batch(chunk, device), chunks, threads=2)

    def batch(self, cases: np.ndarray, device: torch.device) -> Batch:
        reports = [self.reports[case] for case in cases]
        longest = max((len(sentence) for report in reports for sentence in report), default=0)
        words = np.full((len(cases), max(map(len, reports)), longest), PAD, np.int64)
        for case, report in enumerate(reports):
            for place, sentence in enumerate(report):
                words[case, place, : len(sentence)] = sentence
        return Batch(
            [self._gather(rows[cases], device) for rows in self.rows],
            [torch.from_numpy(rows[cases] >= 0) for rows in self.rows],
            _sent(self.labels[cases], device).float(),
            torch.from_numpy(words),
        )


def _sent(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)
