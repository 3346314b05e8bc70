"""One case's result, as the service sends it."""

from itertools import chain
from typing import Any, Self

from pydantic import BaseModel, Field

from mrdf.data.review import Decision
from mrdf.data.schema import Target
from mrdf.inference.bundle import Manifest
from mrdf.inference.results import Prediction, TargetAnswer
from mrdf.service.pictures import ExplanationAnswer


class Answer(BaseModel):
    model: str
    case_id: str
    patient_id: str | None
    eye: str | None
    diagnoses: list[str]
    probabilities: dict[str, float]
    other_targets: dict[str, TargetAnswer]
    report: str
    views_used: list[str]
    needs_review: bool
    review_reasons: list[str]
    gradable: bool
    refer: bool | None
    p_refer: float | None
    views_set_aside: dict[str, str]
    targets: list[Target] = Field(description="The questions that this model answers, and their classes.")
    stand_alone: list[str] = Field(description="In multi-label, the diagnoses that exclude all others, as normal does.")
    explanation: ExplanationAnswer | None = None
    pictures: dict[str, str] | None = None
    key: str | None = Field(None, description="Where a decision is sent: /cases/{key}/decision.")
    recorded: bool = Field(False, description="Whether the case, and a decision on it, outlast the service.")
    decision: Decision | None = None

    @classmethod
    def of(cls, result: Prediction, manifest: Manifest, **fields: Any) -> Self:
        classes, paired = manifest.layout.diagnosis.classes, list(chain(*manifest.decision.targets[0].exclusive))
        return cls(
            **vars(result) | fields,
            needs_review=result.needs_review,
            targets=manifest.layout.targets,
            stand_alone=[name for number, name in enumerate(classes) if paired.count(number) == len(classes) - 1],
        )


class ListedAnswer(Answer):
    error: str
    accession_number: str | None
    files: dict[str, str] = Field(description="Each view's file.")
