"""Calibrate and score the ablations, and compare each with the best candidate on the same cases."""

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import FORMAT, write_json
from mrdf.data.dataset import Dataset
from mrdf.data.predictions import Predictions
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.scoring import score
from mrdf.evaluation.summary import Ablation, Evaluation, summarize
from mrdf.evaluation.table_plan import Plan
from mrdf.training.out_of_fold import predict_out_of_fold
from mrdf.workflow.stages.evaluate import headline_metrics, show
from mrdf.workflow.stages.folds import fold_folder, table_folder


def run(params: Params) -> None:
    dataset, evaluation, settings = Dataset.load(paths.DATASET), Evaluation.load(paths.EVALUATION), params.evaluation
    plans = {table: Plan.load(paths.PLAN / f"{table}.json") for table in params.tables}
    folders = {name: [fold_folder(params, name, fold) for fold in params.split.folds] for name in params.ablations}
    for table, plan in plans.items():
        folders |= {name: [table_folder(table, fold) / name for fold in params.split.folds] for name in plan.recipes}
    variants = {}
    with ReportScorer(meteor=dataset.layout.reports and bool(folders)) as reports:
        for name in folders:
            result = predict_out_of_fold(folders[name], dataset.cases, settings)
            variants[name] = summarize(result.runs, result.folds, dataset.cases, settings.resamples, reports)
    variants |= {name: variants[twin] for plan in plans.values() for name, twin in plan.same_as.items()}
    scores = {
        name: score(Predictions.load(paths.OUT_OF_FOLD / f"{name}.npz"), dataset.cases, settings.resamples)
        for name in params.candidates
    }
    reference = scores.pop(evaluation.best).diagnosis
    scores |= {name: summary.pooled for name, summary in variants.items()}
    differences = {name: other.diagnosis.differences(reference) for name, other in scores.items()}
    Ablation(variants=variants, tables=plans, differences=differences).save(paths.ABLATION)
    metrics = {name: headline_metrics(summary) for name, summary in variants.items()}
    write_json(paths.ABLATION_METRICS, {"format": FORMAT, "synthetic": dataset.synthetic, "ablations": metrics})
    if variants:
        show(evaluation.variants | variants, dataset, settings.metric)
