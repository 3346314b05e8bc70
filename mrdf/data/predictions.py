"""A table of predictions by case. Folds, baselines, bundles and the gate all give one, and `score` takes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mrdf.core.files import replacing
from mrdf.data.schema import Schema


@dataclass
class Predictions:
    schema: Schema
    case_ids: np.ndarray
    probabilities: np.ndarray
    """[cases, num_classes]."""
    decisions: np.ndarray
    """[cases, num_classes], true for the classes that are given."""
    drafts: np.ndarray
    """[cases] of text, which counts only if `schema.reports`."""
    low_confidence: np.ndarray
    """[cases], true where the review rule flags the case."""

    @classmethod
    def of(
        cls,
        schema: Schema,
        case_ids: Sequence[str],
        probabilities: np.ndarray,
        decisions: np.ndarray,
        drafts: Sequence[str] | None = None,
        low_confidence: np.ndarray | None = None,
    ) -> "Predictions":
        return cls(
            schema.model_copy(update={"reports": drafts is not None}),
            np.array(case_ids, str),
            probabilities,
            decisions,
            np.array([""] * len(case_ids) if drafts is None else drafts, str),
            np.zeros(len(case_ids), bool) if low_confidence is None else low_confidence,
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Predictions"]) -> "Predictions":
        schema = max((part.schema for part in parts), key=lambda schema: schema.reports)
        return cls(
            schema, **{name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._columns()}
        )

    def __len__(self) -> int:
        return len(self.case_ids)

    def __getitem__(self, rows: np.ndarray) -> "Predictions":
        return replace(self, schema=self.schema, **{name: column[rows] for name, column in self._columns().items()})

    def save(self, path: Path) -> None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, schema=self.schema.model_dump_json(), **self._columns())

    @classmethod
    def load(cls, path: Path) -> "Predictions":
        with np.load(path) as file:
            return cls(Schema.model_validate_json(str(file["schema"])), **{n: file[n] for n in file if n != "schema"})

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: column for name, column in vars(self).items() if name != "schema"}
