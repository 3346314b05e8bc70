"""How images and reports are prepared, and how cases are split."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mrdf.config.section import Count, Pattern, Section, Seed, Share

Side = Annotated[int, Field(ge=16, le=1024)]


class ImageParams(Section):
    size: Side = 224
    crop: bool = True
    frame: Count | Literal["middle"] | None = None


class ReportParams(Section):
    max_sentences: Count | None = 10
    max_words: Count = 20
    min_patients: Annotated[int, Field(ge=3)] = 3
    remove: list[Pattern] = []


class SplitParams(Section):
    folds: list[int] = [0, 1, 2, 3, 4]
    holdout: Share = 0.0
    leave_out: str | None = None
    seed: Seed = 0

    @model_validator(mode="after")
    def _folds_count_up(self) -> Self:
        if not self.folds or self.folds != list(range(len(self.folds))):
            raise ValueError("folds must count up from 0, such as [0, 1, 2, 3, 4]")
        return self
