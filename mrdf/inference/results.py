"""A case's result, and results as CSV or JSON."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mrdf.core.files import replacing, write_csv


@dataclass
class Prediction:
    case_id: str
    model: str
    diagnoses: list[str] = field(default_factory=list)
    probabilities: dict[str, float] = field(default_factory=dict)
    report: str = ""
    views_used: list[str] = field(default_factory=list)
    review_reasons: list[str] = field(default_factory=list)
    error: str = ""

    @property
    def needs_review(self) -> bool:
        return bool(self.review_reasons or self.error)

    def as_row(self, classes: list[str]) -> dict[str, Any]:
        return {
            "case_id": self.case_id,
            "prediction": ";".join(self.diagnoses),
            **{f"p_{name}": self.probabilities.get(name) for name in classes},
            "report": self.report,
            "views_used": ";".join(self.views_used),
            "needs_review": self.needs_review,
            "review_reason": "; ".join(self.review_reasons),
            "error": self.error,
            "model": self.model,
        }


def write_results(path: Path, predictions: Iterable[Prediction], classes: list[str]) -> None:
    """One at a time, so that memory does not grow with the number of cases."""
    rows = (prediction.as_row(classes) for prediction in predictions)
    if path.suffix.lower() == ".csv":
        write_csv(path, list(Prediction("", "").as_row(classes)), (list(row.values()) for row in rows))
        return
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write("[")
        for number, row in enumerate(rows):
            file.write(("," if number else "") + "\n" + json.dumps(row, ensure_ascii=False))
        file.write("\n]\n")
