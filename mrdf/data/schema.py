"""What a model takes, and the questions that it answers."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Literal

import numpy as np
from pydantic import BaseModel

from mrdf.core.errors import InputError, did_you_mean
from mrdf.data.case import Case
from mrdf.data.names import class_key


class Target(BaseModel):
    """A named question. Grades are single-label classes that stand in order."""

    name: str
    kind: Literal["single-label", "multi-label", "graded"] = "single-label"
    classes: list[str]
    referable: list[str] = []
    """In screening, the classes that call for a referral. Set as the rule is fitted, so a change retrains nothing."""

    @property
    def multi_label(self) -> bool:
        return self.kind == "multi-label"

    def named(self, flags: np.ndarray) -> list[str]:
        return [name for name, flag in zip(self.classes, flags, strict=True) if flag]

    def needs_referral(self, flags: np.ndarray) -> np.ndarray:
        """[cases, classes] of truth or decisions -> [cases]."""
        return flags[:, np.isin(self.classes, self.referable)].any(1)

    def truth(self, cases: Sequence[Case]) -> tuple[np.ndarray, np.ndarray]:
        """[cases, classes], true where a case has the class; and [cases], true where its answer is known."""
        columns = {class_key(name): column for column, name in enumerate(self.classes)}
        truth = np.zeros((len(cases), len(columns)), bool)
        for row, case in enumerate(cases):
            for key in map(class_key, case.labels.get(self.name, ())):
                if key in columns:
                    truth[row, columns[key]] = True
        labelled = np.array([self.name in case.labels for case in cases], bool)
        return truth, labelled if self.multi_label else truth.sum(1) > 0


class Schema(BaseModel):
    """A model's logits hold the classes of all targets side by side. The first target is the diagnosis."""

    views: dict[str, int]
    """The number of view slots of each modality."""
    targets: list[Target]
    reports: bool = False

    @property
    def diagnosis(self) -> Target:
        return self.targets[0]

    @property
    def task(self) -> str:
        return "multi-label" if self.diagnosis.multi_label else "single-label"

    @property
    def num_classes(self) -> int:
        return sum(len(target.classes) for target in self.targets)

    @property
    def class_names(self) -> list[str]:
        return [self.class_name(target, name) for target in self.targets for name in target.classes]

    def class_name(self, target: Target, name: str) -> str:
        """As the predictions' columns have it."""
        return name if target.name == self.diagnosis.name else f"{target.name}_{name}"

    def target_columns(self) -> Iterator[tuple[Target, slice]]:
        for target, end in zip(self.targets, accumulate(len(each.classes) for each in self.targets), strict=True):
            yield target, slice(end - len(target.classes), end)

    def truth(self, cases: Sequence[Case]) -> tuple[np.ndarray, np.ndarray]:
        """`Target.truth` of all targets. Both are [cases, num_classes]."""
        pairs = [target.truth(cases) for target in self.targets]
        known = [np.broadcast_to(known[:, None], truth.shape) for truth, known in pairs]
        return np.hstack([truth for truth, _ in pairs]), np.hstack(known)

    def restricted_to(self, modalities: list[str] | None) -> Schema:
        for name in modalities or ():
            if name not in self.views:
                raise InputError(
                    f"params.yaml: model.modalities names {name!r}, which the data lacks. "
                    + did_you_mean(name, self.views)
                )
        views = {name: count for name, count in self.views.items() if not modalities or name in modalities}
        return self.model_copy(update={"views": views})
