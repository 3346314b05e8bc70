"""Cheap baselines that a trained model ought to beat."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from mrdf.data.dataset import Case, label_matrix
from mrdf.data.schema import Schema
from mrdf.training.records import Predictions

Features = dict[str, np.ndarray]
"""By case id."""


def linear_probe() -> BaseEstimator:
    return make_pipeline(StandardScaler(), LogisticRegression(C=0.01, class_weight="balanced", max_iter=1000))


def small_forest() -> BaseEstimator:
    return RandomForestClassifier(50, min_samples_leaf=5, class_weight="balanced", random_state=0)


def _matrix(features: Features, cases: Sequence[Case]) -> np.ndarray:
    return np.stack([features[case.id] for case in cases])


def classify(
    estimator: Callable[[], BaseEstimator],
    features: Features,
    fit: list[Case],
    scored: list[Case],
    schema: Schema,
) -> Predictions:
    def class_probabilities(targets: np.ndarray, count: int) -> np.ndarray:
        seen, probabilities = np.unique(targets), np.zeros((len(scored), count))
        probabilities[:, seen] = estimator().fit(known, targets).predict_proba(new) if len(seen) > 1 else 1
        return probabilities

    known, new, labels = (
        _matrix(features, fit),
        _matrix(features, scored),
        label_matrix(fit, len(schema.classes)),
    )
    if schema.multi_label:
        probabilities = np.stack([class_probabilities(own.astype(int), 2)[:, 1] for own in labels.T], axis=1)
        predicted = probabilities > 0.5
    else:
        probabilities = class_probabilities(labels.argmax(1), len(schema.classes))
        predicted = np.eye(len(schema.classes), dtype=bool)[probabilities.argmax(1)]
    return Predictions(
        case_ids=[case.id for case in scored],
        probabilities=probabilities.tolist(),
        predicted=predicted.tolist(),
    )


def most_common_report(fit: list[Case], scored: list[Case]) -> list[str]:
    common = Counter(case.report for case in fit if case.report).most_common(1)
    return [common[0][0] if common else ""] * len(scored)


def nearest_report(features: Features, fit: list[Case], scored: list[Case]) -> list[str]:
    written = [case for case in fit if case.report]
    if not written:
        return [""] * len(scored)
    scaler = StandardScaler().fit(_matrix(features, written))
    known = normalize(scaler.transform(_matrix(features, written)))
    return [written[(known @ new).argmax()].report for new in scaler.transform(_matrix(features, scored))]
