"""results/monitor.html: what was served, week by week. It names no patient, case or doctor."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial

import numpy as np

from mrdf.core import paths
from mrdf.core.files import write_text
from mrdf.core.html import render
from mrdf.data.records import Records
from mrdf.data.review import Review, ServedModel, now
from mrdf.evaluation.intervals import proportion
from mrdf.evaluation.scoring import Scores, score
from mrdf.inference.results import Prediction, TargetAnswer, tabulate
from mrdf.study.served_changes import Change, History, Item, Served, changes_in, grouped, monday, patient_numbers
from mrdf.study.tables import TITLES, Table, with_interval

RESAMPLES = 500
SCORES = ("accuracy", "f1", "kappa", "auroc", "refer_sensitivity", "refer_specificity")
SHOWN_CHANGES = 10

Estimate = tuple[float, float, float] | None
"""A figure and its 95% interval, if there were cases to take it from."""


@dataclass
class Section:
    name: str
    title: str
    table: Table
    note: str


@dataclass
class Weekly:
    """Figures of one kind, for each week."""

    name: str
    title: str
    note: str
    count_title: str
    counts: list[int]
    figures: dict[str, list[Estimate]]
    unit: str = "%"

    def section(self, weeks: list[date]) -> Section:
        def cell(estimate: Estimate) -> str:
            return "{:.1f} ({:.1f} to {:.1f})".format(*estimate) if estimate else ""

        header = ["Week of", self.count_title, *(f"{name} ({self.unit})" for name in self.figures)]
        columns = zip(weeks, self.counts, *self.figures.values(), strict=True)
        rows = [[str(week), f"{count:,}", *map(cell, estimates)] for week, count, *estimates in columns]
        return Section(self.name, self.title, Table(header, rows[::-1]), self.note)


@dataclass
class MonitorReport:
    history: History
    changes: list[Change]

    def lines(self) -> list[str]:
        served, reviews = self.history.served, self.history.reviews
        first, last = (served[index].answer.time.date() for index in (0, -1))
        agreed = f", and agreed on {np.mean([review.agrees for review in reviews]):.0%}" if reviews else ""
        earlier = len(self.changes) - SHOWN_CHANGES
        return [
            f"{len(served):,} cases were served from {first} to {last}. Doctors reviewed {len(reviews):,}{agreed}.",
            *([f"{earlier} earlier changes are on the page."] if earlier > 0 else []),
            *(map(str, self.changes[-SHOWN_CHANGES:]) if self.changes else ["No change was found."]),
            f"See {paths.MONITOR_PAGE}",
        ]


def write_monitor() -> MonitorReport | None:
    """None if the workspace's records hold no case."""
    history = History.read(Records.of_workspace())
    if not history.served:
        paths.MONITOR_PAGE.unlink(missing_ok=True)
        return None
    report = MonitorReport(history, changes_in(history))
    first, last = history.served[0].answer.time, max(now(), history.served[-1].answer.time)
    weeks = [
        monday(first.date()) + timedelta(weeks=n) for n in range((last.date() - monday(first.date())).days // 7 + 1)
    ]
    page = render(
        "monitor.html",
        report=report,
        written=now(),
        sections=[*(weekly.section(weeks) for weekly in weekly_figures(history, weeks)), *_by_model(history)],
        synthetic=any(model.synthetic for model in history.models.values()),
    )
    write_text(paths.MONITOR_PAGE, page)
    return report


def weekly_figures(history: History, weeks: list[date]) -> Iterator[Weekly]:
    served, reviews, layouts = (
        _by_week(history.served, weeks),
        _by_week(history.reviews, weeks),
        history.models.values(),
    )
    graded = [[each for each in week if each.answer.gradable] for week in served]
    shares = {
        "Ungradable": [_share(week, lambda each: not each.answer.gradable) for week in served],
        "Flagged": [_share(week, lambda each: each.answer.flagged) for week in served],
    }
    if any(model.layout.diagnosis.referable for model in layouts):
        shares["Referred"] = [_share(week, lambda each: each.answer.refer) for week in served]
    note = "A case counts once, in the week of its first answer. An ungradable case is also flagged."
    yield Weekly("volume", "Cases", note, "Cases", list(map(len, served)), shares)

    def is_diagnosed(name: str, each: Served) -> bool | None:
        has_class = name in history.models[each.answer.bundle].layout.diagnosis.classes
        return name in each.answer.diagnoses if has_class else None

    classes = dict.fromkeys(name for model in layouts for name in model.layout.diagnosis.classes)
    mix = {name: [_share(week, partial(is_diagnosed, name)) for week in graded] for name in classes}
    yield Weekly("diagnoses", "Diagnoses", "The model's, of the gradable cases.", "Graded", list(map(len, graded)), mix)

    modalities = dict.fromkeys(name for model in layouts for name in model.training_images)
    distances = {name: [history.drift(week, name) for week in served] for name in modalities}
    drift = {name: [each and (each[0], *each[1]) for each in column] for name, column in distances.items()}
    note = (
        "How far the week's average colour, layout and texture are from those of the model's training images, in "
        "standard deviations. The same camera stays under about 1."
    )
    yield Weekly("drift", "Drift of the images from training", note, "Cases", list(map(len, served)), drift, "SD")

    questions: dict[str, Callable[[Review], bool | None]] = {
        "Agreed": lambda review: review.agrees,
        "Agreed, if flagged": lambda review: review.agrees if review.answer.flagged else None,
        "Agreed, if not flagged": lambda review: None if review.answer.flagged else review.agrees,
        "Marked ungradable": lambda review: review.decision.ungradable,
    }
    if any(model.layout.reports for model in layouts):
        questions["Draft edited"] = lambda review: review.draft_edited if review.answer.report else None
    agreement = {name: [_share(week, question) for week in reviews] for name, question in questions.items()}
    note = (
        "By the week of the answer that was reviewed. The doctors saw that answer, so they agree with it more often "
        "than they would unaided."
    )
    yield Weekly("agreement", "Agreement with the doctors", note, "Reviewed", list(map(len, reviews)), agreement)


def _by_week(items: Sequence[Item], weeks: list[date]) -> list[list[Item]]:
    groups = grouped(items, lambda each: monday(each.answer.time.date()))
    return [groups.get(week, []) for week in weeks]


def _share(items: Sequence[Item], question: Callable[[Item], bool | None]) -> Estimate:
    """In percent, among the cases for which `question` is not None."""
    answers = [question(each) for each in items]
    among = np.array([answer is not None for answer in answers], bool)
    value, (low, high) = proportion(np.array(answers, bool), among, patient_numbers(items))
    return None if value is None or low is None or high is None else (100 * value, 100 * low, 100 * high)


def _by_model(history: History) -> Iterator[Section]:
    graded = [review for review in history.reviews if review.answer.gradable and not review.decision.ungradable]
    scores = {}
    for bundle, reviews in grouped(graded, lambda review: review.answer.bundle).items():
        scores[reviews[0].answer.model] = _score(history.models[bundle], reviews).diagnosis
    metrics = [name for name in SCORES if any(each.metrics.get(name) is not None for each in scores.values())]
    rows = [
        [model, f"{each.cases:,}", *(with_interval(m, each.metrics.get(m), each.intervals.get(m)) for m in metrics)]
        for model, each in scores.items()
    ]
    if rows:
        table = Table(["Model", "Reviewed", *(TITLES[name] for name in metrics)], rows[::-1])
        yield Section("models", "Each model against the doctors", table, "Of the cases that both could grade.")


def _score(model: ServedModel, reviews: list[Review]) -> Scores:
    schema, results, cases = model.layout.model_copy(update={"reports": False}), [], []
    for number, (review, patient) in enumerate(zip(reviews, patient_numbers(reviews), strict=True)):
        answer = review.answer
        targets = {name: TargetAnswer(labels, answer.probabilities[name]) for name, labels in answer.labels.items()}
        first = targets.pop(schema.diagnosis.name)
        # Two cases in the records may have one name.
        cases.append(replace(review.case, id=str(number), patient_id=str(patient)))
        results.append(Prediction(str(number), answer.model, first.diagnoses, first.probabilities, targets))
        results[-1].refer = answer.refer
    return score(tabulate(results, schema), cases, RESAMPLES)
