"""Fitting the reader."""

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from mrdf.data.schema import Target
from mrdf.inference.reader import Reader, Source, reader_terms
from mrdf.training.reports.corpus import MAX_TERMS, Corpus, incidence
from mrdf.training.reports.inventory import Inventory
from mrdf.training.reports.sources import find_markers

READABLE_AUROC = 0.8
# The share of reports that must speak of a view before a draft is expected to.
USUALLY = 0.9


def fit_reader(corpus: Corpus, inventory: Inventory) -> Reader:
    by_case = list(map(reader_terms, corpus.reports))
    terms = corpus.shared(by_case, MAX_TERMS)
    # The last column keeps the regression going where no term is shared.
    has = csr_matrix(np.pad(incidence(by_case, terms), ((0, 0), (0, 1))))
    weights, readable = [], []
    for target, columns in corpus.schema.target_columns():
        truth, known = corpus.truth[:, columns], corpus.known[:, columns.start]
        weights.append(_fit_labels(has[known], truth[known], target))
        logits = np.zeros(truth.shape)
        for half in (corpus.patients % 2 == 0, corpus.patients % 2 == 1):
            fitted = _fit_labels(has[known & ~half], truth[known & ~half], target)
            logits[half] = has[half] @ fitted[:-1] + fitted[-1]
        readable += [
            0 < labels.sum() < len(labels) and bool(roc_auc_score(labels, scores) >= READABLE_AUROC)
            for labels, scores in zip(truth[known].T, logits[known].T, strict=True)
        ]
    *by_term, _, biases = np.hstack(weights).round(3).tolist()
    reader = Reader(
        layout=corpus.schema,
        weights=dict(zip(terms, by_term, strict=True)),
        biases=biases,
        readable=readable,
        markers=find_markers(corpus),
        expected=[],
        topics=inventory.main_topics,
        rivals=[(inventory.keys[a], inventory.keys[b]) for a, b in np.argwhere(np.triu(inventory.rivals()))],
    )
    reader.expected = _expected_sources(corpus, reader)
    return reader


def _fit_labels(has: csr_matrix, truth: np.ndarray, target: Target) -> np.ndarray:
    """[terms + 1, classes], with the biases last. A class that no report has is never read."""
    weights = np.zeros((has.shape[1] + 1, truth.shape[1]))
    weights[-1] = np.where(truth.any(0), 1, -1) * np.log(len(truth) + 1)
    classes = np.arange(truth.shape[1])
    problems = (
        [(truth[:, k], [k]) for k in classes] if target.multi_label else [(truth.argmax(1), classes[truth.any(0)])]
    )
    for answers, columns in problems:
        if len(set(answers)) > 1:
            model = LogisticRegression(class_weight="balanced", max_iter=300).fit(has, answers)
            fitted = np.vstack([model.coef_.T, model.intercept_])
            # For two classes scikit-learn gives just the second's lead.
            weights[:, columns] = fitted if fitted.shape[1] == len(columns) else np.hstack([-fitted, fitted]) / 2
    return weights


def _expected_sources(corpus: Corpus, reader: Reader) -> list[Source]:
    sources = {key: reader.sources_of(wordings[0]) for key, wordings in corpus.wordings.items()}
    spoken = [set().union(*(sources[clause.key] for clause in report)) for report in corpus.reports]
    return [
        source
        for source in sorted(set().union(*spoken))
        if (there := np.flatnonzero(corpus.present[:, source].any(1))).size
        and np.mean([source in spoken[row] for row in there]) >= USUALLY
    ]
