"""What the study says: its warnings, its headline and its tables. All of it is in aggregate."""

from collections.abc import Iterator
from dataclasses import dataclass

from mrdf.data.checks.findings import NO_PATIENT_COLUMN, Summary
from mrdf.data.schema import Schema, Target
from mrdf.data.text.segment import TOKENIZER
from mrdf.evaluation.scoring import Curve, Scores, TargetScores
from mrdf.evaluation.summary import PROBE, SHORTCUT, Ablation, Baselines, Evaluation, VariantSummary
from mrdf.evaluation.table_plan import Plan
from mrdf.study.tables import REPORTS, TITLES, Table, format_metric, paper_tables, with_interval

COMPARED = ("accuracy", "f1", "auroc")
BY_PATIENT = "In brackets, 95% intervals by bootstrap over patients."
POOLED = ("accuracy", "f1", "auroc", "average_precision", "kappa", "calibration_error")
PER_CLASS = ("recall", "specificity", "precision", "f1", "auroc", "average_precision")


@dataclass
class Section:
    name: str
    """Of its CSV and LaTeX files."""
    title: str
    table: Table
    note: str


@dataclass
class Study:
    data: Summary
    schema: Schema
    sides: dict[str, int]
    evaluation: Evaluation
    ablation: Ablation
    baselines: Baselines
    holdout: Scores | None
    groups: dict[str, dict[str, Scores]]

    @property
    def best(self) -> VariantSummary:
        return self.evaluation.variants[self.evaluation.best]

    @property
    def multi_label(self) -> bool:
        return self.schema.diagnosis.multi_label

    def headline(self) -> str:
        pooled = self.best.pooled.diagnosis
        f1, auroc = (with_interval(name, pooled.metrics[name], pooled.intervals[name]) for name in ("f1", "auroc"))
        flagged, caught = (format_metric(name, pooled.metrics[name] or 0) for name in ("flagged", "errors_flagged"))
        return (
            f"On {pooled.cases:,} cases of patients that it had not seen, {self.evaluation.best} reached a macro F1 "
            f"of {f1} percent and a macro AUROC of {auroc}. Always giving the most common answer has a macro F1 of "
            f"{format_metric('f1', self.evaluation.trivial['f1'])} percent. Low confidence flags {flagged} percent "
            f"of the cases, which hold {caught} percent of its errors."
        )

    def alerts(self) -> Iterator[str]:
        metric, achieved = self.evaluation.metric, self.best.pooled.metrics
        if not self.evaluation.beats_trivial:
            yield "The model did not clearly beat guessing."
        if (gap := self.baselines.differences.get(PROBE, {}).get(metric)) and gap.value > 0:
            yield (
                f"A linear probe of the frozen backbone beats the model in {TITLES[metric]}, by "
                f"{with_interval(metric, gap.value, gap.interval)}{'' if gap.significant else ', which may be noise'}."
            )
        for name, scores in self.baselines.reports.items():
            if ahead := [
                TITLES[each] for each in ("bleu_4", "cider") if (scores.get(each) or 0) > (achieved.get(each) or 0)
            ]:
                yield f"Copying the {name} beats the model's drafts in {' and '.join(ahead)}."
        shortcut = self.baselines.classifiers[SHORTCUT].diagnosis
        if (shortcut.intervals["auroc"][0] or 0) > 0.5:
            yield (
                f"View counts and image sizes alone predict the label "
                f"(AUROC {format_metric('auroc', shortcut.metrics['auroc'])}). "
                "Sicker eyes may get more pictures or another camera, and the model may be using that."
            )
        if NO_PATIENT_COLUMN in self.data.lines():
            yield NO_PATIENT_COLUMN

    def sections(self) -> list[Section]:
        variants = self.evaluation.variants | self.ablation.variants
        tabled = {name for plan in self.ablation.tables.values() for name in (*plan.recipes, *plan.same_as)}
        paper = paper_tables({name: variants[name] for name in variants if name not in tabled}, self.multi_label)
        pooled = {name: summary.pooled for name, summary in variants.items()} | self.baselines.classifiers
        if self.holdout:
            pooled["the bundle, on the hold-out"] = self.holdout
        sections = [
            Section("classification", "Diagnosis", paper["classification"], self._diagnosis_note()),
            Section(
                "pooled",
                "All folds pooled, beside the baselines",
                _intervals("Model", pooled, self.schema.diagnosis),
                _intervals_note(self.schema.diagnosis),
            ),
            Section(
                "differences",
                f"Differences from {self.evaluation.best}",
                self._differences(),
                f"Paired, on the same cases. {BY_PATIENT} An interval that spans 0 may be noise. "
                "It does not cover the luck of a training seed.",
            ),
            Section(
                "classes",
                "Each class",
                _classes(self.best.pooled.diagnosis),
                f"For {self.evaluation.best}, all folds pooled.",
            ),
        ]
        for number, target in enumerate(self.schema.targets[1:], start=2):
            table, classes = _intervals("Model", pooled, target), _classes(self.best.pooled.targets[target.name])
            sections.append(
                Section(f"target_{number}", f"{target.name}, all folds pooled", table, _intervals_note(target))
            )
            sections.append(Section(f"target_{number}_classes", f"Each class of {target.name}", classes, ""))
        if "reports" in paper:
            note = (
                f"Mean ± standard deviation over folds. References are scored whole. Tokenizer: {TOKENIZER}. "
                "METEOR needs Java. Distinct is the share of drafts that differ from one another."
            )
            sections.append(Section("reports", "Report drafts", paper["reports"], note))
            scores = {self.evaluation.best: self.best.pooled.metrics} | self.baselines.reports
            rows = [
                [name, *(format_metric(metric, row.get(metric)) for metric in REPORTS)] for name, row in scores.items()
            ]
            table = Table(["Method", *(TITLES[metric] for metric in REPORTS)], rows)
            sections.append(Section("report_baselines", "Drafts beside copying", table, "All folds pooled."))
        for name, plan in self.ablation.tables.items():
            sections += self._table_sections(name, plan, variants)
        if origins := [[name, summary.origin] for name, summary in variants.items() if summary.origin]:
            note = "All share MRDF's folds, loop and metrics. None sees the reference report when it is scored."
            sections.append(Section("methods", "The other methods", Table(["Method", "Origin"], origins), note))
        for number, (column, figures) in enumerate(self.groups.items(), start=1):
            note = f"{BY_PATIENT} Macro averages cover the classes that a group has."
            sections.append(
                Section(f"group_{number}", f"By {column}", _intervals(column, figures, self.schema.diagnosis), note)
            )
        return sections

    def _table_sections(self, name: str, plan: Plan, variants: dict[str, VariantSummary]) -> Iterator[Section]:
        best = self.evaluation.best
        tables = paper_tables({row: variants[row] for row in (*plan.rows, best)}, self.multi_label)
        diagnosis = tables["classification"]
        diagnosis.header.append(f"Pooled F1 less {best}'s")
        for row in diagnosis.rows:
            gap = self.ablation.differences.get(row[0], {}).get("f1")
            row.append(with_interval("f1", gap.value, gap.interval) if gap else "")
        note = "Mean ± standard deviation over folds. A paired difference whose interval spans 0 may be noise."
        yield Section(name, plan.title, diagnosis, " ".join([note, *plan.notes]))
        if "reports" in tables:
            yield Section(f"{name}_reports", f"{plan.title}, drafts", tables["reports"], "")

    def training_curves(self) -> dict[str, tuple[dict[str, Curve], int, float]]:
        charts = {}
        titles = {
            "train_loss": "Training loss",
            "validation_loss": "Validation loss",
            "validation_f1": "Validation F1",
        }
        for field, title in titles.items():
            curves: dict[str, Curve] = {
                f"fold {fold}": [(epoch.epoch, getattr(epoch, field) or 0.0) for epoch in history]
                for fold, history in enumerate(self.best.histories)
            }
            top = max(value for curve in curves.values() for _, value in curve)
            epochs = -(-self.best.recipe.train.epochs // 4) * 4
            charts[title] = (curves, epochs, 1.0 if field == "validation_f1" else top or 1.0)
        return charts

    def _diagnosis_note(self) -> str:
        note = "Mean ± standard deviation over folds. F1, P and R are averaged over classes. "
        if self.multi_label:
            note += "ACC needs every label of a case right. MF1 is the harmonic mean of MP and MR, as in the paper. "
        note += f"Time is the classifier's over one fold's cases, from decoded images, on {self.best.device}."
        for fold, names in self.best.absent_classes.items():
            note += f" Fold {fold} has no case of {', '.join(names)}, which its averages leave out."
        return note

    def _differences(self) -> Table:
        rows = [
            [
                name,
                *(with_interval(m, gaps[m].value, gaps[m].interval) if m in gaps else "" for m in COMPARED),
            ]
            for name, gaps in (self.ablation.differences | self.baselines.differences).items()
        ]
        return Table(["Model", *(TITLES[metric] for metric in COMPARED)], rows)


def _classes(scores: TargetScores) -> Table:
    rows = [
        [name, f"{figures['cases']:.0f}", *(format_metric(metric, figures[metric]) for metric in PER_CLASS)]
        for name, figures in scores.classes.items()
    ]
    return Table(["Class", "Cases", "Sensitivity (%)", *(TITLES[metric] for metric in PER_CLASS[1:])], rows)


def _intervals_note(target: Target) -> str:
    return BY_PATIENT + {"graded": " Kappa is quadratic.", "single-label": " Kappa is unweighted."}.get(target.kind, "")


def _intervals(title: str, by_row: dict[str, Scores], target: Target) -> Table:
    metrics = [metric for metric in POOLED if metric != "kappa" or not target.multi_label]
    rows = [
        [
            name,
            str(scores.cases),
            *(with_interval(metric, scores.metrics.get(metric), scores.intervals.get(metric)) for metric in metrics),
        ]
        for name, scores in ((name, row.targets[target.name]) for name, row in by_row.items())
    ]
    return Table([title, "Cases", *(TITLES[metric] for metric in metrics)], rows)
