"""Batches gathered straight from memory-mapped stores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mrdf.data.dataset import Case, label_matrix
from mrdf.data.store import ArrayStore
from mrdf.data.vocabulary import END, PAD, UNKNOWN
from mrdf.parallel import ahead
from mrdf.schema import Schema


@dataclass
class Batch:
    views: list[Tensor]
    present: list[Tensor]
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
        self.array = store.array()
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

    def batches(self, size: int, device: torch.device) -> Iterator[Batch]:
        return self.gathered(in_chunks(np.arange(len(self)), size), device)

    def gathered(self, chunks: Sequence[np.ndarray], device: torch.device) -> Iterator[Batch]:
        if device.type == "cpu":
            return (self.batch(chunk, device) for chunk in chunks)
        # Gather the next batch while the GPU works on this one.
        return ahead(lambda chunk: self.batch(chunk, device), chunks, threads=2)

    def batch(self, cases: np.ndarray, device: torch.device) -> Batch:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(device)

        reports = [self.reports[case] for case in cases]
        longest = max((len(sentence) for report in reports for sentence in report), default=0)
        words = np.full((len(cases), max(map(len, reports)), longest), PAD, np.int64)
        for case, report in enumerate(reports):
            for place, sentence in enumerate(report):
                words[case, place, : len(sentence)] = sentence
        # An absent view's row is -1: some image is fetched for it, and the model never looks at it.
        return Batch(
            [tensor(self.array[rows[cases]]) for rows in self.rows],
            [tensor(rows[cases] >= 0) for rows in self.rows],
            tensor(self.labels[cases]).float(),
            tensor(words),
        )
