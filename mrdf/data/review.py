"""What a model answered, and what a doctor then decided. `records.py` keeps these."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel, Field

from mrdf.data.case import Case
from mrdf.data.schema import Schema


def now() -> datetime:
    return datetime.now().astimezone()


class ImageSpread(BaseModel):
    """A Gaussian over the descriptions of one modality's training images."""

    mean: list[float]
    precision: list[list[float]]


class ServedModel(BaseModel):
    """What monitoring needs of a model, which may since have left the registry."""

    bundle: str
    layout: Schema
    synthetic: bool = False
    preparation: str = ""
    """A hash of the image settings. Descriptions compare only where it is equal."""
    training_images: dict[str, ImageSpread] = {}


class Answer(BaseModel):
    time: datetime = Field(default_factory=now)
    asked_by: str = ""
    model: str
    bundle: str
    labels: dict[str, list[str]]
    """The classes given, by target. The first target is the diagnosis."""
    probabilities: dict[str, dict[str, float]]
    report: str = ""
    gradable: bool = True
    refer: bool | None = None
    review_reasons: list[str] = []
    error: str = ""
    """Why the case could not be read."""
    images: dict[str, list[float]] = {}
    """The mean description of the case's images, by modality."""

    @property
    def diagnoses(self) -> list[str]:
        return next(iter(self.labels.values()))

    @property
    def flagged(self) -> bool:
        return bool(self.review_reasons or self.error)


class Decision(BaseModel):
    number: int = 0
    """The store counts all decisions from 1, and never uses a number again."""
    time: datetime = Field(default_factory=now)
    reviewer: str
    labels: dict[str, list[str]] = {}
    """As `Case.labels`. An ungradable case has none."""
    report: str = ""
    ungradable: bool = False


@dataclass
class Review:
    case: Case
    """With the doctor's labels and report. Its views' paths are the store's own copies of the files."""
    answer: Answer
    """The one that the doctor saw."""
    decision: Decision

    @property
    def corrected_targets(self) -> list[str]:
        """Any other label merely accepts the model's, and so favours that model."""
        given = self.answer.labels if self.answer.gradable else {}
        return [
            target
            for target, classes in self.decision.labels.items()
            if target not in given or set(classes) != set(given[target])
        ]

    @property
    def agrees(self) -> bool:
        """On the diagnosis, or that there can be none."""
        if self.decision.ungradable:
            return not self.answer.gradable
        return next(iter(self.answer.labels)) not in self.corrected_targets

    @property
    def outcome(self) -> str:
        return "ungradable" if self.decision.ungradable else "corrected" if self.corrected_targets else "accepted"

    @property
    def draft_edited(self) -> bool:
        return self.decision.report.split() != self.answer.report.split()
