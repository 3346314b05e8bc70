"""The words a decoder knows, and the way back from words to text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

PAD, START, END, UNKNOWN = range(4)
SPECIAL = ["<pad>", "<start>", "<end>", "<unknown>"]

_NO_SPACE_BEFORE = re.compile(r"[.,;:!?%)\]]|n't|'\w+")
_WIDE = re.compile(r"[\u3000-\u9fff\uff00-\uffef“”]")


def build_vocabulary(reports: Iterable[tuple[str, list[list[str]]]], min_patients: int) -> list[str]:
    """`reports` pairs a patient with sentences. A word that few patients share may identify them."""
    patients = defaultdict(set)
    for patient, sentences in reports:
        for sentence in sentences:
            for word in sentence:
                patients[word].add(patient)
    return SPECIAL + sorted(word for word, seen in patients.items() if len(seen) >= min_patients)


def encode(sentences: Iterable[Sequence[str]], word_ids: Mapping[str, int]) -> list[list[int]]:
    """Leaves out a sentence whose words are mostly unknown: a decoder may not say those, and would fill in others."""
    return [
        [*(word_ids.get(word, UNKNOWN) for word in sentence), END]
        for sentence in sentences
        if sum(1 if word in word_ids else -1 for word in sentence if word[0].isalnum()) >= 0
    ]


def as_text(words: Sequence[str]) -> str:
    text = ""
    for word in words:
        joined = not text or text[-1] in "([" or _NO_SPACE_BEFORE.fullmatch(word) or _WIDE.search(text[-1] + word[0])
        text += word if joined else f" {word}"
    return text
