"""What a page says of one set of predictions, be it from cross-validation or from another site. It names no case."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from mrdf.data.case import Case
from mrdf.data.predictions import Predictions
from mrdf.data.schema import Target
from mrdf.evaluation.metrics import Outcomes
from mrdf.evaluation.scoring import Scores, TargetScores, referral_outcomes, score, target_outcomes
from mrdf.evaluation.summary import trivial_predictions
from mrdf.study import clinical_tables, figures, wording
from mrdf.study.plots import Plot
from mrdf.study.subgroups import score_groups
from mrdf.study.tables import Section, Table

FEW_PATIENTS = 20
INTERVALS = "In brackets, 95% intervals, which allow for a patient having several cases."


class Step(NamedTuple):
    """In the flow of cases from the sheet to the score."""

    text: str
    cases: int
    leaves: bool = False


@dataclass
class Chapter:
    title: str
    sections: list[Section] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    note: str = ""


@dataclass
class Assessment:
    title: ClassVar[str]
    where: ClassVar[str]
    """Ends the phrase "On 300 cases"."""

    model: str
    synthetic: bool
    predictions: Predictions
    cases: Sequence[Case]
    """Those of `predictions`, in its order."""
    scores: Scores
    group_columns: Sequence[str]
    resamples: int
    metric: str
    baselines: list[wording.Baseline]
    arrivals: list[Step]
    """The flow as far as the model."""

    def opening(self) -> Iterator[str]:
        target, scores = self.predictions.schema.diagnosis, self.scores.diagnosis
        if scores.cases:
            yield wording.how_often_right(target, scores, self.where)
        if scores.referral:
            yield wording.screening(target, scores.referral)
        if scores.cases:
            yield from wording.against_baselines(self.metric, scores, self.baselines)
            yield from wording.most_missed(target, scores)
            yield from filter(None, [" ".join(wording.at_chance(target, scores))])
        yield from wording.review_flag(scores)

    def alerts(self) -> Iterator[str]:
        if (patients := len({case.patient for case in self.cases})) < FEW_PATIENTS:
            yield f"Only {patients} patients were scored. Even the intervals are rough with so few."
        yield from wording.draft_faults(self.scores.reports)

    def data_notes(self) -> list[str]:
        raise NotImplementedError

    def technical_chapters(self) -> list[Chapter]:
        raise NotImplementedError

    def flow(self) -> list[Step]:
        scores, patients = self.scores.diagnosis, len({case.patient for case in self.cases})
        name, refused = self.predictions.schema.diagnosis.name, wording.ungradable_cases(scores)
        steps = [
            *self.arrivals,
            Step(f"given to the model, of {patients:,} patients", len(self.cases)),
            Step(f"have no label for {name}", len(self.cases) - scores.cases, leaves=True),
            Step(
                f"scored, of which {refused:,} ungradable and {scores.cases - refused:,} given a diagnosis",
                scores.cases,
            ),
        ]
        return [step for step in steps if step.cases or not step.leaves]

    @cached_property
    def chapters(self) -> list[Chapter]:
        chapters, predictions = [], self.predictions
        for number, (outcomes, known) in enumerate(target_outcomes(predictions, self.cases), start=1):
            scores = self.scores.targets[outcomes.target.name]
            if scores.referral and (referral := referral_outcomes(predictions, outcomes)):
                chapters.append(_screening_chapter(referral[known], scores.referral))
            if scores.cases:
                chapters.append(_target_chapter(number, outcomes[known], scores))
            if scores.cases and number == 1:
                chapters[-1].plots.append(figures.coverage(~outcomes.right[known], predictions[known]))
        if self.scores.reports.metrics:
            table = clinical_tables.draft_table(self.scores.reports)
            chapters.append(Chapter("The report drafts", [Section("drafts", "", table, INTERVALS)]))
        return chapters + [self._group_chapter(*pair) for pair in enumerate(self.group_columns, start=1)]

    @cached_property
    def appendix(self) -> list[Chapter]:
        return self.technical_chapters()

    @cached_property
    def groups(self) -> dict[str, dict[str, Scores]]:
        return {name: score_groups(self.predictions, self.cases, name, self.resamples) for name in self.group_columns}

    def sections(self) -> list[Section]:
        rows = [[step.text, "yes" * step.leaves, str(step.cases)] for step in self.flow()]
        flow = Section("flow", "", Table(["Step", "Leave here", "Cases"], rows), "")
        return [flow, *(section for chapter in self.chapters + self.appendix for section in chapter.sections)]

    def _group_chapter(self, number: int, column: str) -> Chapter:
        chapter, groups = Chapter(f"By {column}", note=INTERVALS), self.groups[column]
        for position, target in enumerate(self.predictions.schema.targets, start=1):
            name, of = (f"group_{number}", "") if position == 1 else (f"group_{number}_{position}", f", {target.name}")
            overall = clinical_tables.overall_table(column, groups, target)
            chapter.sections += [
                Section(
                    f"{name}_classes", f"Each class{of}", clinical_tables.group_class_table(column, groups, target)
                ),
                Section(name, f"All classes{of}", overall, "Averages cover the classes that a group has."),
            ]
        return chapter


def guessing(predictions: Predictions, cases: Sequence[Case], metric: str, resamples: int) -> list[wording.Baseline]:
    """The baselines that look at nothing. In multi-label F1, naming every finding beats the most common answer."""
    guesses = {"always giving the most common answer": (commonest := trivial_predictions(predictions, cases))}
    if predictions.schema.diagnosis.multi_label:
        guesses["always naming every finding"] = replace(commonest, decisions=np.ones_like(commonest.decisions))
    model, baselines = score(predictions.with_drafts(None), cases, resamples).diagnosis, []
    for description, guess in guesses.items():
        scores = score(guess, cases, resamples).diagnosis
        baselines.append(
            wording.Baseline(description, scores.metrics[metric] or 0, scores.differences(model).get(metric))
        )
    return baselines


def kappa_note(target: Target) -> str:
    return {"graded": "Kappa is quadratic.", "single-label": "Kappa is unweighted."}.get(
        target.kind, "Kappa is over every label of every case."
    )


def _screening_chapter(outcomes: Outcomes, scores: TargetScores) -> Chapter:
    note = "An ungradable case counts as referred. PPV and NPV hold only where the disease is as common as here."
    sections = [Section("screening", "", clinical_tables.class_table(scores), f"{INTERVALS} {note}")]
    plots = [
        figures.roc("screening_", outcomes, scores),
        figures.calibration("screening_", outcomes),
        figures.decision("screening_", outcomes, outcomes.target.classes),
    ]
    return Chapter("Screening", sections, plots)


def _target_chapter(number: int, outcomes: Outcomes, scores: TargetScores) -> Chapter:
    target, prefix = outcomes.target, "" if number == 1 else f"target_{number}_"
    slope = wording.slope_sentence(scores)
    sections = [
        Section(f"{prefix}classes", "Each class", clinical_tables.class_table(scores), INTERVALS),
        Section(f"{prefix}confusion", "Where it is right and wrong", clinical_tables.confusion_table(target, scores)),
        Section(f"{prefix}calibration", "Do its probabilities hold?", clinical_tables.calibration_table(scores), slope),
    ]
    plots = [figures.roc(prefix, outcomes, scores), figures.calibration(prefix, outcomes)]
    plots += [figures.confusion(prefix, outcomes, scores)]
    if not scores.referral:
        plots.append(figures.decision(prefix, outcomes, wording.diseases(target)))
    if number == 1:
        return Chapter("The diagnosis", sections, plots)
    right = wording.how_often_right(target, scores, f"with a label for {target.name}")
    summary = " ".join([right, *wording.most_missed(target, scores), *wording.at_chance(target, scores)])
    return Chapter(target.name, sections, plots, summary)
