"""Which cases of another site's sheet may be scored, and why each of the others is left out."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import file_digest
from mrdf.core.parallel import parallel_map
from mrdf.core.terminal import progress
from mrdf.data.case import Case, View
from mrdf.data.forgotten import Forgotten
from mrdf.data.images.identity import group_copies
from mrdf.data.names import class_key
from mrdf.data.schema import Schema
from mrdf.data.sheets.eyes import among_patients
from mrdf.inference.bundle import Manifest
from mrdf.registry.cohort import Cohort, Mark
from mrdf.study.assessment import Step
from mrdf.study.wording import listed

LEFT_OUT_COLUMNS = ["case_id", "patient_id", "reason", "detail"]
SHOWN_CLASSES = 8


@dataclass
class Eligibility:
    cases: list[Case]
    """Those that remain."""
    steps: list[Step]
    left_out: list[list[str]] = field(default_factory=list)
    """Rows of LEFT_OUT_COLUMNS."""
    warnings: list[str] = field(default_factory=list)

    def drop(self, reason: str, leaving: Iterable[object], detail: Callable[[Case], str] = lambda case: "") -> int:
        """`leaving` has a flag for each case. Returns how many left."""
        flags = list(map(bool, leaving))
        self.left_out += [[case.id, case.patient_id, reason, detail(case)] for case in compress(self.cases, flags)]
        self.cases = [case for case, leaves in zip(self.cases, flags, strict=True) if not leaves]
        self.steps.append(Step(reason, sum(flags), leaves=True))
        if not self.cases:
            reasons = listed(f"{step.cases:,} {step.text}" for step in self.steps if step.leaves and step.cases)
            hints = [*self.warnings, *(row[3] for row in self.left_out[-1:] if row[3])]
            raise InputError("\n".join([f"No case is left to score: {reasons}.", *hints]))
        return sum(flags)

    def drop_repeats(self) -> None:
        """Rows that only share an id stay, as cases of their own."""
        contents = [
            (case.id, str(case.labels), *((view.path or view.cell, view.frame) for view in case.images))
            for case in self.cases
        ]
        first = {content: row for row, content in reversed(list(enumerate(contents)))}
        self.drop("repeat an earlier row", (first[content] != row for row, content in enumerate(contents)))
        counts = Counter(case.id for case in self.cases)
        for case in self.cases:
            if counts[case.id] > 1 or not case.id:
                case.id = f"{case.id} (row {case.row})".strip()

    def drop_forgotten(self, match_ids: bool) -> None:
        forgotten, logged = Forgotten.read(), len(self.left_out)

        def is_forgotten(case: Case) -> bool:
            digests = (file_digest(Path(view.path)) for view in case.images if Path(view.path).is_file())
            return forgotten.has(case.patient_id if match_ids else "", digests)

        self.drop("are of patients who withdrew their consent", map(is_forgotten, self.cases))
        del self.left_out[logged:]

    def drop_trained_on(self, cohort: Cohort, manifest: Manifest, match_ids: bool) -> int:
        """Also sets the images' identities, by which a refit keeps the copies of one on one side."""

        def mark(view: View) -> Mark | None:
            with suppress(InputError):
                return None if view.fault else cohort.mark(view, manifest.images)
            return None

        views = [view for case in self.cases for view in case.images]
        attempts = list(progress(parallel_map(mark, views), "Comparing with the training images", len(views)))
        views, marks = list(compress(views, attempts)), list(filter(None, attempts))
        known = set()
        if marks:
            for view, group in zip(views, group_copies([mark[0] for mark in marks]), strict=True):
                view.identity = str(group)
            known = {view.identity for view in compress(views, cohort.has_marks(marks))}
        # One training image is enough to make the patient's other cases seen.
        by_image = {case.patient for case in self.cases if case.identities & known}
        by_id = set(
            compress(
                (c.patient for c in self.cases),
                among_patients(cohort.patients, self.cases, manifest.columns.eye_pattern),
            )
        )
        by_id = by_id - by_image if match_ids else set()
        count = self.drop(
            "are of patients with an image that it was trained on", (c.patient in by_image for c in self.cases)
        )
        if by_id:
            self.warnings.append(
                f"{len(by_id):,} patients have the id of a training patient, though no image of theirs was trained on, "
                "and are left out. If this site numbers its patients on its own, add --other-patients."
            )
        return count + self.drop(
            "have the id of a patient that it was trained on", (c.patient in by_id for c in self.cases)
        )

    def drop_unlabelled(self, schema: Schema) -> None:
        """Also spells the labels as the model does, and drops those that it does not know."""
        strangers: dict[str, list[str]] = {}
        for target in schema.targets:
            classes, unknown = {class_key(name): name for name in target.classes}, Counter[str]()
            for case in (case for case in self.cases if target.name in case.labels):
                labels = case.labels.pop(target.name)
                known = [classes[key] for key in map(class_key, labels) if key in classes]
                if strange := [name for name in labels if class_key(name) not in classes]:
                    unknown.update(strange)
                    strangers.setdefault(case.id, []).extend(strange)
                if known or (target.multi_label and not labels):
                    case.labels[target.name] = known
            if unknown:
                names = ", ".join(f"{name} ({count:,})" for name, count in unknown.most_common(SHOWN_CLASSES))
                self.warnings.append(
                    f"The model does not know these classes of {target.name}: {names}. They are not scored, but in use "
                    f"it would give such cases one of its own: {', '.join(target.classes)}. "
                    "If only the names differ, add --rename THEIRS=OURS."
                )
        unknown_only = [not case.labels and case.id in strangers for case in self.cases]
        self.drop("have a class that the model does not know", unknown_only, lambda case: ";".join(strangers[case.id]))
        self.drop("have no label", (not case.labels for case in self.cases))


def find_cohort(bundle: Path, manifest: Manifest) -> Cohort | None:
    """In the workspace here, or in the one that the bundle lies in."""
    files = (root / paths.cohort_path(manifest.id) for root in (Path(), *bundle.resolve().parents))
    return next((Cohort.load(file) for file in files if file.is_file()), None)
