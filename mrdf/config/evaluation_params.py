"""How cross-validated predictions are scored."""

from typing import Annotated, Literal

from pydantic import Field

from mrdf.config.section import Section


class EvaluationParams(Section):
    metric: Literal["f1", "accuracy", "auroc"] = "f1"
    grades: list[str] = []
    resamples: Annotated[int, Field(ge=100)] = 1000
