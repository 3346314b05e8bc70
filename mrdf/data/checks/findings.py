"""What the checks found, in aggregate."""

from mrdf.core.files import Record
from mrdf.core.paths import LEFT_OUT

NO_PATIENT_COLUMN = (
    "There is no patient column, so leakage between a patient's eyes or visits cannot be ruled out, "
    "and the figures may be too good."
)


def patient_notes(has_patient_column: bool, linked_cases: int, cases: int) -> list[str]:
    linked = (
        f"{linked_cases:,} cases have names such as 10_left, and are linked to their patient by them, so that both "
        "eyes stay on one side of every split (data.columns.eye_pattern)."
    )
    return [linked] * (linked_cases > 0) + [NO_PATIENT_COLUMN] * (not has_patient_column and linked_cases < cases)


class Summary(Record):
    """Nothing here describes a single case."""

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
    other_label_counts: dict[str, dict[str, int]] = {}
    """`label_counts` of each further target."""
    linked_cases: int = 0
    reviewed_cases: int = 0
    """Those that no sheet labels."""

    def lines(self) -> list[str]:
        lines = [
            f"{'Synthetic phantom: ' if self.synthetic else ''}{self.cases:,} cases, {self.patients:,} patients, "
            f"{self.images:,} images, {self.reports:,} reports; {self.task}",
            "Views: " + ", ".join(f"{name} {count}" for name, count in self.views.items()),
        ]
        others = [(f"Classes of {target}", counts) for target, counts in self.other_label_counts.items()]
        for title, counts in [("Classes", self.label_counts), *others]:
            lines.append(f"{title}: " + ", ".join(f"{name} ({count:,})" for name, count in counts.items()))
        if self.reviewed_cases:
            lines.append(f"{self.reviewed_cases:,} cases have their diagnosis from a review of the service's answer.")
        if self.skipped_cases:
            lines.append(f"{self.skipped_cases:,} cases were left out. See {LEFT_OUT}.")
        if self.held_back_cases:
            lines.append(f"{self.held_back_cases:,} cases are not ready and were held back. See {LEFT_OUT}.")
        return lines + patient_notes(self.has_patient_column, self.linked_cases, self.cases)
