"""A case's result, and results as a table, CSV or JSON."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, product
from pathlib import Path
from typing import Any

import numpy as np

from mrdf.core.errors import InputError
from mrdf.core.files import replacing, write_csv
from mrdf.data.predictions import Predictions
from mrdf.data.schema import Schema
from mrdf.data.screening import is_called_gradable
from mrdf.data.text.reading import Reading

LOW_CONFIDENCE = "low confidence"
LAST_COLUMNS = ["report", "views_used", "needs_review", "review_reason", "error", "model"]
# These come after the columns of earlier releases, so that none of those moves. The identifiers are only there where
# the input gives them.
REFERRAL = ["refer", "p_refer"]
IDENTIFIERS = ["patient_id", "accession_number", "eye"]


@dataclass
class TargetAnswer:
    diagnoses: list[str] = field(default_factory=list)
    probabilities: dict[str, float] = field(default_factory=dict)


@dataclass
class Prediction:
    """`diagnoses` and `probabilities` are the first target's."""

    case_id: str
    model: str
    diagnoses: list[str] = field(default_factory=list)
    probabilities: dict[str, float] = field(default_factory=dict)
    other_targets: dict[str, TargetAnswer] = field(default_factory=dict)
    report: str = ""
    views_used: list[str] = field(default_factory=list)
    review_reasons: list[str] = field(default_factory=list)
    error: str = ""
    patient_id: str | None = None
    accession_number: str | None = None
    eye: str | None = None
    """left, right or both. Like the two above, it is blank if unknown, and None if the input has no such column."""
    gradable: bool = True
    """If not, there is no diagnosis and no draft, and `review_reasons` or `error` says why."""
    refer: bool | None = None
    """None unless the model screens. A case that could not be graded or read is referred."""
    p_refer: float | None = None
    views_set_aside: dict[str, str] = field(default_factory=dict)
    """What is wrong with each image that cannot be graded, by its slot."""
    risk: float = 0.0
    """The expected cost of the answer's errors, by which cases can be ranked for review."""
    withheld: list[str] = field(default_factory=list, repr=False)
    """What an ungradable case would have been given, among the schema's `class_names`. Only for scoring."""
    reading: Reading | None = None
    """What the reader found in the draft."""

    @property
    def needs_review(self) -> bool:
        return bool(self.review_reasons or self.error)

    def answers(self, schema: Schema) -> list[TargetAnswer]:
        others = [self.other_targets.get(target.name, TargetAnswer()) for target in schema.targets[1:]]
        return [TargetAnswer(self.diagnoses, self.probabilities), *others]

    def as_row(self, schema: Schema) -> dict[str, Any]:
        row: dict[str, Any] = {"case_id": self.case_id}
        for target, answer in zip(schema.targets, self.answers(schema), strict=True):
            if target is schema.diagnosis or not is_called_gradable(target):
                row["prediction" if target is schema.diagnosis else target.name] = ";".join(answer.diagnoses)
            row |= {f"p_{schema.class_name(target, name)}": answer.probabilities.get(name) for name in target.classes}
        last = [
            self.report,
            ";".join(self.views_used),
            self.needs_review,
            "; ".join(self.review_reasons),
            self.error,
            self.model,
        ]
        referral = {name: getattr(self, name) for name in REFERRAL if schema.diagnosis.referable}
        identifiers = {name: value for name in IDENTIFIERS if (value := getattr(self, name)) is not None}
        return row | dict(zip(LAST_COLUMNS, last, strict=True)) | {"gradable": self.gradable} | referral | identifiers


def tabulate(results: Sequence[Prediction], schema: Schema) -> Predictions:
    """A case that failed has an empty answer, which scores as wrong. One that was refused is scored all the same."""
    probabilities, decisions = np.zeros((2, len(results), schema.num_classes))
    for row, result in enumerate(results):
        for (target, columns), answer in zip(schema.target_columns(), result.answers(schema), strict=True):
            probabilities[row, columns] = [answer.probabilities.get(name, 0) for name in target.classes]
            decisions[row, columns] = [name in answer.diagnoses for name in target.classes]
        decisions[row] += [name in result.withheld for name in schema.class_names]
    drafts = [result.report for result in results] if schema.reports else None
    readings = [result.reading.model_dump_json() if result.reading else "" for result in results]
    table = Predictions.of(
        schema, [result.case_id for result in results], probabilities, decisions > 0, drafts, readings
    )
    for name in ("needs_review", "risk", "gradable"):
        getattr(table, name)[:] = [getattr(result, name) for result in results]
    table.refer |= np.array([bool(result.refer) for result in results], bool) | ~table.gradable
    return table


def require_replaceable(path: Path) -> None:
    """Only earlier predictions, with no column added, are ever overwritten."""
    if not path.exists():
        return
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first, second = file.readline().strip(), file.readline().strip()
    optional = product(([], ["gradable"]), ([], REFERRAL), ([], ["eye"], IDENTIFIERS))
    endings = tuple(",".join(chain(LAST_COLUMNS, *added)) for added in optional)
    as_csv = first.startswith("case_id,") and first.endswith(endings)
    as_json = first == "[" and second.startswith('{"case_id": ') and '"review_reason": ' in second
    if first and not as_csv and not as_json:
        raise InputError(f"--out would overwrite {path}, which is not a file of predictions. Give another file.")


def write_results(path: Path, predictions: Iterable[Prediction], schema: Schema) -> None:
    """One at a time, so that memory does not grow with the number of cases."""
    rows = (prediction.as_row(schema) for prediction in predictions)
    if path.suffix.lower() == ".csv":
        first = list(islice(rows, 1))
        header = list(first[0] if first else Prediction("", "").as_row(schema))
        write_csv(path, header, ([row.get(name) for name in header] for row in chain(first, rows)))
        return
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write("[")
        for number, row in enumerate(rows):
            file.write(("," if number else "") + "\n" + json.dumps(row, ensure_ascii=False))
        file.write("\n]\n")
