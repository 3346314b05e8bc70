"""What a training run leaves behind. Reading it needs no torch."""

from pydantic import BaseModel

from mrdf.config.preparation_params import ImageParams
from mrdf.config.recipe import Recipe
from mrdf.core.files import Record
from mrdf.data.schema import Schema

RUN_FILE, DECODER_FILE, DESCRIPTIONS_FILE = "run.json", "decoder.safetensors", "descriptions.npz"


class Epoch(BaseModel):
    epoch: int
    train_loss: float
    validation_loss: float | None
    validation_f1: float | None
    learning_rate: float
    seconds: float


class Timing(BaseModel):
    """The classifier in batches, from decoded images to logits."""

    device: str
    ms_per_case: float
    test_seconds: float
    """For all test cases: measured where all were timed, else scaled from those that were."""


class Outputs(BaseModel):
    """A model's answers before calibration."""

    case_ids: list[str] = []
    logits: list[list[list[float]]] = []
    """[cases, heads, classes], without the lean that the loss's class weights give them."""
    drafts: list[str] | None = None
    """Also None where the drafts follow the diagnosis, and so must wait for it."""


class Run(Record):
    format: int = 2
    variant: str
    origin: str
    """Of a method other than MRDF: how sure its wiring is, and what was pretrained."""
    recipe: Recipe
    layout: Schema
    images: ImageParams
    vocabulary: list[str]
    max_sentences: int
    class_weights: list[float]
    history: list[Epoch]
    chosen_epoch: int
    parameters: int
    train_cases: int
    validation_cases: int
    seconds: float = 0
    """Of the whole fit."""
    timing: Timing | None = None
    validation: Outputs = Outputs()
    test: Outputs = Outputs()
