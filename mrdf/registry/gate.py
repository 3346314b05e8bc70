"""Whether a challenger may replace a champion, from both models' answers on the same cases."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from mrdf.config.params import GateParams
from mrdf.core.files import Record
from mrdf.evaluation.comparison import Difference
from mrdf.evaluation.intervals import interval, resampled
from mrdf.evaluation.metrics import Scored, class_metrics, number, weighted_metrics

RESAMPLES = 1000


@dataclass
class Answers:
    """One model's, case by case."""

    classes: list[str]
    scored: Scored
    rouge: np.ndarray
    """NaN where the case has no reference report."""
    seconds: np.ndarray
    writes_reports: bool

    def on(self, cases: np.ndarray, classes: list[str]) -> "Answers":
        own, columns = self.scored[cases], [self.classes.index(name) for name in classes]
        scored = Scored(
            own.truth[:, columns], own.predicted[:, columns], own.probabilities[:, columns], own.multi_label
        )
        return Answers(classes, scored, self.rouge[cases], self.seconds[cases], self.writes_reports)


class Duel(BaseModel):
    against: str
    cases: int = 0
    patients: int = 0
    figures: dict[str, Difference] = {}
    refusals: list[str] = []
    unchecked: list[str] = []


class Verdict(Record):
    version: str
    metric: str
    duels: list[Duel]

    @property
    def passed(self) -> bool:
        return not any(duel.refusals for duel in self.duels)

    def lines(self) -> list[str]:
        lines = []
        for duel in self.duels:
            where = f"on {duel.cases} hold-out cases of {duel.patients} patients"
            lines.append(f"Against version {duel.against}, {where}:" if duel.against else "With no champion yet:")
            lines += [f"  {name}: {_shown(figure)}" for name, figure in duel.figures.items() if name == self.metric]
            lines += [f"  Refused: {reason}" for reason in duel.refusals]
            lines += [f"  Not checked: {what}" for what in duel.unchecked]
        return lines


def _shown(figure: Difference) -> str:
    low, high = (np.nan if bound is None else bound for bound in figure.interval)
    return f"{figure.value:+.3f} (95% interval {low:+.3f} to {high:+.3f})"


def contest(against: Callable[[str, bool], Duel], champion: str, earlier: list[str], metric: str) -> list[Duel]:
    """The challenger's duel with the champion, with guards; and if it wins, with the best earlier champion."""
    duels = [against(champion, True)]
    if not duels[0].refusals:
        # Steps that each lose a little would otherwise add up.
        comparable = [own for own in (against(number, False) for number in earlier) if metric in own.figures]
        duels += sorted(comparable, key=lambda own: own.figures[metric].value)[:1]
    return duels


def duel(new: Answers, old: Answers, against: str, patients: np.ndarray, params: GateParams, guards: bool) -> Duel:
    """`guards` adds the checks of each class's recall, the reports and the latency."""
    result = Duel(against=against)
    if lost := [name for name in old.classes if name not in new.classes]:
        result.refusals.append(f"it has lost the classes {', '.join(lost)}")
    if new.scored.multi_label != old.scored.multi_label:
        result.refusals.append("one model is single-label and the other multi-label")
    if guards and old.writes_reports and not new.writes_reports:
        result.refusals.append("it no longer drafts reports")
    if result.refusals:
        return result
    result.unchecked += [f"the added class {name}" for name in new.classes if name not in old.classes]
    cases = np.flatnonzero(old.scored.truth.any(1) | old.scored.multi_label)
    new, old, patients = new.on(cases, old.classes), old.on(cases, old.classes), patients[cases]
    result.cases, result.patients = len(cases), len(set(patients))
    if result.patients < params.min_patients:
        result.refusals.append(
            f"too little evidence: gate.min_patients is {params.min_patients}. Add data, or raise split.holdout"
        )
        return result

    def measure(weights: np.ndarray) -> dict[str, np.ndarray]:
        return _differences(new, old, weights, params.metric, guards)

    drawn = resampled(measure, patients.tolist(), RESAMPLES)
    for name, value in measure(np.ones((1, len(cases)))).items():
        if (figure := number(value[0])) is not None:
            result.figures[name] = Difference(value=figure, interval=interval(drawn[name]))
    main = result.figures.get(params.metric)
    if main is None or main.interval[0] is None:
        result.refusals.append(f"{params.metric} is undefined on these cases")
    elif main.value < 0:
        result.refusals.append(f"its {params.metric} is lower")
    elif main.interval[0] < -params.margin:
        result.refusals.append(f"its {params.metric} may be lower by more than gate.margin, {params.margin}")
    if guards:
        _apply_guards(result, old, params)
    return result


def _differences(new: Answers, old: Answers, weights: np.ndarray, metric: str, guards: bool) -> dict[str, np.ndarray]:
    found = {metric: weighted_metrics(new.scored, weights)[metric] - weighted_metrics(old.scored, weights)[metric]}
    if guards:
        recall = class_metrics(new.scored, weights)["recall"] - class_metrics(old.scored, weights)["recall"]
        found |= {f"recall of {name}": recall[:, k] for k, name in enumerate(old.classes)}
        found["speed"] = 1 - (weights @ new.seconds) / (weights @ old.seconds)
        with np.errstate(invalid="ignore"):
            found["ROUGE-L"] = weights @ np.nan_to_num(new.rouge - old.rouge) / (weights @ np.isfinite(old.rouge))
    return found


def _apply_guards(result: Duel, old: Answers, params: GateParams) -> None:
    counts = old.scored.truth.sum(0)
    limits = {f"recall of {name}": (params.recall_drop, counts[k]) for k, name in enumerate(old.classes)}
    limits["speed"] = (params.latency_ratio - 1, result.cases)
    if old.writes_reports:
        limits["ROUGE-L"] = (params.report_drop, np.isfinite(old.rouge).sum())
    for name, (drop, cases) in limits.items():
        if cases < params.min_cases:
            result.unchecked.append(f"{name}, with {cases} cases")
        elif (result.figures[name].interval[1] or 0) < -drop:
            figure = result.figures[name]
            slower = f"it takes {1 - figure.value:.1f} times as long"
            result.refusals.append(slower if name == "speed" else f"{name} falls: {_shown(figure)}")
