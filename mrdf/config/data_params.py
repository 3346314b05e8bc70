"""Where the cases come from, and what to do about problems in them."""

import codecs
import re
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from mrdf.config.section import Pattern, Section, Seed

MAX_VIEWS = 64
# A further target's name heads a column of the predictions, beside these. `check_screening` sees to `gradable`.
PREDICTION_COLUMNS = {
    *("case_id", "patient_id", "accession_number", "eye", "fold", "prediction", "report", "views_used"),
    *("refer", "p_refer", "needs_review", "review_reason", "error", "model"),
}

Action = Literal["stop", "skip_case", "skip_image", "keep"]
ImageAction = Literal["stop", "skip_case", "skip_image"]
CaseAction = Literal["stop", "skip_case"]
KeepAction = Literal["stop", "skip_case", "keep"]
# The diagnosis's old classes and their new names; and for a further target, its name and such a mapping.
Renames = dict[str, str | dict[str, str]]


def _valid_encoding(name: str) -> str:
    try:
        codecs.lookup(name)
    except LookupError:
        raise ValueError(f"unknown encoding {name!r}; try utf-8, gb18030, utf-16 or cp1252") from None
    return name


class Columns(Section):
    case: str | None = None
    patient: str | None = None
    eye: str | None = None
    modalities: dict[str, Annotated[list[str], Field(min_length=1, max_length=MAX_VIEWS)]] = {}
    modality: str | None = None
    path: str | None = None
    view: str | None = None
    label: str | None = None
    labels: list[str] = []
    other_labels: list[str] = []
    report: str | None = None
    split: str | None = None
    groups: list[str] = []
    templates: dict[str, str] = {}
    by_eye: bool = False
    eye_pattern: Pattern | None = None
    sequences: dict[str, list[str]] = {}
    """The checks move a wide sheet's modality here if it has multi-frame files: its columns are no longer slots."""

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if self.label and self.labels:
            raise ValueError("give `label` (one class a case) or `labels` (several), not both")
        if self.modalities and (self.modality or self.path):
            raise ValueError("give `modalities` (a wide sheet) or `modality` and `path` (a long one), not both")
        if self.eye_pattern and "patient" not in re.compile(self.eye_pattern).groupindex:
            raise ValueError("`eye_pattern` needs a group (?P<patient>...), and may have a group (?P<eye>...)")
        names = [name.strip().casefold() for name in self.target_names]
        for name in names[1:]:
            if name in PREDICTION_COLUMNS:
                raise ValueError(f"the predictions have a column {name!r} of their own. Rename it in the sheet")
            if names.count(name) > 1:
                raise ValueError(f"two targets are called {name!r}. Name each column once")
        return self

    @property
    def label_columns(self) -> list[str]:
        return [*filter(None, [self.label]), *self.labels, *self.other_labels]

    @property
    def target_names(self) -> list[str]:
        """The first is the diagnosis."""
        return [self.label or ("labels" if self.labels else "label"), *self.other_labels]


class OnProblem(Section):
    missing_image: ImageAction = "stop"
    unreadable_image: ImageAction = "stop"
    blank_image: ImageAction = "stop"
    colour_in_grey: Action = "stop"
    no_image: CaseAction = "stop"
    no_label: CaseAction = "stop"
    no_patient: CaseAction = "stop"
    conflict: CaseAction = "stop"
    lone_class: KeepAction = "stop"
    oversized_report: KeepAction = "stop"
    error_cell: KeepAction = "stop"

    @classmethod
    def least_skip(cls, kind: str) -> str:
        field = cls.model_fields.get(kind)
        return "skip_image" if field and "skip_image" in get_args(field.annotation) else "skip_case"


class DataParams(Section):
    sheet: str | None = None
    images: str | None = None
    encoding: Annotated[str, AfterValidator(_valid_encoding)] = "utf-8"
    worksheet: str | None = None
    columns: Columns = Columns()
    max_views: Annotated[int, Field(ge=1, le=MAX_VIEWS)] = 8
    rename_classes: Renames = {}
    on_problem: OnProblem = OnProblem()


class PhantomParams(Section):
    cases: Annotated[int, Field(ge=10)] = 600
    size: Annotated[int, Field(ge=32, le=4096)] = 128
    seed: Seed = 0
