"""The clauses that drafts are built from, and which of them stands for each clause of the training reports."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from mrdf.data.text.clauses import Clause, grams
from mrdf.training.reports.corpus import Corpus, incidence
from mrdf.training.reports.generation import generate_clauses
from mrdf.training.reports.sources import MIN_EXPECTED

MAX_CLAUSES, AT_ONCE = 1500, 2000
# Clauses are generated only where those that doctors repeat make up less of the text than this.
MIN_COVERAGE = 0.5
# Of `similarities`: a generated clause must be nearly one that a doctor wrote; a stand-in need only be of its kind.
NEARLY, ALIKE = 0.75, 0.4


class Inventory:
    def __init__(self, corpus: Corpus, generates: bool) -> None:
        self.corpus = corpus
        shared = corpus.shared(({clause.key for clause in report} for report in corpus.reports), MAX_CLAUSES)
        self.clauses = [corpus.wordings[key][0] for key in shared]
        self.pieces: dict[str, list[str]] = {}
        """Of the generated clauses, by key."""
        sizes = {key: len(wordings) * len(wordings[0].tokens) for key, wordings in corpus.wordings.items()}
        rare = [corpus.wordings[key][0] for key in sorted(sizes.keys() - set(shared))]
        if generates and sum(sizes[key] for key in shared) < MIN_COVERAGE * sum(sizes.values()):
            self._add_generated(rare)
        self.keys = [clause.key for clause in self.clauses]
        self.stand_ins = {clause.key: number for clause, number in _nearest(rare, self.clauses, ALIKE)}
        self.stand_ins |= {key: number for number, key in enumerate(self.keys)}
        """By the key of a clause that was written, the number of the same clause here, or of the most similar."""
        # A generated clause has no history of its own, so it takes that of those it stands for.
        counted = {key: self.keys[k] for key, k in self.stand_ins.items() if self.keys[k] in self.pieces}
        self.has_clause = incidence(
            ([counted.get(c.key, c.key) for c in report] for report in corpus.reports), self.keys
        )

    def rivals(self) -> np.ndarray:
        """[clauses, clauses]: of one section and never in one report, though they are common or say much the same."""
        together, counts = self.has_clause.T @ self.has_clause, self.has_clause.sum(0)
        sections = np.array([clause.section for clause in self.clauses])
        common = np.outer(counts, counts) >= MIN_EXPECTED * len(self.has_clause)
        alike = np.vstack(list(similarities(self.clauses, self.clauses))) >= 0.5
        return (together == 0) & (sections[:, None] == sections) & (alike | common)

    def _add_generated(self, rare: list[Clause]) -> None:
        known, generated = {clause.key for clause in self.clauses}, {}
        for clause, pieces in generate_clauses(self.corpus):
            if clause.tokens and clause.key not in known:
                generated.setdefault(clause.key, (clause, pieces))
        options = [*self.clauses, *(clause for clause, _ in generated.values())]
        wanted = {k for clause, k in _nearest(rare, options, NEARLY) if clause.tokens[-1] == options[k].tokens[-1]}
        for number in sorted(k for k in wanted if k >= len(known))[: MAX_CLAUSES - len(known)]:
            self.clauses.append(options[number])
            self.pieces[options[number].key] = generated[options[number].key][1]


def similarities(clauses: Sequence[Clause], others: Sequence[Clause]) -> Iterator[np.ndarray]:
    """In blocks of rows, the cosine of their words and pairs of words, within a section. Rarer ones count more."""
    if not clauses or not others:
        yield np.zeros((len(clauses), len(others)))
        return
    items = [
        [f"{clause.section}/{gram}" for gram in grams(clause.tokens) if gram.count(" ") < 2]
        for clause in (*clauses, *others)
    ]
    vectors = TfidfVectorizer(analyzer=list, binary=True).fit_transform(items)
    for start in range(0, len(clauses), AT_ONCE):
        yield (vectors[start : min(start + AT_ONCE, len(clauses))] @ vectors[len(clauses) :].T).toarray()


def _nearest(clauses: Sequence[Clause], options: Sequence[Clause], least: float) -> Iterator[tuple[Clause, int]]:
    """Among those that start with the same word, which tells a clause's part in its sentence."""
    parts = np.array([f"{option.tokens[0]}/{option.is_heading}" for option in options])
    for clause, alike in zip(clauses, chain.from_iterable(similarities(clauses, options)), strict=True):
        alike *= parts == f"{clause.tokens[0]}/{clause.is_heading}"
        if alike.max(initial=0) >= least:
            yield clause, int(alike.argmax())
