"""A variant's folds gathered into the figures that are reported. Nothing here describes a single case."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from mrdf.config.params import EvaluationParams, Recipe
from mrdf.core.errors import InputError
from mrdf.core.files import Record
from mrdf.data.dataset import Case, Dataset, label_matrix
from mrdf.data.names import class_key
from mrdf.evaluation.intervals import Interval, interval, resampled
from mrdf.evaluation.metrics import (
    Scored,
    class_metrics,
    classification_metrics,
    number,
    ranked_counts,
    reliability,
    weighted_metrics,
)
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.training.records import Epoch, Predictions, Run

Metrics = dict[str, float | None]
Curve = list[tuple[float, float]]
ROC_POINTS = 60


class Spread(BaseModel):
    mean: float | None
    std: float | None


class Figures(BaseModel):
    """Of one set of predictions."""

    cases: int
    metrics: Metrics
    intervals: dict[str, Interval]
    classes: dict[str, Metrics]
    confusion: list[list[int]]
    """Single-label: truth by prediction. Multi-label: each class's TP, FN, FP and TN."""
    roc: dict[str, Curve]
    reliability: Curve


class VariantSummary(BaseModel):
    recipe: Recipe
    origin: str
    folds: list[Metrics]
    over_folds: dict[str, Spread]
    pooled: Figures
    selection_score: float
    absent_classes: dict[int, list[str]]
    """By fold: classes that none of its scored cases has, and that its macro averages leave out."""
    histories: list[list[Epoch]]
    chosen_epochs: list[int]
    device: str


class Evaluation(Record):
    best: str
    metric: str
    trivial: Metrics
    """Of always giving the most common label, or set of labels."""
    beats_trivial: bool
    variants: dict[str, VariantSummary]


class Holdout(Record):
    figures: Figures | None
    """Of the final model; None where no case is held out."""


@dataclass
class Outcome:
    """Predictions beside the cases that they are for."""

    cases: list[Case]
    scored: Scored
    drafts: list[str]

    @classmethod
    def of(cls, predictions: Sequence[Predictions], dataset: Dataset) -> "Outcome":
        by_id = {case.id: case for case in dataset.cases}
        cases = [by_id[case_id] for part in predictions for case_id in part.case_ids]
        scored = Scored(
            label_matrix(cases, len(dataset.layout.classes)),
            np.array([row for part in predictions for row in part.predicted]),
            np.array([row for part in predictions for row in part.probabilities]),
            dataset.layout.multi_label,
        )
        return cls(cases, scored, [draft for part in predictions for draft in part.drafts])

    @property
    def patients(self) -> list[str]:
        return [case.patient for case in self.cases]


def grade_ranks(grades: Sequence[str], classes: Sequence[str]) -> list[int]:
    keys = [class_key(grade) for grade in grades]
    if grades and sorted(keys) != sorted(map(class_key, classes)):
        raise InputError(f"params.yaml: evaluation.grades must list each class once: {', '.join(classes)}.")
    return [keys.index(class_key(name)) for name in classes] if grades else []


