"""An external validation: the study's page for another site's cases, and whether what was fitted held there."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mrdf.core.files import FORMAT
from mrdf.data.schema import Target
from mrdf.evaluation.intervals import Interval
from mrdf.evaluation.scoring import REFERABLE, Estimates, Scores, TargetScores
from mrdf.study.assessment import INTERVALS, Assessment, Chapter, kappa_note
from mrdf.study.clinical_tables import metric_table
from mrdf.study.tables import Section, format_metric
from mrdf.study.wording import MIN_CASES, diseases, listed, percent, percent_between, spoken

# A calibration slope is off only outside the first range, and is known to hold only if its interval is in the second.
GOOD_SLOPES, LIKELY_SLOPES = (0.8, 1.25), (0.5, 2)
# By this much a mean probability may miss the interval of its class's share, since every class is tested.
LEVEL_MARGIN = 0.02
# A sensitivity is known to hold only if its interval reaches no further than this below the target.
SENSITIVITY_MARGIN = 0.1
REFIT = (
    "To refit the calibration and the operating point for this site, run the same command with --refit. "
    "Half of the patients are then used for that, and the other half for the score."
)

Verdict = tuple[bool | None, str]
"""Whether something held, None if that cannot be told; and the same in words."""


@dataclass
class Validation(Assessment):
    title = "MRDF external validation"
    where = "of this sheet"

    seen_in_training: int | None
    """None if it is not known whom the model was trained on."""
    sensitivity: float | None
    """What its referral threshold was fitted to reach."""
    at_home: Scores | None
    before_refit: Scores | None
    """The version that it was refitted from, on the same cases."""
    notes: list[str]
    warnings: list[str]

    def verdicts(self) -> dict[str, Verdict]:
        target, scores = self.predictions.schema.diagnosis, self.scores.diagnosis
        home = self.at_home.targets.get(target.name) if self.at_home else None
        if scores.referral and self.sensitivity:
            operating_point = threshold_held(scores.referral, self.sensitivity, home.referral if home else None)
        else:
            operating_point = decisions_held(target, scores, home)
        return {"calibration": calibration_held(target, scores), "operating_point": operating_point}

    def opening(self) -> Iterator[str]:
        yield from super().opening()
        yield from (sentence for _, sentence in self.verdicts().values())
        if self.before_refit:
            before, target = self.before_refit.diagnosis, self.predictions.schema.diagnosis
            yield _before_refit(before)
            if self.verdicts()["calibration"][0] is False and calibration_held(target, before)[0] is not False:
                yield "The calibration was better before the refit. Keep the earlier model, or refit on more cases."
        elif any(held is False for held, _ in self.verdicts().values()):
            yield REFIT

    def alerts(self) -> Iterator[str]:
        yield from self.warnings
        yield from super().alerts()

    def data_notes(self) -> list[str]:
        return self.notes

    def technical_chapters(self) -> list[Chapter]:
        columns = {"This sheet": self.scores, "Before the refit": self.before_refit, "At home": self.at_home}
        scored = {title: scores for title, scores in columns.items() if scores}
        note = f"{INTERVALS} At home is the figure that the bundle carries, of the place that it was fitted for."
        sections = []
        for number, target in enumerate(self.predictions.schema.targets, start=1):
            by_title = {
                title: each.targets[target.name] for title, each in scored.items() if target.name in each.targets
            }
            name = "overall" if number == 1 else f"target_{number}"
            sections.append(Section(name, target.name, metric_table(by_title), f"{note} {kappa_note(target)}"))
        if self.scores.reports.metrics:
            sections.append(Section("reports", "Drafts", metric_table({t: s.reports for t, s in scored.items()})))
        return [Chapter("All figures", sections)]

    def metrics(self) -> dict[str, Any]:
        """For metrics.json."""
        return {
            "format": FORMAT,
            "model": self.model,
            "cases": self.scores.cases,
            "patients": len({case.patient for case in self.cases}),
            "seen_in_training": self.seen_in_training,
            **{f"{name}_held": held for name, (held, _) in self.verdicts().items()},
            **_as_json(self.scores),
            "by": {
                column: {name: {"cases": scores.cases, **_as_json(scores)} for name, scores in groups.items()}
                for column, groups in self.groups.items()
            },
        }


def calibration_held(target: Target, scores: TargetScores) -> Verdict:
    slope, (low, high) = scores.metrics["calibration_slope"], scores.intervals["calibration_slope"]
    is_known, faults = slope is not None and low is not None and high is not None, []
    figure, least, most = (format_metric("calibration_slope", value) for value in (slope, low, high))
    shown = f"calibration slope {figure}" + f", likely between {least} and {most}" * is_known
    if slope is not None and _excludes((low, high), 1) and not GOOD_SLOPES[0] <= slope <= GOOD_SLOPES[1]:
        faults.append(f"it is too {'sure of itself' if slope < 1 else 'hesitant'} ({shown})")
    levels = [(spoken(target, name), scores.classes[name], scores.class_intervals[name]) for name in scores.classes]
    levels.sort(key=lambda level: -abs((level[1]["expected"] or 0) - (level[1]["prevalence"] or 0)))
    if referral := scores.referral:
        levels.insert(0, ("referable disease", referral.classes[REFERABLE], referral.class_intervals[REFERABLE]))
    faults += [
        f"it expects {name} in {percent(figures['expected'])} of these cases, "
        f"and {percent(figures['prevalence'])} have it"
        for name, figures, bounds in levels
        if _excludes(bounds["prevalence"], figures["expected"] or 0, LEVEL_MARGIN)
    ][:1]
    if faults:
        return (
            False,
            f"The calibration did not hold, so do not take its probabilities at their word: {'; '.join(faults)}.",
        )
    if is_known and LIKELY_SLOPES[0] <= (low or 0) and (high or 0) <= LIKELY_SLOPES[1]:
        return True, f"The calibration held: its probabilities mean about what they say ({shown})."
    return None, f"Whether the calibration held cannot be told from these cases ({shown})."


def threshold_held(referral: TargetScores, wanted: float, home: TargetScores | None) -> Verdict:
    figures, bounds = referral.classes[REFERABLE], referral.class_intervals[REFERABLE]
    if (reached := figures["recall"]) is None:
        return None, "Whether the operating point held cannot be told, since no case here needs a referral."
    result = f"it was set for a sensitivity of {percent(wanted)}, and has {percent_between(reached, bounds['recall'])}"
    if reached < wanted:
        doubt = "" if _excludes(bounds["recall"], wanted) else " With so few cases, the shortfall may be chance."
        return False, f"The operating point did not hold: {result}.{doubt}"
    if home and _fell(referral, home, REFERABLE, "specificity"):
        before, now = (percent(each.classes[REFERABLE]["specificity"]) for each in (home, referral))
        return False, f"The operating point did not hold: {result}, but its specificity fell from {before} to {now}."
    if (bounds["recall"][0] or 0) < wanted - SENSITIVITY_MARGIN:
        return None, f"Too few cases need a referral to tell whether the operating point held: {result}."
    return True, f"The operating point held: {result}."


def decisions_held(target: Target, scores: TargetScores, home: TargetScores | None) -> Verdict:
    """Without a referral threshold, the operating point is each class's sensitivity and specificity."""
    if not home or not home.class_intervals:
        return None, "Whether the operating point held cannot be told: this bundle has no figures to compare with."
    falls = [
        f"{title} for {spoken(target, name)} from {percent(home.classes[name][metric])} to "
        f"{percent(scores.classes[name][metric])}"
        for name in diseases(target)
        for metric, title in (("recall", "sensitivity"), ("specificity", "specificity"))
        if _fell(scores, home, name, metric)
    ]
    if falls:
        return False, f"The operating point did not hold. These fell: {listed(falls)}."
    if all((scores.classes[name]["cases"] or 0) < 2 * MIN_CASES for name in diseases(target)):
        return None, "Whether the operating point held cannot be told from so few cases."
    return True, "The operating point held: no sensitivity or specificity is clearly lower than where it was fitted."


