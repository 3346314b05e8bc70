"""Ridge regression from images to the terms of reports."""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.utils.extmath import randomized_svd

from mrdf.inference.reader import Source
from mrdf.inference.term_regression import TermRegression, view_features
from mrdf.training.reports.corpus import Corpus

COMPONENTS = 48
# Beside features whose squared length averages 1.
PENALTIES = np.logspace(-2.5, 2, 10)


class TermRidge(NamedTuple):
    weights: np.ndarray
    """[features, components]."""
    components: np.ndarray
    """[components, terms]: the main ways in which reports differ."""
    left_out: np.ndarray
    """[cases, terms]: each case's prediction by a fit without it."""


def feature_scale(features: np.ndarray) -> np.ndarray:
    spread = features.std(0)
    return (spread + 0.1 * spread.mean() + 1e-6) * np.sqrt(np.float32(features.shape[1]))


def fit_term_ridge(features: np.ndarray, terms: np.ndarray) -> TermRidge:
    """Both are centred. Each component gets the penalty that predicts it best."""
    components = randomized_svd(terms, min(COMPONENTS, *terms.shape), random_state=0)[2]
    targets = terms @ components.T
    # With a scorer, the stored results are predictions and not errors.
    ridge = RidgeCV(PENALTIES, fit_intercept=False, alpha_per_target=True, store_cv_results=True)
    ridge.set_params(scoring="neg_mean_squared_error").fit(features, targets)
    chosen = np.searchsorted(PENALTIES, np.atleast_1d(ridge.alpha_))
    left_out = ridge.cv_results_.reshape(*targets.shape, -1)[:, np.arange(len(components)), chosen]
    return TermRidge(ridge.coef_.reshape(len(components), -1).T, components, left_out.astype(np.float32) @ components)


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
    features, terms, solver = np.hstack(blocks), corpus.has_term, np.linalg.pinv(given, rcond=1e-4)
    ridge = fit_term_ridge(features - given @ (solver @ features), terms - given @ (solver @ terms))
    return TermRegression(
        sources=sources,
        means=means,
        by_feature=ridge.weights / np.hstack(scales)[:, None],
        components=ridge.components,
        by_label=solver @ np.column_stack([terms - features @ ridge.weights @ ridge.components, corpus.sizes]),
    )
