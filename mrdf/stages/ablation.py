"""Score the ablations, and compare each with the best candidate on the same cases."""

from mrdf import paths
from mrdf.data.dataset import Dataset
from mrdf.evaluation.comparison import Ablation, differences
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.summary import Evaluation, Judge, Outcome
from mrdf.files import FORMAT, write_json
from mrdf.params import Params
from mrdf.stages.evaluate import headline_metrics, show
from mrdf.stages.folds import load_folds


def run(params: Params) -> None:
    dataset, evaluation = Dataset.load(paths.DATASET), Evaluation.load(paths.EVALUATION)
    folds = {name: load_folds(params, name) for name in params.candidates | params.ablations}
    outcomes = {name: Outcome.of([fold.scored for fold in runs], dataset) for name, runs in folds.items()}
    reference = outcomes.pop(evaluation.best)
    with ReportScorer() as scorer:
        judge = Judge(dataset, params.evaluation, scorer)
        ablation = Ablation(
            reference=evaluation.best,
            variants={name: judge.summarise(folds[name]) for name in params.ablations},
            differences={name: differences(judge, outcome, reference) for name, outcome in outcomes.items()},
        )
    ablation.save(paths.ABLATION)
    variants = {name: headline_metrics(summary) for name, summary in ablation.variants.items()}
    write_json(paths.ABLATION_METRICS, {"format": FORMAT, "synthetic": dataset.synthetic, "ablations": variants})
    if variants:
        show(evaluation.variants | ablation.variants, dataset)
