"""What a model takes and what it predicts."""

from pydantic import BaseModel

from mrdf.core.errors import InputError, did_you_mean


class Schema(BaseModel):
    views: dict[str, int]
    """The number of view slots of each modality."""
    classes: list[str]
    multi_label: bool = False
    reports: bool = False

    @property
    def task(self) -> str:
        return "multi-label" if self.multi_label else "single-label"

    def restricted_to(self, modalities: list[str] | None) -> "Schema":
        for name in modalities or ():
            if name not in self.views:
                raise InputError(
                    f"params.yaml: model.modalities names {name!r}, which the data lacks. "
                    + did_you_mean(name, self.views)
                )
        views = {name: count for name, count in self.views.items() if not modalities or name in modalities}
        return self.model_copy(update={"views": views})
