"""What the checks found, and how it reads in a terminal."""

from collections import defaultdict
from dataclasses import dataclass
from typing import get_args

from mrdf.config.params import OnProblem
from mrdf.core.files import Record

SHOWN_PER_KIND = 10
NO_PATIENT_COLUMN = (
    "There is no patient column, so leakage between a patient's eyes or visits cannot be ruled out, "
    "and the figures may be too good."
)
OUTCOMES = {
    "stop": "Error",
    "keep": "Warning",
    "skip_case": "Case left out",
    "skip_image": "Image left out",
    "hold_back": "Held back",
}


@dataclass
class Problem:
    kind: str
    sheet: str
    row: int
    column: str
    message: str
    mend: str
    action: str

    @property
    def place(self) -> str:
        """A folder per class has no rows: there, `sheet` is the image."""
        return f"{self.sheet}, row {self.row}, column {self.column}" if self.row else self.sheet

    @property
    def outcome(self) -> str:
        return OUTCOMES[self.action]

    @property
    def way_on(self) -> str:
        if self.action != "stop" or self.kind not in OnProblem.model_fields:
            return ""
        others = " or ".join(get_args(OnProblem.model_fields[self.kind].annotation)[1:])
        return (
            f"To go on as it is, set data.on_problem.{self.kind} to {others} "
            f"(`mrdf init ... --set data.on_problem.{self.kind}=skip_case`)."
        )


class Summary(Record):
    """The data in aggregate: nothing here describes a single case."""

    synthetic: bool
    task: str
    cases: int
    patients: int
    images: int
    reports: int
    views: dict[str, int]
    label_counts: dict[str, int]
    has_patient_column: bool
    skipped_cases: int
    held_back_cases: int
    problem_counts: dict[str, int]

    def lines(self) -> list[str]:
        lines = [
            f"{'Synthetic phantom: ' if self.synthetic else ''}{self.cases:,} cases, {self.patients:,} patients, "
            f"{self.images:,} images, {self.reports:,} reports; {self.task}",
            "Views: " + ", ".join(f"{name} {count}" for name, count in self.views.items()),
            "Classes: " + ", ".join(f"{name} {count:,}" for name, count in self.label_counts.items()),
        ]
        if self.skipped_cases:
            lines.append(f"{self.skipped_cases:,} cases were left out, as data.on_problem asks.")
        if self.held_back_cases:
            lines.append(f"{self.held_back_cases:,} cases are not ready and were held back. See results/checks.html.")
        return lines if self.has_patient_column else [*lines, NO_PATIENT_COLUMN]


def by_mend(problems: list[Problem]) -> list[list[Problem]]:
    """Problems of one kind together, errors last, where a terminal shows them."""
    groups = defaultdict(list)
    for problem in sorted(problems, key=lambda p: (p.action == "stop", p.kind, p.sheet, p.row)):
        groups[problem.kind, problem.mend, problem.action].append(problem)
    return list(groups.values())


def problem_lines(problems: list[Problem]) -> list[str]:
    lines = []
    for group in by_mend(problems):
        lines += [f"{problem.outcome}: {problem.place}: {problem.message}" for problem in group[:SHOWN_PER_KIND]]
        if len(group) > SHOWN_PER_KIND:
            lines.append(f"  ...and {len(group) - SHOWN_PER_KIND:,} more like these.")
        lines += [f"  {advice}" for advice in (group[0].mend, group[0].way_on) if advice]
    return lines
