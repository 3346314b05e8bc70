"""The cross-validation study: its warnings, and the paper's tables. All of it is in aggregate."""

from collections.abc import Iterator
from dataclasses import dataclass

from mrdf.data.checks.findings import NO_PATIENT_COLUMN, Summary
from mrdf.data.text.segment import TOKENIZER
from mrdf.evaluation.scoring import Scores
from mrdf.evaluation.summary import PROBE, SHORTCUT, Ablation, Baselines, Evaluation, VariantSummary
from mrdf.evaluation.table_plan import Plan
from mrdf.study import figures
from mrdf.study.assessment import INTERVALS, Assessment, Chapter, Step, kappa_note
from mrdf.study.clinical_tables import class_table, overall_table
from mrdf.study.tables import REPORTS, TITLES, Section, Table, format_metric, paper_tables, with_interval
from mrdf.study.wording import Baseline, listed, percent_between

COMPARED = ("accuracy", "f1", "auroc", "kappa")
DESCRIPTIONS = {
    PROBE: "a linear probe, which is the plainest classifier on the same pretrained network",
    SHORTCUT: "a rule that sees only how many images there are and their sizes",
}
CURVES = {"train_loss": "Training loss", "validation_loss": "Validation loss", "validation_f1": "Validation F1"}


def baselines_of(baselines: Baselines, metric: str) -> list[Baseline]:
    return [
        Baseline(DESCRIPTIONS.get(name, name), scores.metrics[metric] or 0, baselines.differences[name].get(metric))
        for name, scores in baselines.classifiers.items()
    ]


def arrivals_of(data: Summary, sides: dict[str, int]) -> list[Step]:
    return [
        Step("cases in the sheet", data.cases + data.skipped_cases + data.held_back_cases),
        Step("left out by the checks (see left_out.csv)", data.skipped_cases, leaves=True),
        Step("not ready, and held back", data.held_back_cases, leaves=True),
        Step(f"passed the checks, of {data.patients:,} patients", data.cases),
        Step("share a patient or an image with another side", sides.get("excluded", 0), leaves=True),
        Step("kept back as the hold-out, which is scored apart", sides.get("holdout", 0), leaves=True),
        Step("used only for training or validation", sides.get("train", 0) + sides.get("val", 0), leaves=True),
    ]


