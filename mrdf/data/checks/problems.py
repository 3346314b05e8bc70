"""Counting broken rules, and leaving out only what data.on_problem asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args

from mrdf.config.data_params import OnProblem
from mrdf.data.case import Case, View
from mrdf.data.checks.rules import BLANK_CASE_ID, Rule

SHOWN_IN_TERMINAL, SHOWN_ON_PAGE = 10, 200
# What a sheet shows while it is still being filled in, or its images copied.
NOT_READY = {
    *("no_label", "no_image", "missing_image", "unreadable_image"),
    *("unknown_class", "lone_class", "oversized_report"),
}
OUTCOMES = {
    "stop": "Error",
    "keep": "Warning",
    "skip_case": "Case left out",
    "skip_image": "Image left out",
    "hold_back": "Held back",
}


class Problem(NamedTuple):
    sheet: str
    row: int
    column: str
    message: str

    @property
    def place(self) -> str:
        """A folder per class has no rows: there, `sheet` is the image."""
        return f"{self.sheet}, row {self.row}, column {self.column}" if self.row else self.sheet


@dataclass
class Finding:
    """How often one rule is broken, with the first examples."""

    rule: Rule
    action: str
    count: int = 0
    examples: list[Problem] = field(default_factory=list)

    @property
    def outcome(self) -> str:
        return OUTCOMES[self.action]

    @property
    def advice(self) -> list[str]:
        kind = self.rule.kind
        if self.action != "stop" or kind not in OnProblem.model_fields:
            return [self.rule.remedy]
        actions = " or ".join(get_args(OnProblem.model_fields[kind].annotation)[1:])
        return [
            self.rule.remedy,
            f"To go on as it is, set data.on_problem.{kind} to {actions} (`mrdf init ... --skip {kind}`).",
        ]

    def lines(self) -> list[str]:
        lines = [f"{self.outcome}: {problem.place}: {problem.message}" for problem in self.examples[:SHOWN_IN_TERMINAL]]
        if self.count > len(lines):
            lines.append(f"  ...and {self.count - len(lines):,} more like these.")
        return [*lines, *(f"  {advice}" for advice in self.advice)]


class ProblemLog:
    def __init__(self, on_problem: OnProblem, unattended: bool) -> None:
        self.on_problem, self.unattended = on_problem, unattended
        self.findings: dict[tuple[Rule, str], Finding] = {}
        self.left_out: list[tuple[str, Finding, Problem]] = []
        """Each case or image that is left out: the case's id, and the first reason."""
        self.dropped_cases: dict[str, str] = {}
        """The action, by case id."""
        self.dropped_views: dict[str, dict[int, Any]] = {}
        """Each view by its `id`, by case id."""

    def add(self, rule: Rule, case: Case, column: str | None, *details: object) -> None:
        self.add_at(rule, [case], case, column, *details)

    def add_at(self, rule: Rule, cases: Sequence[Case], at: Case | View, column: str | None, *details: object) -> None:
        """Count one problem of all `cases`. Its message is made only if it will be shown."""
        action = getattr(self.on_problem, rule.kind, rule.action)
        # Nobody can edit a review, so a fault in one must not stop every later run.
        if action == "stop" and all(case.from_review for case in cases):
            action = "skip_case"
        elif action == "stop" and self.unattended and rule.kind in NOT_READY:
            action = "hold_back"
        if not (finding := self.findings.get((rule, action))):
            finding = self.findings[rule, action] = Finding(rule, action)
        finding.count += 1
        leaves_out = finding.action not in ("stop", "keep")
        if finding.count > SHOWN_ON_PAGE and not leaves_out:
            return
        problem = Problem(at.sheet, at.row, column or "", rule.message.format(at, *details))
        if finding.count <= SHOWN_ON_PAGE:
            finding.examples.append(problem)
        for case in cases if leaves_out else ():
            if case.id not in self.dropped_cases or rule is BLANK_CASE_ID:
                self.left_out.append((case.id, finding, problem))
            if finding.action == "skip_image":
                self.dropped_views.setdefault(case.id, {})[id(at)] = at
            else:
                self.dropped_cases.setdefault(case.id, finding.action)
