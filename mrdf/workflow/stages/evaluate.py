"""Calibrate and score the candidates' folds, and choose the best."""

import numpy as np

from mrdf.config.evaluation_params import EvaluationParams
from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import FORMAT, write_csv, write_json
from mrdf.core.terminal import say
from mrdf.data.dataset import Dataset
from mrdf.data.predictions import Predictions
from mrdf.evaluation.curves import calibration_curve
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.scoring import cases_of, score, target_outcomes
from mrdf.evaluation.summary import Evaluation, Spread, VariantSummary, summarize, trivial_predictions
from mrdf.study.single_cases import write_predictions
from mrdf.study.tables import paper_tables
from mrdf.training.out_of_fold import predict_out_of_fold
from mrdf.workflow.stages.folds import fold_folder


def run(params: Params) -> None:
    settings: EvaluationParams = params.evaluation
    dataset, results, variants = Dataset.load(paths.DATASET), {}, {}
    with ReportScorer(meteor=dataset.layout.reports) as reports:
        for name in params.candidates:
            folders = [fold_folder(params, name, fold) for fold in params.split.folds]
            result = results[name] = predict_out_of_fold(folders, dataset.cases, settings)
            variants[name] = summarize(result.runs, result.folds, dataset.cases, settings.resamples, reports)
            Predictions.concatenate(result.folds).save(paths.OUT_OF_FOLD / f"{name}.npz")

    def selection_score(name: str) -> float:
        return (
            Spread.of(
                [score(part, dataset.cases).metrics.get(settings.metric) for part in results[name].for_selection]
            ).mean
            or 0
        )

    best = max(results, key=selection_score)
    predictions = Predictions.concatenate(results[best].folds)
    trivial = score(trivial_predictions(predictions, dataset.cases), dataset.cases).diagnosis.metrics
    Evaluation(best=best, metric=settings.metric, trivial=trivial, variants=variants).save(paths.EVALUATION)
    write_json(paths.CHOICE, best)
    results[best].calibrator.save(paths.CALIBRATION)
    header = {"format": FORMAT, "synthetic": dataset.synthetic, "task": dataset.layout.task, "best": best}
    write_json(
        paths.METRICS, header | {"candidates": {name: headline_metrics(summary) for name, summary in variants.items()}}
    )
    outcomes, known = next(target_outcomes(predictions, cases_of(predictions, dataset.cases)))
    _write_plots(variants[best], calibration_curve(outcomes[known]))
    write_predictions(paths.CROSS_VALIDATED, predictions, dataset.cases)
    if len(shares := results[best].calibrator.head_shares) > 1:
        say(f"The paper's classifier has {shares[0][0]:.0%} of the say in the diagnosis, and the other heads the rest.")
    show(variants, dataset, settings.metric)


def headline_metrics(summary: VariantSummary) -> dict[str, dict[str, float | None]]:
    pooled = summary.pooled.metrics
    return {
        name: spread.model_dump() | ({"pooled": pooled[name]} if name in pooled else {})
        for name, spread in summary.over_folds.items()
    }


def show(variants: dict[str, VariantSummary], dataset: Dataset, metric: str) -> None:
    say(f"Mean ± standard deviation over folds{', on synthetic data' if dataset.synthetic else ''}:")
    for table in paper_tables(variants, dataset.layout.diagnosis.multi_label, metric).values():
        say(table.text())


def _write_plots(best: VariantSummary, calibration: np.ndarray) -> None:
    training = []
    for epochs in zip(*best.histories, strict=True):
        figures = [(epoch.train_loss, epoch.validation_loss or 0, epoch.validation_f1 or 0) for epoch in epochs]
        training.append([epochs[0].epoch, *(round(sum(folds) / len(folds), 5) for folds in zip(*figures, strict=True))])
    write_csv(paths.PLOTS / "training.csv", ["epoch", "train_loss", "validation_loss", "validation_f1"], training)
    write_csv(paths.PLOTS / "reliability.csv", ["confidence", "frequency"], calibration[:, :2].round(5).tolist())
    write_csv(
        paths.PLOTS / "classes.csv",
        ["class", "f1"],
        [(name, figures["f1"]) for name, figures in best.pooled.diagnosis.classes.items()],
    )
