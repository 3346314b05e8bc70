"""The clauses that drafts are built from, and which of them stands for each clause of the training reports."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from mrdf.data.text.clauses import Clause, grams
from mrdf.training.reports.corpus import Corpus, incidence
from mrdf.training.reports.generation import generate_clauses
from mrdf.training.reports.sources import MIN_EXPECTED, SLIPS

MAX_CLAUSES, AT_ONCE = 1500, 2000
# Clauses are generated only where those that doctors repeat make up less of the text than this.
MIN_COVERAGE = 0.5
# Of `similarities`. A generated clause must be nearly one that a doctor wrote, and much like those of enough patients.
# A stand-in need only be alike.
NEARLY, MUCH_LIKE, ALIKE = 0.6, 0.5, 0.25
# Two openings are interchangeable if doctors have given both so many of the same endings.
MIN_ENDINGS = 3
# The share of sections that have a word before it counts as a topic that no draft may take up twice.
MAIN_TOPIC_SHARE = 0.5


class Inventory:
    def __init__(self, corpus: Corpus, generates: bool) -> None:
        self.corpus = corpus
        shared = corpus.shared(({clause.key for clause in report} for report in corpus.reports), MAX_CLAUSES)
        self.clauses = [corpus.wordings[key][0] for key in shared]
        sizes = {key: len(wordings) * len(wordings[0].tokens) for key, wordings in corpus.wordings.items()}
        rare = [corpus.wordings[key][0] for key in sorted(sizes.keys() - set(shared))]
        if generates and sum(sizes[key] for key in shared) < MIN_COVERAGE * sum(sizes.values()):
            self.clauses += self._generate(rare)
        self.keys = [clause.key for clause in self.clauses]
        self.main_topics = corpus.said_once(SLIPS, MAIN_TOPIC_SHARE)
        self.similarities = np.vstack(list(similarities(self.clauses, self.clauses)))
        self.stand_ins = {clause.key: number for clause, number in _nearest(rare, self.clauses, ALIKE)}
        self.stand_ins |= {key: number for number, key in enumerate(self.keys)}
        """By the key of a clause that was written, the number of the same clause here, or of the most similar."""
        # A generated clause has no history of its own, so it takes that of those it stands for.
        counted = {key: self.keys[k] for key, k in self.stand_ins.items() if k >= len(shared)}
        self.has_clause = incidence(
            ([counted.get(c.key, c.key) for c in report] for report in corpus.reports), self.keys
        )

    def rivals(self) -> np.ndarray:
        """[clauses, clauses]: of one section and hardly ever together, though they are common or say much the same."""
        together, counts = self.has_clause.T @ self.has_clause, self.has_clause.sum(0)
        sections = np.array([clause.section for clause in self.clauses])
        expected = np.outer(counts, counts) / max(len(self.has_clause), 1)
        apart = np.where(
            expected >= MIN_EXPECTED,
            together <= np.ceil(SLIPS * expected),
            (together == 0) & (self.similarities >= 0.5),
        )
        return apart & (sections[:, None] == sections)

    def has_paraphrase(self) -> np.ndarray:
        """As `has_clause`, also counting its ending after another opening that doctors use interchangeably."""
        endings, openings = defaultdict(set), defaultdict(set)
        for wordings in self.corpus.wordings.values():
            for opening, ending in _splits(wordings[0]):
                endings[opening].add(ending)
                openings[ending].add(opening)
        meant = defaultdict(set)
        for clause in self.clauses:
            for opening, ending in _splits(clause):
                for other in openings[ending]:
                    if other.startswith(f"{clause.section}/") and len(endings[opening] & endings[other]) >= MIN_ENDINGS:
                        meant[f"{other} {ending}"].add(clause.key)
        by_case = ([key for clause in report for key in meant[clause.key]] for report in self.corpus.reports)
        return np.maximum(self.has_clause, incidence(by_case, self.keys))

    def share_any(self, topics: Sequence[str]) -> np.ndarray:
        """[clauses, clauses]: they are of one section, and have one of these words in common."""
        has = incidence((clause.words for clause in self.clauses), topics)
        sections = np.array([clause.section for clause in self.clauses])
        return (has @ has.T > 0) & (sections[:, None] == sections)

    def _generate(self, rare: list[Clause]) -> list[Clause]:
        """None is word for word a clause that too few patients have, and enough of them have one much like it."""
        corpus = self.corpus
        new = {clause.key: clause for clause in generate_clauses(corpus) if clause.tokens}
        options = [*self.clauses, *(clause for key, clause in new.items() if key not in corpus.wordings)]
        nearest = _nearest(rare, options, NEARLY)
        wanted = sorted({k for clause, k in nearest if clause.tokens[-1] == options[k].tokens[-1]})
        chosen = [options[k] for k in wanted if k >= len(self.clauses)]
        rows = chain.from_iterable(similarities(rare, chosen))
        like = {
            clause.key: {chosen[k].key for k in np.flatnonzero(row >= MUCH_LIKE)}
            for clause, row in zip(rare, rows, strict=True)
        }
        by_case = (set().union(*(like.get(clause.key, ()) for clause in report)) for report in corpus.reports)
        return [new[key] for key in corpus.shared(by_case, MAX_CLAUSES - len(self.clauses))]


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


def _splits(clause: Clause) -> Iterator[tuple[str, str]]:
    """Its key in two, with at least half of the words in the ending."""
    for cut in range(1, len(clause.tokens) // 2 + 1) if len(clause.tokens) > 2 else ():
        yield f"{clause.section}/{' '.join(clause.tokens[:cut])}", " ".join(clause.tokens[cut:])


def _nearest(clauses: Sequence[Clause], options: Sequence[Clause], least: float) -> Iterator[tuple[Clause, int]]:
    """Among those that start with the same word, which tells a clause's part in its sentence."""
    parts = np.array([f"{option.tokens[0]}/{option.is_heading}" for option in options])
    for clause, alike in zip(clauses, chain.from_iterable(similarities(clauses, options)), strict=True):
        alike *= parts == f"{clause.tokens[0]}/{clause.is_heading}"
        if alike.max(initial=0) >= least:
            yield clause, int(alike.argmax())