class Judge:
    def __init__(self, dataset: Dataset, params: EvaluationParams, scorer: ReportScorer) -> None:
        self.dataset, self.params, self.scorer = dataset, params, scorer
        self.classes = dataset.layout.classes
        self.grades = grade_ranks(params.grades, self.classes)

    def metrics(self, outcome: Outcome) -> Metrics:
        return classification_metrics(outcome.scored, self.grades) | self.report_metrics(outcome.cases, outcome.drafts)

    def report_metrics(self, cases: Sequence[Case], drafts: Sequence[str]) -> Metrics:
        if not any(drafts):
            return {}
        scores = self.scorer.score([case.report for case in cases], drafts)
        return scores | {"distinct_reports": number(len(set(drafts)) / len(drafts))}

    def resampled(self, outcome: Outcome) -> dict[str, np.ndarray]:
        return resampled(
            lambda weights: weighted_metrics(outcome.scored, weights, self.grades),
            outcome.patients,
            self.params.resamples,
        )

    def figures(self, outcome: Outcome) -> Figures:
        scored, once = outcome.scored, np.ones((1, len(outcome.cases)))
        truth, predicted = scored.truth, scored.predicted
        per_class = class_metrics(scored, once) | {"cases": truth.sum(0, keepdims=True)}
        if scored.multi_label:
            confusion = np.array([(t & p).sum(0) for t in (truth, ~truth) for p in (predicted, ~predicted)]).T
        else:
            confusion = truth.T.astype(int) @ predicted
        counts, confident, correct = (part[0].sum(0) for part in reliability(scored, once))
        drawn = self.resampled(outcome)
        # Resampling inflates this one, so its interval could lie wholly above the figure itself.
        del drawn["calibration_error"]
        return Figures(
            cases=len(outcome.cases),
            metrics=self.metrics(outcome),
            intervals={name: interval(values) for name, values in drawn.items()},
            classes={
                name: {metric: number(values[0, k]) for metric, values in per_class.items()}
                for k, name in enumerate(self.classes)
            },
            confusion=confusion.tolist(),
            roc={name: _roc(truth[:, k], scored.probabilities[:, k]) for k, name in enumerate(self.classes)},
            reliability=[(x / n, y / n) for n, x, y in zip(counts, confident, correct, strict=True) if n],
        )

    def summarise(self, runs: Sequence[Run]) -> VariantSummary:
        outcomes = [Outcome.of([run.scored], self.dataset) for run in runs]
        timings = [run.timing for run in runs if run.timing]
        folds = [
            self.metrics(outcome)
            | {
                "params_millions": run.parameters / 1e6,
                "test_seconds": number(timing.test_seconds),
                "ms_per_case": number(timing.ms_per_case),
            }
            for run, outcome, timing in zip(runs, outcomes, timings, strict=True)
        ]
        names = dict.fromkeys(name for fold in folds for name in fold)
        over_folds = {name: _spread([fold.get(name) for fold in folds]) for name in names}
        absent = [[self.classes[k] for k in np.flatnonzero(~each.scored.truth.any(0))] for each in outcomes]
        # With the sheet's own split the scored cases are the hold-out, which must not choose anything.
        score = over_folds[self.params.metric].mean if len(runs) > 1 else runs[0].validation_metrics[self.params.metric]
        return VariantSummary(
            recipe=runs[0].recipe,
            origin=runs[0].origin,
            folds=folds,
            over_folds=over_folds,
            pooled=self.figures(Outcome.of([run.scored for run in runs], self.dataset)),
            selection_score=score or 0.0,
            absent_classes={fold: names for fold, names in enumerate(absent) if names},
            histories=[run.history for run in runs],
            chosen_epochs=[run.chosen_epoch for run in runs],
            device=timings[0].device,
        )

    def evaluate(self, candidates: dict[str, list[Run]]) -> Evaluation:
        variants = {name: self.summarise(runs) for name, runs in candidates.items()}
        best = max(variants, key=lambda name: variants[name].selection_score)
        truth = Outcome.of([run.scored for run in candidates[best]], self.dataset).scored.truth
        sets, counts = np.unique(truth, axis=0, return_counts=True)
        guess = np.broadcast_to(sets[counts.argmax()], truth.shape)
        frequencies = np.broadcast_to(truth.mean(0), truth.shape)
        trivial = classification_metrics(Scored(truth, guess, frequencies, self.dataset.layout.multi_label))
        pooled, metric = variants[best].pooled, self.params.metric
        # Random guesses have a higher macro F1 than a constant one, so the ranking must beat chance too.
        beats = (pooled.metrics[metric] or 0) > (trivial[metric] or 0) and (pooled.intervals["auroc"][0] or 0) > 0.5
        return Evaluation(best=best, metric=metric, trivial=trivial, beats_trivial=beats, variants=variants)


def _spread(values: Sequence[float | None]) -> Spread:
    known = [value for value in values if value is not None]
    return Spread(
        mean=number(np.mean(known)) if known else None,
        std=number(np.std(known, ddof=1)) if len(known) > 1 else None,
    )


def _roc(truth: np.ndarray, scores: np.ndarray) -> Curve:
    if truth.all() or not truth.any():
        return []
    true, false = (counts[0] / counts[0, -1] for counts in ranked_counts(truth, scores, np.ones((1, len(truth)))))
    kept = np.unique(np.searchsorted(true + false, np.linspace(0, 2, ROC_POINTS)))
    return list(zip(false[kept].round(4), true[kept].round(4), strict=True))
