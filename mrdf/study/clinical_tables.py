"""The tables that a doctor reads: each class, screening, calibration and subgroups."""

from collections.abc import Mapping, Sequence

from mrdf.data.schema import Target
from mrdf.evaluation.draft_metrics import DRAFT_FAULTS
from mrdf.evaluation.scoring import Estimates, Scores, TargetScores
from mrdf.study.tables import TITLES, Table, with_interval

DIAGNOSTIC = ("recall", "specificity", "ppv", "npv")
OVERALL = ("accuracy", "f1", "auroc", "average_precision", "kappa", "calibration_error")
DRAFT_MEANINGS = {
    "clinical_f1": "F1 of the labels that are read back from the draft's text alone",
    **{name: f"The share of {description}" for name, description in DRAFT_FAULTS.items()},
    "bleu_4": "How much of the doctor's wording it repeats, from 0 to 1",
    "cider": "The same, with more weight on rare phrases, from 0 to 10",
}
CLASS_TITLES = TITLES | {"recall": "Sensitivity (%)"}


def class_table(scores: TargetScores, metrics: Sequence[str] = (*DIAGNOSTIC, "f1", "auroc")) -> Table:
    rows = [_class_row(scores, name, metrics) for name in scores.classes]
    return Table(["Class", "Cases", *(CLASS_TITLES[metric] for metric in metrics)], rows)


def calibration_table(scores: TargetScores) -> Table:
    metrics = ("prevalence", "expected", "calibration_slope")
    table = class_table(scores, metrics)
    table.rows += class_table(scores.referral, metrics).rows if scores.referral else []
    return table


def group_class_table(column: str, groups: dict[str, Scores], target: Target) -> Table:
    """A class's groups stand together, to be compared."""
    scored = {group: scores.targets[target.name] for group, scores in groups.items()}
    referrals = {group: scores.referral for group, scores in scored.items() if scores.referral}
    rows = []
    for by_group in (referrals, scored):
        for name in dict.fromkeys(name for scores in by_group.values() for name in scores.classes):
            for group, scores in by_group.items():
                if scores.cases:
                    rows.append([name, group, *_class_row(scores, name, (*DIAGNOSTIC, "auroc"))[1:]])
    return Table(["Class", column, "Cases", *(CLASS_TITLES[metric] for metric in (*DIAGNOSTIC, "auroc"))], rows)


def overall_table(title: str, by_row: dict[str, Scores], target: Target) -> Table:
    rows = [
        [name, f"{scores.cases}", *(with_interval(m, scores.metrics.get(m), scores.intervals.get(m)) for m in OVERALL)]
        for name, row in by_row.items()
        if (scores := row.targets.get(target.name))
    ]
    return Table([title, "Cases", *(TITLES[metric] for metric in OVERALL)], rows)


def metric_table(columns: Mapping[str, Estimates]) -> Table:
    rows = [
        [TITLES[name], *(with_interval(name, c.metrics.get(name), c.intervals.get(name)) for c in columns.values())]
        for name in dict.fromkeys(name for column in columns.values() for name in column.metrics)
    ]
    return Table(["Figure", *columns], rows)


def draft_table(reports: Estimates) -> Table:
    rows = [
        [TITLES[name], with_interval(name, reports.metrics[name], reports.intervals.get(name)), meaning]
        for name, meaning in DRAFT_MEANINGS.items()
        if name in reports.metrics
    ]
    return Table(["Figure", "Drafts", "What it measures"], rows)


def confusion_table(target: Target, scores: TargetScores) -> Table:
    header = ["Class", "Found", "Missed", "False alarm", "Rightly absent"]
    rows = [[name, *map(str, row)] for name, row in zip(target.classes, scores.confusion, strict=True)]
    return Table(header if target.multi_label else ["Label \\ answer", *target.classes], rows)


def _class_row(scores: TargetScores, name: str, metrics: Sequence[str]) -> list[str]:
    figures, intervals = scores.classes[name], scores.class_intervals.get(name, {})
    cells = (with_interval(metric, figures.get(metric), intervals.get(metric)) for metric in metrics)
    return [name, f"{figures['cases']:.0f}", *cells]
