"""A table of predictions by case. Folds, baselines, bundles and the gate all give one, and `score` takes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mrdf.core.files import replacing
from mrdf.data.schema import Schema
from mrdf.data.screening import referral_probability


@dataclass
class Predictions:
    schema: Schema
    case_ids: np.ndarray
    probabilities: np.ndarray
    """[cases, num_classes]."""
    decisions: np.ndarray
    """[cases, num_classes], true for the classes that are given.

    An ungradable case keeps the answer that was withheld, so that no model can score better by refusing.
    """
    drafts: np.ndarray
    """[cases] of text, which counts only if `schema.reports`."""
    readings: np.ndarray
    """[cases] of text: what the reader found in each draft, as `Reading`'s JSON; empty where none read it."""
    needs_review: np.ndarray
    risk: np.ndarray
    """[cases], the expected cost of a case's errors. The review rule flags the highest."""
    gradable: np.ndarray
    refer: np.ndarray
    """[cases]. It counts only if `schema.diagnosis.referable`."""

    @classmethod
    def of(
        cls,
        schema: Schema,
        case_ids: Sequence[str],
        probabilities: np.ndarray,
        decisions: np.ndarray,
        drafts: Sequence[str] | None = None,
        readings: Sequence[str] | None = None,
    ) -> Predictions:
        """Of a method with no rule of its own: it grades all, doubts none, and refers by its diagnosis."""
        return cls(
            schema,
            np.array(case_ids, str),
            probabilities,
            decisions,
            np.full(len(case_ids), ""),
            np.array([""] * len(case_ids) if readings is None else readings, str),
            needs_review=np.zeros(len(case_ids), bool),
            risk=np.zeros(len(case_ids)),
            gradable=np.ones(len(case_ids), bool),
            refer=schema.diagnosis.needs_referral(decisions[:, : len(schema.diagnosis.classes)]),
        ).with_drafts(drafts)

    def with_drafts(self, drafts: Sequence[str] | None) -> Predictions:
        schema = self.schema.model_copy(update={"reports": drafts is not None})
        return replace(self, schema=schema, drafts=np.array([""] * len(self) if drafts is None else drafts, str))

    @property
    def p_refer(self) -> np.ndarray:
        return referral_probability(self.schema.diagnosis, self.probabilities[:, : len(self.schema.diagnosis.classes)])

    @classmethod
    def concatenate(cls, parts: Sequence[Predictions]) -> Predictions:
        schema = max((part.schema for part in parts), key=lambda schema: schema.reports)
        return cls(
            schema, **{name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._columns()}
        )

    def __len__(self) -> int:
        return len(self.case_ids)

    def __getitem__(self, rows: np.ndarray) -> Predictions:
        return replace(self, schema=self.schema, **{name: column[rows] for name, column in self._columns().items()})

    def save(self, path: Path) -> None:
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, schema=self.schema.model_dump_json(), **self._columns())

    @classmethod
    def load(cls, path: Path) -> Predictions:
        with np.load(path) as file:
            return cls(Schema.model_validate_json(str(file["schema"])), **{n: file[n] for n in file if n != "schema"})

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: column for name, column in vars(self).items() if name != "schema"}
