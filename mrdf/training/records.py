"""What a training run leaves behind. Reading these needs no torch."""

from pydantic import BaseModel

from mrdf.config.params import ImageParams, Recipe
from mrdf.core.files import Record
from mrdf.data.schema import Schema
from mrdf.inference.decision import Decision


class Epoch(BaseModel):
    epoch: int
    train_loss: float
    validation_loss: float
    validation_f1: float | None
    learning_rate: float
    seconds: float


class Timing(BaseModel):
    """The classifier in batches, from decoded images to logits."""

    device: str
    timed_cases: int
    ms_per_case: float
    test_seconds: float
    """For all scored cases: measured where all were timed, else scaled from those that were."""


class Predictions(BaseModel):
    case_ids: list[str] = []
    probabilities: list[list[float]] = []
    predicted: list[list[bool]] = []
    drafts: list[str] = []


class Run(Record):
    variant: str
    origin: str
    """Of a method other than MRDF: how sure its wiring is, and what was pretrained."""
    recipe: Recipe
    layout: Schema
    images: ImageParams
    vocabulary: list[str]
    max_sentences: int
    decision: Decision
    history: list[Epoch]
    chosen_epoch: int
    parameters: int
    classifier_parameters: int
    fit_cases: int
    validation_cases: int
    validation_metrics: dict[str, float | None]
    timing: Timing | None
    scored: Predictions