def _excludes(bounds: Interval, value: float, margin: float = 0) -> bool:
    low, high = bounds
    return low is not None and high is not None and not low - margin <= value <= high + margin


def _fell(here: TargetScores, home: TargetScores, name: str, metric: str) -> bool:
    """By Newcombe's interval for the difference of two proportions, from their own."""
    now, before = here.classes[name][metric], home.classes[name][metric]
    high, low = here.class_intervals[name][metric][1], home.class_intervals[name][metric][0]
    if now is None or before is None or high is None or low is None:
        return False
    return before - now > max(0.05, ((high - now) ** 2 + (before - low) ** 2) ** 0.5)


def _before_refit(scores: TargetScores) -> str:
    metrics = scores.metrics
    figures = f"was right in {percent(metrics['accuracy'])}"
    if scores.referral:
        sensitivity, specificity = (percent(metrics[f"refer_{name}"]) for name in ("sensitivity", "specificity"))
        figures = f"had a sensitivity of {sensitivity} and a specificity of {specificity}, and {figures}"
    return f"These figures are of the model as refitted for this site. Before, on the same cases, it {figures}."


def _as_json(scores: Scores) -> dict[str, Any]:
    def estimates(figures: Estimates) -> dict[str, dict[str, float | None]]:
        return {
            name: dict(zip(("value", "low", "high"), (value, *figures.intervals.get(name, (None, None))), strict=True))
            for name, value in figures.metrics.items()
        }

    targets = {name: estimates(target) for name, target in scores.targets.items()}
    return {"targets": targets} | ({"reports": estimates(scores.reports)} if scores.reports.metrics else {})
