"""Cheap baselines that a trained model ought to beat."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

from mrdf.data.case import Case, View
from mrdf.data.predictions import Predictions
from mrdf.data.schema import Schema

CaseFeatures = dict[str, np.ndarray]
"""By case id."""


def linear_probe() -> BaseEstimator:
    return make_pipeline(StandardScaler(), LogisticRegression(alpha=100, class_weight="balanced", max_iter=1000))


def small_forest() -> BaseEstimator:
    return RandomForestClassifier(50, min_samples_leaf=5, class_weight="balanced", random_state=0)


def case_features(
    cases: Sequence[Case], describe: Callable[[View], np.ndarray], with_counts: bool = False
) -> CaseFeatures:
    """Each modality's mean over its views, side by side. A case without a modality gets the others' mean."""
    columns = []
    for modality in cases[0].views:
        by_case = [[describe(view) for view in case.views[modality] if view] for case in cases]
        means = [np.mean(views, axis=0) if views else None for views in by_case]
        if known := [mean for mean in means if mean is not None]:
            usual = np.mean(known, axis=0)
            columns.append(np.stack([usual if mean is None else mean for mean in means]))
        if with_counts:
            columns.append(np.array([[len(views)] for views in by_case]))
    return dict(zip((case.id for case in cases), np.hstack(columns), strict=True))


def _matrix(features: CaseFeatures, cases: Sequence[Case]) -> np.ndarray:
    return np.stack([features[case.id] for case in cases])


def classify(
    estimator: Callable[[], BaseEstimator], features: CaseFeatures, train: list[Case], test: list[Case], schema: Schema
) -> Predictions:
    inputs, new, probabilities, decisions = _matrix(features, train), _matrix(features, test), [], []

    def predict_proba(rows: np.ndarray, answers: np.ndarray, classes: int) -> np.ndarray:
        seen, result = np.unique(answers[rows]), np.zeros((len(test), classes))
        result[:, seen] = estimator().fit(inputs[rows], answers[rows]).predict_proba(new) if len(seen) > 1 else 1
        return result

    for target in schema.targets:
        truth, known = target.truth(train)
        if target.multi_label:
            probabilities.append(
                np.stack([predict_proba(known, label.astype(int), 2)[:, 1] for label in truth.T], axis=1)
            )
            decisions.append(probabilities[-1] > 0.5)
        else:
            probabilities.append(predict_proba(known, truth.argmax(1), len(target.classes)))
            decisions.append(np.eye(len(target.classes), dtype=bool)[probabilities[-1].argmax(1)])
    return Predictions.of(schema, [case.id for case in test], np.hstack(probabilities), np.hstack(decisions))


def most_common_report(_: CaseFeatures, train: list[Case], test: list[Case]) -> list[str]:
    common = Counter(case.report for case in train if case.report).most_common(1)
    return [common[0][0] if common else ""] * len(test)


def nearest_report(features: CaseFeatures, train: list[Case], test: list[Case]) -> list[str]:
    written = [case for case in train if case.report]
    if not written:
        return [""] * len(test)
    scaler = StandardScaler().fit(_matrix(features, written))
    known = normalize(scaler.transform(_matrix(features, written)))
    return [written[(known @ new).argmax()].report for new in scaler.transform(_matrix(features, test))]
