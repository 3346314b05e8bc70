"""The monitor's figures for each week, as tables and as plots."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from mrdf.data.review import Review, now
from mrdf.evaluation.intervals import proportion
from mrdf.study.plots import Plot, line_style, style, wrapped
from mrdf.study.served_changes import History, Served, grouped, monday, patient_numbers
from mrdf.study.tables import Table

# A figure and its 95% interval, if there were cases to take it from.
Estimate = tuple[float, float, float] | None


@dataclass
class Weekly:
    title: str
    note: str
    weeks: list[date]
    counted: str
    counts: list[int]
    figures: dict[str, list[Estimate]]
    unit: str = "%"

    def table(self) -> Table:
        """The latest week first."""

        def cell(estimate: Estimate) -> str:
            return "{:.1f} ({:.1f} to {:.1f})".format(*estimate) if estimate else ""

        header = ["Week of", self.counted, *(f"{name} ({self.unit})" for name in self.figures)]
        columns = zip(self.weeks, self.counts, *self.figures.values(), strict=True)
        rows = [[str(week), f"{count:,}", *map(cell, estimates)] for week, count, *estimates in columns]
        return Table(header, rows[::-1])

    @style()
    def plot(self) -> Plot:
        figure, weeks = Figure((6.5, 3), layout="constrained"), np.array(self.weeks, "datetime64[D]")
        above, below = figure.subplots(2, sharex=True, height_ratios=(4, 1))
        lines = []
        for number, column in enumerate(self.figures.values()):
            value, low, high = np.array([each or [np.nan] * 3 for each in column]).T
            lines += above.plot(weeks, value, marker="o", markersize=2.5, **line_style(number))
            above.fill_between(weeks, low, high, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
        above.set(ylabel=self.unit, ylim=(0, None))
        above.grid(color="#e4e8ec", linewidth=0.6)
        figure.legend(lines, [wrapped(name, 22) for name in self.figures], loc="outside right upper", frameon=False)
        below.bar(weeks, self.counts, width=5, color="#aab4be")
        below.set(ylabel=self.counted, ylim=(0, max(1, *self.counts)), xlim=(weeks[0] - 7, weeks[-1] + 7))
        below.xaxis.set_major_formatter(ConciseDateFormatter(locator := AutoDateLocator(minticks=3, maxticks=9)))
        below.xaxis.set_major_locator(locator)
        return Plot("weekly", self.title, self.note, figure, [], [])


def weeks_until_now(history: History) -> list[date]:
    """The Mondays. A service that has fallen silent shows as empty weeks."""
    first, last = monday(history.served[0].answer.time.date()), max(now(), history.served[-1].answer.time).date()
    return [first + timedelta(days) for days in range(0, (last - first).days + 1, 7)]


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
    yield Weekly("Cases", note, weeks, "Cases", list(map(len, served)), shares)

    def is_diagnosed(name: str, each: Served) -> bool | None:
        has_class = name in history.models[each.answer.bundle].layout.diagnosis.classes
        return name in each.answer.diagnoses if has_class else None

    classes = dict.fromkeys(name for model in layouts for name in model.layout.diagnosis.classes)
    mix = {name: [_share(week, partial(is_diagnosed, name)) for week in graded] for name in classes}
    yield Weekly("Diagnoses", "The model's, of the gradable cases.", weeks, "Graded", list(map(len, graded)), mix)

    modalities = dict.fromkeys(name for model in layouts for name in model.training_images)
    distances = {name: [history.drift(week, name) for week in served] for name in modalities}
    drift = {name: [each and (each[0], *each[1]) for each in column] for name, column in distances.items()}
    note = (
        "How far the week's average colour, layout and texture are from those of the model's training images, in "
        "standard deviations. The same camera stays under about 1."
    )
    yield Weekly("Drift of the images from training", note, weeks, "Cases", list(map(len, served)), drift, "SD")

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
    yield Weekly("Agreement with the doctors", note, weeks, "Reviewed", list(map(len, reviews)), agreement)


def _by_week[Item: (Served, Review)](items: Sequence[Item], weeks: list[date]) -> list[list[Item]]:
    groups = grouped(items, lambda each: monday(each.answer.time.date()))
    return [groups.get(week, []) for week in weeks]


def _share[Item: (Served, Review)](items: Sequence[Item], question: Callable[[Item], bool | None]) -> Estimate:
    """In percent, among the cases for which `question` is not None."""
    answers = [question(each) for each in items]
    among = np.array([answer is not None for answer in answers], bool)
    value, (low, high) = proportion(np.array(answers, bool), among, patient_numbers(items))
    return None if value is None or low is None or high is None else (100 * value, 100 * low, 100 * high)
