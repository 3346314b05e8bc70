"""Whether a challenger may replace a champion, from both models' predictions for the same cases."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from mrdf.config.operation_params import GateParams
from mrdf.core.files import Record
from mrdf.data.case import Case
from mrdf.data.names import class_key
from mrdf.data.predictions import Predictions
from mrdf.data.schema import Schema
from mrdf.evaluation.intervals import Difference, bootstrap
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.scoring import Scores, score

RESAMPLES = 1000


class Comparison(BaseModel):
    """The challenger beside one other version."""

    against: str = ""
    cases: int = 0
    patients: int = 0
    figures: dict[str, Difference] = {}
    refusals: list[str] = []
    deferrals: list[str] = []
    """Reasons to refuse that may not hold another day: the machine's load, or the size of the hold-out."""
    unchecked: list[str] = []

    @property
    def passed(self) -> bool:
        return not (self.refusals or self.deferrals)


class Verdict(Record):
    format: int = 2
    version: str
    metric: str
    comparisons: list[Comparison]

    @property
    def passed(self) -> bool:
        return all(comparison.passed for comparison in self.comparisons)

    @property
    def outcome(self) -> str:
        """A flow judges a deferred version again."""
        refused = any(comparison.refusals for comparison in self.comparisons)
        return "passed" if self.passed else "refused" if refused else "deferred"

    def lines(self) -> list[str]:
        lines = []
        for result in self.comparisons:
            where = f"on {result.cases} hold-out cases of {result.patients} patients"
            lines.append(f"Against version {result.against}, {where}:" if result.against else "With no champion yet:")
            lines += [f"  {name}: {_format(figure)}" for name, figure in result.figures.items() if name == self.metric]
            lines += [f"  Refused: {reason}" for reason in (*result.refusals, *result.deferrals)]
            lines += [f"  Not checked: {what}" for what in result.unchecked]
        return lines


def compare_with_champions(
    compare_to: Callable[[str, bool], Comparison], champion: str, earlier: list[str], metric: str
) -> list[Comparison]:
    """With the champion, under guards; and if that passes, with the best earlier champion."""
    results = [compare_to(champion, True)]
    if results[0].passed:
        # Steps that each lose a little would otherwise add up.
        comparable = [
            result for result in (compare_to(number, False) for number in earlier) if metric in result.figures
        ]
        results += sorted(comparable, key=lambda result: result.figures[metric].value)[:1]
    return results


def compare(
    new: Predictions, old: Predictions, cases: Sequence[Case], params: GateParams, slowdown: np.ndarray | None
) -> Comparison:
    """`cases` are those predicted. `slowdown`, each one's time under `new` over that under `old`, adds the guards."""
    result, guards = Comparison(), slowdown is not None
    columns = _matching_columns(new.schema, old.schema, result)
    if guards and old.schema.reports and not new.schema.reports:
        result.refusals.append("it no longer drafts reports")
    if result.refusals:
        return result
    new = replace(
        new, schema=old.schema, probabilities=new.probabilities[:, columns], decisions=new.decisions[:, columns]
    )
    judged = [case for case, known in zip(cases, old.schema.diagnosis.truth(cases)[1], strict=True) if known]
    result.cases, result.patients = len(judged), len({case.patient for case in judged})
    if result.patients < params.min_patients:
        result.deferrals.append(
            f"too little evidence: gate.min_patients is {params.min_patients}. Add data, or raise split.holdout"
        )
        return result
    reports = ReportScorer(meteor=False) if guards else None
    new_scores, old_scores = (score(predictions, cases, RESAMPLES, reports) for predictions in (new, old))
    main = new_scores.diagnosis.differences(old_scores.diagnosis).get(params.metric)
    result.figures |= {params.metric: main} if main else {}
    if main is None or main.interval[0] is None:
        result.deferrals.append(f"{params.metric} is undefined on these cases")
    elif main.value < 0:
        result.refusals.append(f"its {params.metric} is lower")
    elif main.interval[0] < -params.margin:
        result.refusals.append(f"its {params.metric} may be lower by more than gate.margin, {params.margin}")
    if slowdown is not None:
        _guard_quality(result, new_scores, old_scores, sum(bool(case.report) for case in cases), params)
        _guard_speed(result, slowdown, cases, params)
    return result


def _matching_columns(new: Schema, old: Schema, result: Comparison) -> list[int]:
    """Where `new` has each of `old`'s classes. What was lost or added goes into `result`."""

    def classes(schema: Schema) -> dict[tuple[str, str], str]:
        return {
            (target.name, class_key(name)): schema.class_name(target, name)
            for target in schema.targets
            for name in target.classes
        }

    new_classes, old_classes = classes(new), classes(old)
    if lost := [name for key, name in old_classes.items() if key not in new_classes]:
        result.refusals.append(f"it has lost the classes {', '.join(lost)}")
    if new.diagnosis.multi_label != old.diagnosis.multi_label:
        result.refusals.append("one model is single-label and the other multi-label")
    result.unchecked += [f"the added class {name}" for key, name in new_classes.items() if key not in old_classes]
    return [list(new_classes).index(key) for key in old_classes if key in new_classes]


def _guard_quality(result: Comparison, new: Scores, old: Scores, reports: int, params: GateParams) -> None:
    """A guard refuses only if its whole interval is past its limit."""
    guards: dict[str, tuple[Difference | None, float, float]] = {}
    for target, scores in old.targets.items():
        gaps, prefix = new.targets[target].differences(scores), "" if scores is old.diagnosis else f"{target}: "
        if prefix:
            guards[prefix + params.metric] = gaps.get(params.metric), params.margin, scores.cases
        for name, figures in scores.classes.items():
            guards[f"{prefix}recall of {name}"] = (
                gaps.get(f"recall of {name}"),
                params.recall_drop,
                figures["cases"] or 0,
            )
    if old.reports.metrics:
        guards["ROUGE-L"] = new.reports.differences(old.reports).get("rouge_l"), params.report_drop, reports
    for name, (gap, limit, cases) in guards.items():
        if gap is None or cases < params.min_cases:
            result.unchecked.append(f"{name}, with {cases:.0f} cases")
            continue
        result.figures[name] = gap
        if (gap.interval[1] or 0) < -limit:
            result.refusals.append(f"{name} falls: {_format(gap)}")


def _guard_speed(result: Comparison, slowdown: np.ndarray, cases: Sequence[Case], params: GateParams) -> None:
    # A geometric mean, since a stall of the machine multiplies one case's time.
    draws = bootstrap(
        lambda weights: {"": np.exp(weights @ np.log(slowdown) / weights.sum(1))},
        [case.patient for case in cases],
        RESAMPLES,
    )
    figure = result.figures["slowdown"] = Difference.of(draws[""])
    if (figure.interval[0] or 0) > params.latency_ratio:
        result.deferrals.append(f"it takes {figure.value:.1f} times as long")


def _format(figure: Difference) -> str:
    low, high = (np.nan if bound is None else bound for bound in figure.interval)
    return f"{figure.value:+.3f} (95% interval {low:+.3f} to {high:+.3f})"
