"""Ridge regression from images to the terms of reports."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import orth
from sklearn.utils.extmath import randomized_svd

from mrdf.inference.reader import Source
from mrdf.inference.term_regression import TermRegression, view_features
from mrdf.training.reports.corpus import Corpus

COMPONENTS = 48
# Beside features whose squared length averages 1.
PENALTIES = np.logspace(-2, 2, 9, dtype=np.float32)


class TermRidge(NamedTuple):
    weights: np.ndarray
    """[features, components]."""
    components: np.ndarray
    """[components, terms]: the main ways in which reports differ."""
    errors: np.ndarray
    """[cases, components], each by a fit without that case's patient."""
    plain_errors: np.ndarray
    """The same with no features."""


def feature_scale(features: np.ndarray) -> np.ndarray:
    spread = features.std(0)
    return (spread + 0.1 * spread.mean() + 1e-6) * np.sqrt(np.float32(features.shape[1]))


def fit_term_ridge(features: np.ndarray, terms: np.ndarray, given: np.ndarray, patients: np.ndarray) -> TermRidge:
    """On what `given` [cases, k], which has no penalty, leaves unexplained. Each component gets its best penalty."""
    basis = orth(given, rcond=1e-4).astype(np.float32)
    features, terms = features - basis @ (basis.T @ features), terms - basis @ (basis.T @ terms)
    rank = min(COMPONENTS, *terms.shape)
    components = randomized_svd(terms, rank, n_iter=2, random_state=0)[2] if rank else np.zeros((0, 0))
    targets, (vectors, squares) = terms @ components.T, _left_singular(features)
    projected, spanned = vectors.T @ targets, np.hstack([basis, vectors])
    errors = []
    for penalty in (*PENALTIES, np.inf):
        kept = squares / (squares + penalty)
        hat_root = spanned * np.sqrt(np.pad(kept, (basis.shape[1], 0), constant_values=1))
        errors.append(_left_out(targets - vectors @ (kept[:, None] * projected), hat_root, patients))
    best = np.square(errors[:-1]).sum(1).argmin(0)
    weights = features.T @ (vectors @ (projected / (squares[:, None] + PENALTIES[best])))
    return TermRidge(weights, components, np.choose(best, errors[:-1]), errors[-1])


def _left_singular(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vectors and the squared values, from the smaller of the two Gram matrices."""
    wide = features.shape[1] >= len(features)
    squares, vectors = np.linalg.eigh(features @ features.T if wide else features.T @ features)
    kept = squares > 1e-4
    return vectors[:, kept] if wide else features @ vectors[:, kept] / np.sqrt(squares[kept]), squares[kept]


def _left_out(residuals: np.ndarray, hat_root: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """The errors with each patient left out in turn, exactly. The hat matrix is `hat_root @ hat_root.T`."""
    order, errors = patients.argsort(), np.zeros_like(residuals)
    sizes = np.bincount(patients)[patients[order]]
    for size in np.unique(sizes):
        rows = order[sizes == size].reshape(-1, size)
        # A little is added for the one patient of a class, whom `given` fits exactly.
        rest = 1.001 * np.eye(size) - (root := hat_root[rows]) @ root.transpose(0, 2, 1)
        errors[rows] = np.linalg.solve(rest, residuals[rows])
    return errors


def fit_regression(corpus: Corpus, sources: list[Source]) -> TermRegression:
    """The labels explain what they can, and the images only the rest: the network has memorised these labels."""
    blocks, means, scales = [], [], []
    for source in sources:
        features, there = view_features(corpus.descriptions, corpus.present, source), corpus.present[:, source].any(1)
        seen = features[there] if there.any() else features
        means.append(seen.mean(0))
        scales.append(feature_scale(seen))
        blocks.append((features - means[-1]) / scales[-1] * there[:, None])
    labels = np.where(corpus.known, corpus.truth, corpus.truth.sum(0) / corpus.known.sum(0).clip(min=1))
    given = np.column_stack([np.ones(len(labels)), labels, corpus.present]).astype(np.float32)
    features = np.hstack(blocks)
    ridge = fit_term_ridge(features, corpus.has_term, given, corpus.patients)
    unexplained = corpus.has_term - features @ ridge.weights @ ridge.components
    return TermRegression(
        sources=sources,
        means=means,
        by_feature=ridge.weights / np.hstack(scales)[:, None],
        components=ridge.components,
        by_label=np.linalg.pinv(given, rcond=1e-4) @ np.column_stack([unexplained, corpus.sizes]),
    )
