"""The figures that the stages keep: of variants, ablations, baselines and a bundle. None describes a single case."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from mrdf.config.recipe import Recipe
from mrdf.core.files import Record
from mrdf.data.case import Case
from mrdf.data.predictions import Predictions
from mrdf.evaluation.intervals import Difference
from mrdf.evaluation.metrics import Metrics, rounded
from mrdf.evaluation.run_record import Epoch, Run
from mrdf.evaluation.scoring import Scores, score
from mrdf.evaluation.table_plan import Plan

if TYPE_CHECKING:
    from mrdf.evaluation.report_metrics import ReportScorer

PROBE, SHORTCUT = "linear probe", "view counts and image sizes"


class Spread(BaseModel):
    mean: float | None
    std: float | None

    @classmethod
    def of(cls, values: Sequence[float | None]) -> Spread:
        known = [value for value in values if value is not None]
        return cls(
            mean=rounded(np.mean(known)) if known else None,
            std=rounded(np.std(known, ddof=1)) if len(known) > 1 else None,
        )


class VariantSummary(BaseModel):
    recipe: Recipe
    origin: str
    folds: list[Metrics]
    over_folds: dict[str, Spread]
    pooled: Scores
    absent_classes: dict[int, list[str]]
    """By fold: classes that none of its cases has, and that its macro averages leave out."""
    histories: list[list[Epoch]]
    chosen_epochs: list[int]
    training_seconds: list[float]
    device: str


class Evaluation(Record):
    format: int = 2
    best: str
    metric: str
    trivial: Metrics
    """Of always giving the most common label, or set of labels."""
    variants: dict[str, VariantSummary]

    @property
    def beats_trivial(self) -> bool:
        pooled = self.variants[self.best].pooled.diagnosis
        # Random guesses have a higher macro F1 than a constant one, so the ranking must beat chance too.
        return (pooled.metrics[self.metric] or 0) > (self.trivial[self.metric] or 0) and (
            pooled.intervals["auroc"][0] or 0
        ) > 0.5


class Ablation(Record):
    variants: dict[str, VariantSummary]
    tables: dict[str, Plan]
    differences: dict[str, dict[str, Difference]]
    """From the best candidate."""


class Baselines(Record):
    classifiers: dict[str, Scores] = {}
    differences: dict[str, dict[str, Difference]] = {}
    reports: dict[str, Metrics] = {}


class BundleFigures(Record):
    """All that is said of a model version. It lies in the bundle."""

    variant: str
    parameters: int
    cases: int
    precision: str
    """How the graphs were checked, and whether they run in int8."""
    cross_validated: Scores
    """Of its recipe, by other models on the folds."""
    mean_fold_f1: float | None
    beats_trivial: bool
    holdout: Scores | None
    """Of the bundle itself, as it is served."""
    site: Scores | None = None
    """In place of `holdout` for a bundle that was refitted at another site: on that site's other cases."""


def summarize(
    runs: Sequence[Run], folds: Sequence[Predictions], cases: Sequence[Case], resamples: int, reports: ReportScorer
) -> VariantSummary:
    by_fold, absent = [], {}
    for fold, (run, predictions) in enumerate(zip(runs, folds, strict=True)):
        assert run.timing
        scores = score(predictions, cases, reports=reports)
        costs = {"test_seconds": rounded(run.timing.test_seconds), "ms_per_case": rounded(run.timing.ms_per_case)}
        by_fold.append(scores.metrics | {"params_millions": run.parameters / 1e6} | costs)
        absent[fold] = [name for name, figures in scores.diagnosis.classes.items() if not figures["cases"]]
    names = dict.fromkeys(name for metrics in by_fold for name in metrics)
    return VariantSummary(
        recipe=runs[0].recipe,
        origin=runs[0].origin,
        folds=by_fold,
        over_folds={name: Spread.of([metrics.get(name) for metrics in by_fold]) for name in names},
        pooled=score(Predictions.concatenate(folds), cases, resamples, reports),
        absent_classes={fold: classes for fold, classes in absent.items() if classes},
        histories=[run.history for run in runs],
        chosen_epochs=[run.chosen_epoch for run in runs],
        training_seconds=[training_seconds(run) for run in runs],
        device=runs[0].timing.device if runs[0].timing else "",
    )


def training_seconds(run: Run) -> float:
    """A run that was resumed has its earlier epochs only in its history."""
    return max(run.seconds, sum(epoch.seconds for epoch in run.history))


def trivial_predictions(like: Predictions, cases: Sequence[Case]) -> Predictions:
    """The most common answer, and the classes' frequencies, for the cases of `like`."""
    predicted = set(like.case_ids)
    truth, known = like.schema.truth([case for case in cases if case.id in predicted])
    answers, counts = np.unique(truth[known[:, 0], : len(like.schema.diagnosis.classes)], axis=0, return_counts=True)
    guess = np.pad(answers[counts.argmax()], (0, truth.shape[1] - answers.shape[1]))
    probabilities, decisions = (np.broadcast_to(row, truth.shape) for row in (truth.mean(0), guess))
    return Predictions.of(like.schema, like.case_ids.tolist(), probabilities, decisions)
