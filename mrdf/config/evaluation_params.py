"""How cross-validated predictions are calibrated and scored."""

from typing import Annotated, Literal

from pydantic import Field

from mrdf.config.section import Section, Share


class EvaluationParams(Section):
    metric: Literal["f1", "accuracy", "auroc"] = "f1"
    grades: list[str] = []
    review_share: Share = 0.2
    resamples: Annotated[int, Field(ge=100)] = 1000
