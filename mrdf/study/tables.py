"""Results as rows of text, in the paper's layout, for the terminal, the page, CSV and LaTeX alike."""

import re
from dataclasses import dataclass

from mrdf.evaluation.intervals import Interval
from mrdf.evaluation.summary import VariantSummary

TITLES = {
    "accuracy": "ACC (%)",
    "f1": "F1 (%)",
    "precision": "P (%)",
    "recall": "R (%)",
    "mf1": "MF1 (%)",
    "mp": "MP (%)",
    "mr": "MR (%)",
    "specificity": "Specificity (%)",
    "auroc": "AUROC",
    "average_precision": "Average precision",
    "kappa": "Kappa",
    "ppv": "PPV (%)",
    "npv": "NPV (%)",
    "prevalence": "Share of cases (%)",
    "expected": "Mean probability (%)",
    "log_loss": "Log loss",
    "calibration_error": "Calibration error",
    "calibration_slope": "Calibration slope",
    "refer_auroc": "Referral AUROC",
    "refer_sensitivity": "Referral sensitivity (%)",
    "refer_specificity": "Referral specificity (%)",
    "gradable": "Gradable (%)",
    "accuracy_if_graded": "ACC of the gradable (%)",
    "flagged": "Flagged for review (%)",
    "errors_flagged": "Errors flagged (%)",
    "params_millions": "Params (M)",
    "test_seconds": "Time (s)",
    "ms_per_case": "ms a case",
    "bleu_1": "BLEU-1",
    "bleu_2": "BLEU-2",
    "bleu_3": "BLEU-3",
    "bleu_4": "BLEU-4",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "distinct_reports": "Distinct (%)",
    "clinical_f1": "Clinical F1 (%)",
    "contradiction_rate": "Contradictory (%)",
    "absent_view_rate": "Describe an absent view (%)",
    "omitted_view_rate": "Omit a view (%)",
    "empty_rate": "Empty (%)",
}
COSTS = ("params_millions", "test_seconds", "ms_per_case")
SINGLE_LABEL = ("accuracy", "f1", "precision", "recall")
MULTI_LABEL = ("accuracy", "f1", "mf1", "mp", "mr")
REPORTS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "cider", "distinct_reports")
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$", "−": "$-$"}


def format_metric(metric: str, value: float | None) -> str:
    if value is None:
        return "unavailable"
    scale, digits = (100, 1) if "%" in TITLES[metric] else (1, 2 if metric in (*COSTS, "calibration_slope") else 3)
    # A true minus, which a spreadsheet does not take for the start of a formula.
    return f"{scale * value:z.{digits}f}".replace("-", "−")


def with_interval(metric: str, value: float | None, interval: Interval | None) -> str:
    if value is None or interval is None or None in interval:
        return format_metric(metric, value)
    return (
        f"{format_metric(metric, value)} ({format_metric(metric, interval[0])} to {format_metric(metric, interval[1])})"
    )


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]]

    def text(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        return "\n".join(
            "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in (self.header, *self.rows)
        )

    def latex(self) -> str:
        def line(row: list[str]) -> str:
            cells = (re.sub(r"[\\~^±−&%$#_{}]", lambda m: _LATEX.get(m[0], "\\" + m[0]), cell) for cell in row)
            return " & ".join(cells) + r" \\"

        opening = r"\begin{tabular}{l" + "r" * (len(self.header) - 1) + "}"
        body = [line(self.header), r"\hline", *map(line, self.rows)]
        return "\n".join([opening, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


@dataclass
class Section:
    name: str
    """Of its CSV and LaTeX files."""
    title: str
    table: Table
    note: str = ""


def over_folds(variants: dict[str, VariantSummary], metrics: tuple[str, ...]) -> Table:
    def cell(summary: VariantSummary, metric: str) -> str:
        spread = summary.over_folds[metric]
        varies = spread.std is not None and metric not in COSTS
        return format_metric(metric, spread.mean) + (f" ± {format_metric(metric, spread.std)}" if varies else "")

    rows = [
        [name, *(cell(summary, metric) for metric in metrics)]
        for name, summary in variants.items()
        if metrics[0] in summary.over_folds
    ]
    return Table(["Model", *(TITLES[metric] for metric in metrics)], rows)


def paper_tables(variants: dict[str, VariantSummary], multi_label: bool, metric: str) -> dict[str, Table]:
    """`metric` is the study's, which gets a column if the paper has none for it."""
    metrics = dict.fromkeys([*(MULTI_LABEL if multi_label else SINGLE_LABEL), metric, *COSTS])
    tables = {
        "classification": over_folds(variants, tuple(metrics)),
        "reports": over_folds(variants, REPORTS),
    }
    return {name: table for name, table in tables.items() if table.rows}
