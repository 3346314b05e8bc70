"""Score the ablations, and compare each with the best candidate on the same cases."""

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import FORMAT, write_json
from mrdf.data.dataset import Dataset
from mrdf.evaluation.comparison import Ablation, differences
from mrdf.evaluation.plan import Plan
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.summary import Evaluation, Judge, Outcome
from mrdf.training.records import Run
from mrdf.workflow.stages.evaluate import headline_metrics, show
from mrdf.workflow.stages.folds import load_folds, table_folder


def run(params: Params) -> None:
    dataset, evaluation = Dataset.load(paths.DATASET), Evaluation.load(paths.EVALUATION)
    folds = {name: load_folds(params, name) for name in params.candidates | params.ablations}
    plans = {table: Plan.load(paths.PLAN / f"{table}.json") for table in params.tables}
    for table, plan in plans.items():
        for name in plan.recipes:
            folds[name] = [Run.load(table_folder(table, fold) / f"{name}.json") for fold in params.split.folds]
    outcomes = {name: Outcome.of([fold.scored for fold in runs], dataset) for name, runs in folds.items()}
    reference = outcomes.pop(evaluation.best)
    with ReportScorer() as scorer:
        judge = Judge(dataset, params.evaluation, scorer)
        ablation = Ablation(
            reference=evaluation.best,
            variants={name: judge.summarise(folds[name]) for name in folds if name not in params.candidates},
            tables=plans,
            differences={name: differences(judge, outcome, reference) for name, outcome in outcomes.items()},
        )
    ablation.save(paths.ABLATION)
    variants = {name: headline_metrics(summary) for name, summary in ablation.variants.items()}
    write_json(paths.ABLATION_METRICS, {"format": FORMAT, "synthetic": dataset.synthetic, "ablations": variants})
    if variants:
        show(evaluation.variants | ablation.variants, dataset)
