"""The results in a doctor's words."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mrdf.data.schema import Target
from mrdf.data.screening import healthy_class
from mrdf.evaluation.draft_metrics import DRAFT_FAULTS
from mrdf.evaluation.intervals import Difference, Interval
from mrdf.evaluation.scoring import REFERABLE, Estimates, TargetScores
from mrdf.study.tables import TITLES, format_metric, with_interval

# Fewer cases of a class say nothing about it.
MIN_CASES = 5
MAX_FAULT_RATE = 0.01
MEANINGS = {
    "accuracy": "the share of right answers",
    "f1": "macro F1, a score that counts every class alike, however rare",
    "auroc": "AUROC, which says how well it ranks the cases: 0.5 is chance and 1 is perfect",
    "kappa": "kappa, the agreement with the labels: 0 is chance and 1 is perfect",
}


@dataclass
class Baseline:
    description: str
    value: float
    lead: Difference | None
    """Its figure less the model's."""


def diseases(target: Target) -> list[str]:
    return [name for name in target.classes if name != healthy_class(target)] or target.classes


def spoken(target: Target, *names: str) -> str:
    """Classes as a sentence names them: "drusen and glaucoma", or "grades 2 and 3"."""
    noun = ("grade", "grades") if target.kind == "graded" else ("class", "classes")
    return f"{noun[len(names) > 1]} {listed(names)}" if all(map(str.isdigit, names)) else listed(names)


def listed(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def percent(share: float | None) -> str:
    """Never rounded to none or to all."""
    if share is None:
        return "unknown"
    if 0 < (margin := min(share, 1 - share)) < 0.001:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.1%}" if 0 < margin < 0.01 else f"{share:.0%}"


def percent_between(share: float | None, bounds: Interval) -> str:
    return f"{percent(share)} (likely between {percent(bounds[0])} and {percent(bounds[1])})"


def how_often_right(target: Target, scores: TargetScores, where: str) -> str:
    share = percent_between(scores.metrics["accuracy"], scores.intervals["accuracy"])
    sentence = f"On {scores.cases:,} cases {where}, the model was right in {share}"
    counts = np.array(scores.confusion)
    if target.multi_label:
        return f"{sentence}, where right means that it named every finding and no other."
    if target.kind == "graded" and len(counts) > 2:
        return f"{sentence}, and within one grade in {percent(np.triu(np.tril(counts, 1), -1).sum() / scores.cases)}."
    return f"{sentence}."


def screening(target: Target, referral: TargetScores) -> str:
    found, missed, alarms, cleared = referral.confusion[0]
    figures, bounds = referral.classes[REFERABLE], referral.class_intervals[REFERABLE]
    sensitivity, specificity = (
        f", or {percent_between(figures[name], bounds[name])}" * (figures[name] is not None)
        for name in ("recall", "specificity")
    )
    return (
        f"As a screening test for {spoken(target, *target.referable)}, it referred {found:,} "
        f"of the {found + missed:,} cases that needed it{sensitivity}. It cleared {cleared:,} of the "
        f"{alarms + cleared:,} that did not{specificity}."
    )


def against_baselines(metric: str, scores: TargetScores, baselines: list[Baseline]) -> Iterator[str]:
    if not baselines or (achieved := scores.metrics.get(metric)) is None:
        return
    best = max(baselines, key=lambda baseline: baseline.value)
    if best.lead and best.lead.significant:
        verdict = "It clearly beats" if best.lead.value < 0 else "It is clearly worse than"
    else:
        verdict = "It is not clearly better than"
    own, other = (percent(v) if "%" in TITLES[metric] else format_metric(metric, v) for v in (achieved, best.value))
    rival = f"the strongest of {len(baselines)} simple alternatives, " * (len(baselines) > 1) + best.description
    yield f"{verdict} {rival}: {own} against {other}. That is {MEANINGS[metric]}."


def most_missed(target: Target, scores: TargetScores) -> Iterator[str]:
    cases = {name: int(count) for name in diseases(target) if (count := scores.classes[name]["cases"])}
    recalls = {name: scores.classes[name]["recall"] or 0 for name in cases}
    if not (missed := [name for name in cases if recalls[name] < 1]):
        yield from ["It missed no case of any disease."] * bool(cases)
        return
    name = min(missed, key=lambda name: (cases[name] < MIN_CASES, recalls[name], -cases[name]))
    found, row = round(recalls[name] * cases[name]), target.classes.index(name)
    sentence = f"What it misses most is {spoken(target, name)}: it found {found:,} of {cases[name]:,} such cases"
    taken_for = np.where(np.arange(len(scores.confusion[row])) == row, 0, scores.confusion[row])
    if not target.multi_label and taken_for.any():
        sentence += f", and took {taken_for.max():,} for {spoken(target, target.classes[taken_for.argmax()])}"
    yield f"{sentence}."


def at_chance(target: Target, scores: TargetScores) -> Iterator[str]:
    counts = {name: figures["cases"] or 0 for name, figures in scores.classes.items()}
    judged = [name for name, count in counts.items() if count >= MIN_CASES and count < scores.cases]
    if chance := [name for name in judged if (scores.class_intervals[name]["auroc"][0] or 0) <= 0.5]:
        yield f"It cannot be shown to recognise {spoken(target, *chance)} better than chance: do not rely on it there."
    elif judged:
        yield f"It does better than chance on every class{' with enough cases' * (len(judged) < len(counts))}."
    if rare := [name for name, count in counts.items() if count < MIN_CASES]:
        yield f"There are too few cases of {spoken(target, *rare)} to judge by."


def review_flag(scores: TargetScores) -> Iterator[str]:
    if (caught := scores.metrics.get("errors_flagged")) is not None:
        flagged = percent(scores.metrics["flagged"])
        yield f"It flags {flagged} of the cases for a doctor's review. Those hold {percent(caught)} of its errors."
    if refused := ungradable_cases(scores):
        yield (
            f"It would give no diagnosis for {refused:,} of the cases, whose images it could not grade. The figures "
            f"count the answers that it withheld; on the other cases it was right in "
            f"{percent(scores.metrics['accuracy_if_graded'])}."
        )


def ungradable_cases(scores: TargetScores) -> int:
    return scores.cases - round((scores.metrics.get("gradable") or 0) * scores.cases)


def draft_faults(reports: Estimates) -> Iterator[str]:
    for name, description in DRAFT_FAULTS.items():
        if (rate := reports.metrics.get(name) or 0) > MAX_FAULT_RATE:
            yield f"{percent(rate)} of the cases got {description}."


def slope_sentence(scores: TargetScores) -> str:
    slope = with_interval(
        "calibration_slope", scores.metrics["calibration_slope"], scores.intervals["calibration_slope"]
    )
    return (
        f"Over all classes the calibration slope is {slope}. At 1 it is ideal; under 1 the model is too sure of "
        "itself, and over 1 too hesitant. The share of cases and the mean probability should agree."
    )
