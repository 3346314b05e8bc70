"""Drafts that a decoder writes word by word."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from mrdf.data.text.vocabulary import END, PAD, START, UNKNOWN, as_text

WordStep = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Sequence[np.ndarray]]
TEMPERATURE = 0.8
LONGEST_GRAM = 4


@dataclass
class Drafter:
    """Word by word, over PyTorch or ONNX alike. Every sentence of every case advances at once.

    Greedy; with `samples`, the one of that draft and so many random ones that agrees most with the rest.
    """

    vocabulary: list[str]
    max_words: int
    samples: int = 0

    def __call__(self, topics: np.ndarray, stop_logits: np.ndarray, step: WordStep) -> list[str]:
        """`topics` [B, S, width] and `stop_logits` [B, S] come from `ReLSTM.plan`; `step` is `ReLSTM.step`."""
        # The same draws for every case, so that a draft repeats and does not depend on its batch.
        draws = np.random.default_rng(0).random((1 + self.samples, topics.shape[1], 1 + self.max_words))
        draws[0] = 0.5
        stops = stop_logits[:, None] / TEMPERATURE > np.log(draws[:, :, -1] / (1 - draws[:, :, -1]))
        cases, tries, places = np.nonzero(stops.cumsum(2) - stops == 0)
        words = self._sentences(topics[cases, places], draws[tries, places], tries > 0, step)
        # A dictionary keeps the order and drops a sentence said twice.
        reports: list[list[dict[tuple[int, ...], None]]] = [[{} for _ in draws] for _ in topics]
        for case, attempt, sentence in zip(cases, tries, words.tolist(), strict=True):
            reports[case][attempt][tuple(word for word in sentence if word != END)] = None
        chosen = (most_agreed([sum(report, ()) for report in attempts]) for attempts in reports)
        return [as_text([self.vocabulary[word] for word in report]) for report in chosen]

    def _sentences(self, topics: np.ndarray, draws: np.ndarray, sampled: np.ndarray, step: WordStep) -> np.ndarray:
        words, active = np.full((len(topics), self.max_words), END), np.arange(len(topics))
        previous, hidden, cell = np.full(len(topics), START, np.int64), np.zeros_like(topics), np.zeros_like(topics)
        for position in range(self.max_words):
            logits, hidden, cell = step(topics[active], previous, hidden, cell)
            logits[:, [PAD, START, UNKNOWN]] = -np.inf
            chosen, random = logits.argmax(1), sampled[active]
            mass = np.exp((logits[random] - logits[random].max(1, keepdims=True)) / TEMPERATURE).cumsum(1)
            chosen[random] = (mass >= mass[:, -1:] * draws[active[random], position, None]).argmax(1)
            words[active, position], going = chosen, chosen != END
            active, previous, hidden, cell = active[going], chosen[going], hidden[going], cell[going]
            if not len(active):
                break
        return words


def most_agreed(reports: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """By the mean F1 of their n-grams. The likeliest words in turn often make a report that is itself unusual."""
    votes = Counter(reports)
    if len(votes) == 1:
        return reports[0]
    # A gram's second occurrence counts as another gram, so that a product of rows counts the matches.
    numbers: dict[tuple[tuple[int, ...], int], int] = {}
    rows = []
    for report in votes:
        grams = Counter(report[i : i + n] for n in range(1, LONGEST_GRAM + 1) for i in range(len(report) - n + 1))
        rows.append(
            [numbers.setdefault((gram, k), len(numbers)) for gram, count in grams.items() for k in range(count)]
        )
    has = np.zeros((len(rows), len(numbers)), np.float32)
    for row, columns in zip(has, rows, strict=True):
        row[columns] = 1
    agreement = has @ has.T / (has.sum(1)[:, None] + has.sum(1) + 1)
    return list(votes)[int((agreement @ list(votes.values())).argmax())]
