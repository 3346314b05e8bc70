"""The training reports as clauses and terms. Only text that enough different patients share gets out of here."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, groupby

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from mrdf.data.case import Case
from mrdf.data.schema import Schema
from mrdf.data.text.clauses import Clause, clauses_of, terms_of, without_note

MAX_TERMS = 5000


def presence_of_views(cases: Sequence[Case], schema: Schema) -> np.ndarray:
    """[cases, slots]."""
    return np.array([[view is not None for name in schema.views for view in case.views[name]] for case in cases])


def incidence(items: Iterable[Iterable[str]], columns: Sequence[str]) -> np.ndarray:
    """[rows, columns], 1 where a row's items have the column."""
    rows = [list(row) for row in items]
    if not columns or not rows:
        return np.zeros((len(rows), len(columns)), np.float32)
    return CountVectorizer(analyzer=list, vocabulary=columns, binary=True, dtype=np.float32).transform(rows).toarray()


class Corpus:
    """Of cases that have a report. `descriptions` is [cases, slots, D]."""

    def __init__(self, cases: Sequence[Case], schema: Schema, descriptions: np.ndarray, min_patients: int) -> None:
        self.cases, self.schema, self.descriptions, self.min_patients = cases, schema, descriptions, min_patients
        self.present, (self.truth, self.known) = presence_of_views(cases, schema), schema.truth(cases)
        self.patients = np.unique([case.patient for case in cases], return_inverse=True)[1]
        self.reports = [clauses_of(without_note(case.report)) for case in cases]
        terms = list(map(terms_of, self.reports))
        self.terms = self.shared(terms, MAX_TERMS)
        self.has_term, self.sizes = incidence(terms, self.terms), np.array(list(map(len, terms)))
        self.wordings: dict[str, list[Clause]] = defaultdict(list)
        """By key, every time that a clause was written."""
        for clause in chain(*self.reports):
            self.wordings[clause.key].append(clause)

    def said_once(self, max_repeated: float, min_share: float = 0) -> list[str]:
        """The words that seldom stand in two clauses of a section. Such a word names a topic, like "macula"."""
        sections = [
            Counter(word for clause in members for word in clause.words)
            for report in self.reports
            for _, members in groupby(report, lambda clause: clause.section)
        ]
        once = Counter(chain(*sections))
        twice = Counter(word for counts in sections for word, count in counts.items() if count > 1)
        return [
            word
            for word in self.shared(set().union(*(clause.words for clause in report)) for report in self.reports)
            if twice[word] <= max_repeated * once[word] and once[word] >= min_share * len(sections)
        ]

    def shared[Item: (str, tuple[str, ...])](self, items: Iterable[set[Item]], limit: int | None = None) -> list[Item]:
        """The commonest of the cases' items that keep the privacy rule."""
        by_patient: dict[str, set[Item]] = defaultdict(set)
        for case, held in zip(self.cases, items, strict=True):
            by_patient[case.patient] |= held
        patients = Counter(chain(*by_patient.values()))
        common = sorted((-count, item) for item, count in patients.items() if count >= self.min_patients)
        return [item for _, item in common[:limit]]
