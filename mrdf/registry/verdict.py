"""What the gate found, as it is recorded on a version and shown."""

import numpy as np
from pydantic import BaseModel

from mrdf.core.files import Record
from mrdf.evaluation.intervals import Difference


class Comparison(BaseModel):
    """The challenger beside one other version."""

    against: str = ""
    cases: int = 0
    patients: int = 0
    metric: str = ""
    figures: dict[str, Difference] = {}
    support: float | None = None
    """The share of resamples in which the challenger is better, by the metric, AUROC and log loss together."""
    notes: list[str] = []
    refusals: list[str] = []
    deferrals: list[str] = []
    """Reasons to refuse that may not hold another day: the machine's load, or too little evidence."""
    unchecked: list[str] = []

    @property
    def passed(self) -> bool:
        return not (self.refusals or self.deferrals)

    @property
    def main(self) -> Difference | None:
        return self.figures.get(self.metric)

    def lines(self) -> list[str]:
        where = f"on {self.cases} hold-out cases of {self.patients} patients"
        lines = [f"{self.metric}: {describe(self.main)}"] if self.main else []
        if self.support is not None:
            lines.append(f"With AUROC and log loss, it is the better in {self.support:.0%} of resamples.")
        lines += [*self.notes, *(f"Refused: {reason}" for reason in (*self.refusals, *self.deferrals))]
        lines += [f"Not checked: {what}" for what in self.unchecked]
        heading = f"Against version {self.against}, {where}:" if self.against else "With no champion yet:"
        return [heading, *(f"  {line}" for line in lines)]


class Verdict(Record):
    format: int = 2
    version: str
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
        return [line for comparison in self.comparisons for line in comparison.lines()]


def describe(figure: Difference) -> str:
    low, high = (np.nan if bound is None else bound for bound in figure.interval)
    return f"{figure.value:+.3f} (95% interval {low:+.3f} to {high:+.3f})"
