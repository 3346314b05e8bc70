"""How cross-validated predictions are scored, and what is fitted on them."""

from typing import Annotated, Literal

from pydantic import Field

from mrdf.config.section import Section, Share


class EvaluationParams(Section):
    metric: Literal["f1", "accuracy", "auroc", "kappa"] = "f1"
    grades: list[str] = []
    refer: list[str] = []
    sensitivity: Annotated[float, Field(gt=0, lt=1)] = 0.9
    ungradable: dict[str, Annotated[list[str], Field(min_length=1)]] = {}
    review_budget: Share = 0.2
    resamples: Annotated[int, Field(ge=100)] = 1000
