"""Score the candidates' folds, and choose the best."""

from collections.abc import Iterable

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import FORMAT, write_csv, write_json
from mrdf.core.terminal import say
from mrdf.data.dataset import Dataset
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.summary import Evaluation, Judge, Outcome, VariantSummary
from mrdf.study.tables import paper_tables
from mrdf.workflow.stages.folds import load_folds


def run(params: Params) -> None:
    dataset = Dataset.load(paths.DATASET)
    folds = {name: load_folds(params, name) for name in params.candidates}
    with ReportScorer() as scorer:
        evaluation = Judge(dataset, params.evaluation, scorer).evaluate(folds)
    evaluation.save(paths.EVALUATION)
    write_json(paths.CHOICE, evaluation.best)
    header = {
        "format": FORMAT,
        "synthetic": dataset.synthetic,
        "task": dataset.layout.task,
        "best": evaluation.best,
    }
    variants = {name: headline_metrics(summary) for name, summary in evaluation.variants.items()}
    write_json(paths.METRICS, header | {"candidates": variants})
    _write_plots(evaluation)
    _write_predictions(Outcome.of([fold.scored for fold in folds[evaluation.best]], dataset), dataset.layout.classes)
    show(evaluation.variants, dataset)


def headline_metrics(summary: VariantSummary) -> dict[str, dict[str, float | None]]:
    pooled = summary.pooled.metrics
    return {
        name: spread.model_dump() | ({"pooled": pooled[name]} if name in pooled else {})
        for name, spread in summary.over_folds.items()
    }


def show(variants: dict[str, VariantSummary], dataset: Dataset) -> None:
    say(f"Mean ± standard deviation over folds{', on synthetic data' if dataset.synthetic else ''}:")
    for table in paper_tables(variants, dataset.layout.multi_label).values():
        say(table.text())


def _write_plots(evaluation: Evaluation) -> None:
    best = evaluation.variants[evaluation.best]
    training = []
    for epochs in zip(*best.histories, strict=True):
        figures = [(epoch.train_loss, epoch.validation_loss, epoch.validation_f1 or 0) for epoch in epochs]
        training.append([epochs[0].epoch, *(round(sum(each) / len(each), 5) for each in zip(*figures, strict=True))])
    write_csv(paths.PLOTS / "training.csv", ["epoch", "train_loss", "validation_loss", "validation_f1"], training)
    write_csv(paths.PLOTS / "reliability.csv", ["confidence", "frequency"], best.pooled.reliability)
    rows = [(name, figures["f1"]) for name, figures in best.pooled.classes.items()]
    write_csv(paths.PLOTS / "classes.csv", ["class", "f1"], rows)


def _write_predictions(outcome: Outcome, classes: list[str]) -> None:
    def named(flags: Iterable[bool]) -> str:
        return ";".join(name for name, flag in zip(classes, flags, strict=True) if flag)

    scored = outcome.scored
    rows = (
        [
            case.id,
            named(scored.truth[i]),
            named(scored.predicted[i]),
            *scored.probabilities[i],
            outcome.drafts[i],
        ]
        for i, case in enumerate(outcome.cases)
    )
    header = ["case_id", "truth", "prediction", *(f"p_{name}" for name in classes), "report"]
    write_csv(paths.CROSS_VALIDATED, header, rows)