@dataclass
class Study(Assessment):
    title = "MRDF study"
    where = "from patients that it was not trained on"

    data: Summary
    sides: dict[str, int]
    evaluation: Evaluation
    ablation: Ablation
    cheap: Baselines
    holdout: Scores | None

    @property
    def best(self) -> VariantSummary:
        return self.evaluation.variants[self.evaluation.best]

    @property
    def multi_label(self) -> bool:
        return self.predictions.schema.diagnosis.multi_label

    def opening(self) -> Iterator[str]:
        yield from super().opening()
        # With the sheet's own split, the hold-out is what was scored above.
        if self.holdout and self.holdout.diagnosis.cases and "holdout" in self.sides:
            held = self.holdout.diagnosis
            yield (
                f"The version for use was then trained on all those cases. On {held.cases:,} others that were kept "
                f"back, it was right in {percent_between(held.metrics['accuracy'], held.intervals['accuracy'])}."
            )

    def alerts(self) -> Iterator[str]:
        metric, achieved = self.metric, self.scores.metrics
        if not self.evaluation.beats_trivial:
            yield "The model did not clearly beat guessing."
        if (gap := self.cheap.differences.get(PROBE, {}).get(metric)) and gap.value > 0:
            yield (
                f"A linear probe of the frozen backbone beats the model in {TITLES[metric]}, by "
                f"{with_interval(metric, gap.value, gap.interval)}{'' if gap.significant else ', which may be noise'}."
            )
        for name, scores in self.cheap.reports.items():
            if ahead := [
                TITLES[each] for each in ("bleu_4", "cider") if (scores.get(each) or 0) > (achieved.get(each) or 0)
            ]:
                yield f"Copying the {name} matches the doctors' wording better than the drafts do ({', '.join(ahead)})."
        yield from super().alerts()
        if self.data.reports and not self.predictions.schema.reports:
            yield (
                f"The sheet has {self.data.reports:,} reports, but the model writes no drafts, so none are scored. "
                "Too few patients' reports share their wording (reports.min_patients)."
            )
        shortcut = self.cheap.classifiers[SHORTCUT].diagnosis
        if (shortcut.intervals["auroc"][0] or 0) > 0.5:
            yield (
                f"View counts and image sizes alone predict the label "
                f"(AUROC {format_metric('auroc', shortcut.metrics['auroc'])}). "
                "Sicker eyes may get more pictures or another camera, and the model may be using that."
            )
        if NO_PATIENT_COLUMN in self.data.lines():
            yield NO_PATIENT_COLUMN

    def data_notes(self) -> list[str]:
        problems = ", ".join(f"{kind.replace('_', ' ')} ({count})" for kind, count in self.data.problem_counts.items())
        folds = [f"{count:,}" for side, count in self.sides.items() if side.isdigit()]
        return [
            *self.data.lines(),
            f"The checks noted: {problems}. They are in checks.html." if problems else "The checks found no problem.",
            f"The cases were dealt into {len(folds)} folds, of {listed(folds)}. Each was scored by a model that was "
            "trained on the other folds."
            if folds
            else "The sheet's own test cases were scored.",
            "No patient, and no copy of an image, was both trained on and scored.",
            "All cases come from one source. Another camera or clinic needs its own test, with mrdf evaluate.",
        ]

    def technical_chapters(self) -> list[Chapter]:
        variants = self.evaluation.variants | self.ablation.variants
        tabled = {name for plan in self.ablation.tables.values() for name in (*plan.recipes, *plan.same_as)}
        untabled = {name: summary for name, summary in variants.items() if name not in tabled}
        paper = paper_tables(untabled, self.multi_label, self.metric)
        chapters = [Chapter("Models compared", self._comparisons(variants, paper["classification"]))]
        if self.holdout and (held := self.holdout.diagnosis).cases:
            table = class_table(held)
            table.rows += class_table(held.referral).rows if held.referral else []
            note = f"The bundle as it is served, on {held.cases:,} cases that nothing was fitted on. {INTERVALS}"
            chapters.append(Chapter("The hold-out", [Section("holdout", "", table, note)]))
        if "reports" in paper:
            chapters.append(Chapter("The wording of the drafts", self._report_sections(paper["reports"])))
        tables = [
            section for name, plan in self.ablation.tables.items() for section in self._table(name, plan, variants)
        ]
        if origins := [[name, summary.origin] for name, summary in variants.items() if summary.origin]:
            note = "All share MRDF's folds, loop and metrics. None sees the reference report when it is scored."
            tables.append(Section("methods", "The other methods", Table(["Method", "Origin"], origins), note))
        chapters += [Chapter("The paper's tables", tables)] * bool(tables)
        return [*chapters, self._training()] if any(self.best.histories) else chapters

    def _comparisons(self, variants: dict[str, VariantSummary], over_folds: Table) -> list[Section]:
        pooled = {name: summary.pooled for name, summary in variants.items()} | self.cheap.classifiers
        pooled |= {"the bundle, on the hold-out": self.holdout} if self.holdout else {}
        sections = [Section("classification", "Over the folds", over_folds, self._diagnosis_note())]
        for number, target in enumerate(self.predictions.schema.targets, start=1):
            name, title = ("pooled", "All") if number == 1 else (f"target_{number}", f"{target.name}, all")
            table, note = overall_table("Model", pooled, target), f"{INTERVALS} {kappa_note(target)}"
            sections.append(Section(name, f"{title} folds pooled, beside the baselines", table, note))
        rows = [
            [name, *(with_interval(m, gaps[m].value, gaps[m].interval) if m in gaps else "" for m in COMPARED)]
            for name, gaps in (self.ablation.differences | self.cheap.differences).items()
        ]
        note = (
            f"Paired, on the same cases. {INTERVALS} An interval that spans 0 may be noise. "
            "It does not cover the luck of a training seed."
        )
        table = Table(["Model", *(TITLES[metric] for metric in COMPARED)], rows)
        return [*sections, Section("differences", f"Differences from {self.evaluation.best}", table, note)]

    def _report_sections(self, over_folds: Table) -> list[Section]:
        note = (
            f"Mean ± standard deviation over folds. References are scored whole. Tokenizer: {TOKENIZER}. "
            "METEOR needs Java. Distinct is the share of drafts that differ from one another."
        )
        scores = {self.evaluation.best: self.scores.metrics} | self.cheap.reports
        rows = [[name, *(format_metric(metric, row.get(metric)) for metric in REPORTS)] for name, row in scores.items()]
        copying = Table(["Method", *(TITLES[metric] for metric in REPORTS)], rows)
        return [
            Section("reports", "Over the folds", over_folds, note),
            Section("report_baselines", "Drafts beside copying", copying, "All folds pooled."),
        ]

    def _table(self, name: str, plan: Plan, variants: dict[str, VariantSummary]) -> Iterator[Section]:
        best, metric = self.evaluation.best, self.metric
        tables = paper_tables({row: variants[row] for row in (*plan.rows, best)}, self.multi_label, metric)
        diagnosis = tables["classification"]
        diagnosis.header.append(f"Pooled {TITLES[metric].removesuffix(' (%)')} less {best}'s")
        for row in diagnosis.rows:
            gap = self.ablation.differences.get(row[0], {}).get(metric)
            row.append(with_interval(metric, gap.value, gap.interval) if gap else "")
        note = "Mean ± standard deviation over folds. A paired difference whose interval spans 0 may be noise."
        yield Section(name, plan.title, diagnosis, " ".join([note, *plan.notes]))
        if "reports" in tables:
            yield Section(f"{name}_reports", f"{plan.title}, drafts", tables["reports"])

    def _training(self) -> Chapter:
        note = (
            "Validation cases are kept back from each fold's training cases. "
            f"The epochs chosen: {', '.join(map(str, self.best.chosen_epochs))}."
            if self.best.recipe.train.needs_validation
            else "The last epoch is always kept, so these curves choose nothing. They show cases that were not "
            "trained on, and the paper's classifier without the other heads."
        )
        return Chapter(
            "Training", [], [figures.training(*curve, self.best.histories) for curve in CURVES.items()], note
        )

    def _diagnosis_note(self) -> str:
        note = "Mean ± standard deviation over folds. F1, P and R are averaged over classes. "
        if self.multi_label:
            note += "ACC needs every label of a case right. MF1 is the harmonic mean of MP and MR, as in the paper. "
        note += f"Time is the classifier's over one fold's cases, from decoded images, on {self.best.device}."
        for fold, names in self.best.absent_classes.items():
            note += f" Fold {fold} has no case of {', '.join(names)}, which its averages leave out."
        return note
