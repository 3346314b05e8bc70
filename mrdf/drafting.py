"""Greedy report decoding, over PyTorch or ONNX alike. Every sentence of every case advances at once."""

from collections.abc import Callable, Sequence

import numpy as np

from mrdf.data.vocabulary import END, PAD, START, UNKNOWN, as_text

WordStep = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Sequence[np.ndarray]]


def draft_reports(
    topics: np.ndarray, stop_logits: np.ndarray, step: WordStep, vocabulary: list[str], max_words: int
) -> list[str]:
    """`topics` [B, S, width] and `stop_logits` [B, S] come from `ReLSTM.plan`; `step` is `ReLSTM.step`."""
    stops = stop_logits > 0
    cases, places = np.nonzero(stops.cumsum(1) - stops == 0)
    topics = topics[cases, places]
    words = np.full((len(cases), max_words), END)
    active = np.arange(len(cases))
    previous, hidden, cell = (
        np.full(len(cases), START, np.int64),
        np.zeros_like(topics),
        np.zeros_like(topics),
    )
    for position in range(max_words):
        logits, hidden, cell = step(topics[active], previous, hidden, cell)
        logits[:, [PAD, START, UNKNOWN]] = -np.inf
        words[active, position] = chosen = logits.argmax(1)
        going = chosen != END
        active, previous, hidden, cell = active[going], chosen[going], hidden[going], cell[going]
        if not len(active):
            break
    # A dictionary keeps the order and drops a sentence said twice.
    reports: list[dict[tuple[str, ...], None]] = [{} for _ in stop_logits]
    for case, sentence in zip(cases, words, strict=True):
        reports[case][tuple(vocabulary[word] for word in sentence if word != END)] = None
    return [as_text([word for sentence in report for word in sentence]) for report in reports]
