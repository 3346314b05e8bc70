"""The study's figures, each with the points that it was drawn from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mrdf.data.predictions import Predictions
from mrdf.evaluation.curves import calibration_curve, coverage_curve, decision_curve, roc_curve
from mrdf.evaluation.metrics import Outcomes
from mrdf.evaluation.run_record import Epoch
from mrdf.evaluation.scoring import TargetScores
from mrdf.study.clinical_tables import confusion_table
from mrdf.study.plots import GREY, Plot, line_style, square_axes, style, wrapped
from mrdf.study.tables import with_interval

REFERENCE: dict[str, Any] = {"color": GREY, "linestyle": ":", "linewidth": 1}
DOT: dict[str, Any] = {"color": "#000000", "linestyle": "", "marker": "o", "markersize": 4}
UNIT = (-0.01, 1.01)
LONG_NAME = 16


def _rows(points: np.ndarray, *names: Any) -> list[list[Any]]:
    return [[*names, *point] for point in points.round(5).tolist()]


def _present(outcomes: Outcomes) -> list[tuple[int, str]]:
    """The classes that some cases have, and some lack."""
    return [(k, name) for k, name in enumerate(outcomes.target.classes) if np.ptp(1 * outcomes.truth[:, k])]


@style()
def roc(prefix: str, outcomes: Outcomes, scores: TargetScores) -> Plot:
    classes, legend, points = _present(outcomes), [], []
    for k, name in classes:
        area = with_interval("auroc", scores.classes[name]["auroc"], scores.class_intervals[name]["auroc"])
        legend.append((f"{name}: AUROC {area}", line_style(k)))
    figure, axes = square_axes("1 − specificity", "Sensitivity", [*legend, ("the answers as given", DOT)])
    axes.plot([0, 1], [0, 1], **REFERENCE)
    for k, name in classes:
        truth, called = outcomes.truth[:, k], outcomes.predicted[:, k]
        axes.plot(*(curve := roc_curve(truth, outcomes.probabilities[:, k])).T, **line_style(k))
        axes.plot(called[~truth].mean(), called[truth].mean(), **DOT | {"color": line_style(k)["color"]}, clip_on=False)
        points += _rows(curve, name)
    axes.set(xlim=UNIT, ylim=UNIT)
    note = "The nearer a curve comes to the top left, the better. The diagonal is chance."
    return Plot(f"{prefix}roc", "ROC curve", note, figure, ["class", "false_positive_rate", "sensitivity"], points)


@style()
def calibration(prefix: str, outcomes: Outcomes) -> Plot:
    points, line = calibration_curve(outcomes), line_style(0)
    line.update(marker="o", markersize=3)
    x_title = "Probability given" if outcomes.target.multi_label else "Probability given to the answer"
    legend = [("the model, with 95% intervals", line), ("perfect calibration", REFERENCE)]
    figure, axes = square_axes(x_title, "Share that was true", legend)
    given, true, low, high, _ = points.T
    axes.plot([0, 1], [0, 1], **REFERENCE)
    axes.vlines(given, low, high, line["color"], alpha=0.35)
    axes.plot(given, true, **line)
    axes.set(xlim=UNIT, ylim=UNIT)
    note = "On the diagonal, a probability means what it says. Below it, the probabilities are too high."
    header = ["probability", "share_true", "low", "high", "answers"]
    return Plot(f"{prefix}calibration", "Calibration", note, figure, header, _rows(points))


@style()
def decision(prefix: str, outcomes: Outcomes, diseases: Sequence[str]) -> Plot:
    classes, points = [(k, name) for k, name in _present(outcomes) if name in diseases], []
    legend = [*((name, line_style(k)) for k, name in classes), ("acting on every case", REFERENCE)]
    figure, axes = square_axes("Risk at which one would act", "Net benefit", legend)
    axes.axhline(0, color=GREY, linewidth=1)
    for k, name in classes:
        curve = decision_curve(outcomes.truth[:, k], outcomes.probabilities[:, k])
        axes.plot(curve[:, 0], curve[:, 1], **line_style(k))
        axes.plot(curve[:, 0], curve[:, 2], **REFERENCE | {"color": line_style(k)["color"]})
        points += _rows(curve, name)
    top = max((outcomes.truth[:, k].mean() for k, _ in classes), default=1)
    axes.set(xlim=(0, 1), ylim=(-0.15 * top, 1.05 * top))
    note = "The model helps where its line is above both its dotted line, acting on every case, and 0, acting on none."
    header = ["class", "threshold", "net_benefit", "net_benefit_of_acting_on_all"]
    return Plot(f"{prefix}decision_curve", "Decision curve", note, figure, header, points)


@style()
def coverage(wrong: np.ndarray, predictions: Predictions) -> Plot:
    flagged, risk = predictions.needs_review, predictions.risk
    # A case that is flagged for its images is reviewed whatever its risk.
    doubt = risk + flagged * (np.ptp(risk) + 1)
    legend = [("the most doubted cases are reviewed", line_style(0)), ("random cases are reviewed", REFERENCE)]
    figure, axes = square_axes(
        "Share of cases not reviewed", "Share of those that is wrong", [*legend, ("the flag", DOT)]
    )
    points = coverage_curve(wrong, doubt)
    # Over the first few cases the share jumps about.
    axes.plot(*points[points[:, 0] >= 0.05].T, **line_style(0))
    axes.axhline(wrong.mean(), **REFERENCE)
    if not flagged.all():
        axes.plot(1 - flagged.mean(), wrong[~flagged].mean(), **DOT, clip_on=False)
    axes.set(xlim=UNIT, ylim=(0, min(1.01, max(0.05, 1.5 * wrong.mean()))))
    note = "How often the answers that nobody reviews are wrong. The further below the dotted line, the better."
    return Plot("coverage", "Error against coverage", note, figure, ["coverage", "error_rate"], _rows(points))


@style()
def confusion(prefix: str, outcomes: Outcomes, scores: TargetScores) -> Plot:
    """For a paper. The page has it as a table."""
    table, counts = confusion_table(outcomes.target, scores), np.array(scores.confusion)
    columns, rows = table.header[1:], outcomes.target.classes
    if not outcomes.target.multi_label and max(map(len, rows)) > LONG_NAME:
        columns = [str(number) for number in range(1, len(rows) + 1)]
        rows = [f"{name} ({number})" for number, name in zip(columns, rows, strict=True)]
    rows = [wrapped(name, 32) for name in rows]
    # In GB 18030, a Chinese character takes two bytes, as it takes two places.
    left, below = (0.5 + 0.065 * min(32, max(len(n.encode("gb18030")) for n in names)) for names in (rows, columns))
    figure = Figure((left + max(2.2, 0.45 * len(columns)), below + max(2.2, 0.45 * len(rows))), layout="constrained")
    axes, shares = figure.add_subplot(), counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.pcolormesh(
        np.arange(len(columns) + 1) - 0.5, np.arange(len(rows) + 1) - 0.5, shares, cmap="Blues", vmin=0, vmax=1
    )
    for (row, column), count in np.ndenumerate(counts):
        axes.text(column, row, f"{count:,}", ha="center", va="center", color="w" if shares[row, column] > 0.55 else "k")
    slant: Any = {"rotation": 55, "ha": "right", "rotation_mode": "anchor"} if max(map(len, columns)) > 5 else {}
    axes.set_xticks(range(len(columns)), columns, **slant)
    axes.set_yticks(range(len(rows)), rows)
    axes.invert_yaxis()
    if not outcomes.target.multi_label:
        axes.set(xlabel="The model's answer", ylabel="The label")
    points = [[name, *row] for name, row in zip(outcomes.target.classes, scores.confusion, strict=True)]
    return Plot(f"{prefix}confusion", "Confusion", "", figure, table.header, points, on_page=False)


@style()
def training(field: str, title: str, histories: Sequence[Sequence[Epoch]]) -> Plot:
    figure, axes = square_axes("Epoch", title, [(f"fold {fold}", line_style(fold)) for fold in range(len(histories))])
    points = []
    for fold, history in enumerate(histories):
        curve = np.array([(epoch.epoch, getattr(epoch, field)) for epoch in history], float).reshape(-1, 2)
        axes.plot(*curve.T, **line_style(fold))
        points += _rows(curve, fold)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return Plot(field, title, "", figure, ["fold", "epoch", field], points)
