"""What BLEU hides: the labels that drafts give, their faults, and the worst of them beside the doctor's reports."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from mrdf.data.case import Case
from mrdf.data.names import class_key
from mrdf.data.predictions import Predictions
from mrdf.data.text.clauses import clauses_of, terms_of, without_note
from mrdf.data.text.reading import Reading
from mrdf.data.text.segment import HAN
from mrdf.evaluation.metrics import ratio

DRAFT_FAULTS = {
    "contradiction_rate": "drafts that contradict the diagnosis or themselves",
    "absent_view_rate": "drafts that describe what was not examined",
    "omitted_view_rate": "drafts that omit what was examined",
    "empty_rate": "empty drafts",
}
_READ_FAULTS = {
    "contradiction_rate": {"disagrees", "conflicts"},
    "absent_view_rate": {"absent"},
    "omitted_view_rate": {"omitted"},
}
_PIECE = re.compile(rf"[^\W{HAN}]+\s*|.\s*", re.DOTALL)

Spans = list[tuple[str, bool]]
"""A text in pieces, each with whether the other text lacks it."""


class DraftMeasures:
    """Called with the bootstrap's weights [draws, cases]. Drafts that no reader has read have `empty_rate` alone."""

    def __init__(self, predictions: Predictions, cases: Sequence[Case]) -> None:
        readings, target = _readings(predictions), predictions.schema.diagnosis
        # An ungradable case is meant to have no draft.
        self.due = predictions.gradable
        self.faults = {"empty_rate": np.array([not draft.strip() for draft in predictions.drafts])}
        self.truth, self.known = target.truth(cases)
        self.read_back = None
        if any(predictions.readings):
            for name, kinds in _READ_FAULTS.items():
                self.faults[name] = np.array([bool(kinds & reading.faults.keys()) for reading in readings])
            given = [set(map(class_key, reading.labels)) for reading in readings]
            self.read_back = np.array([[class_key(name) in keys for name in target.classes] for keys in given])

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        weights = weights * self.due
        figures = {name: ratio(weights @ faulty, weights.sum(1)) for name, faulty in self.faults.items()}
        if self.read_back is not None:
            weights = weights * self.known
            true, given = weights @ self.truth, weights @ self.read_back
            f1 = np.nan_to_num(ratio(2 * weights @ (self.truth & self.read_back), true + given))
            figures["clinical_f1"] = ratio((f1 * (true > 0)).sum(1), (true > 0).sum(1))
        return figures


@dataclass
class MarkedDraft:
    case_id: str
    reasons: list[str]
    reference: Spans
    draft: Spans


def worst_drafts(predictions: Predictions, cases: Sequence[Case], count: int) -> list[MarkedDraft]:
    """Of the cases of `predictions`, in its order. Drafts with a fault, with wrong labels, and with right labels but
    other findings take turns, so that no kind hides another. In each kind those least like the report come first.
    A pair of texts is shown once.
    """
    target, kinds = predictions.schema.diagnosis, list[list[tuple[float, int, list[str]]]]([[], [], []])
    (truth, known), drafts, due = target.truth(cases), predictions.drafts.tolist(), predictions.gradable
    seen = set()
    for row, (case, reading) in enumerate(zip(cases, _readings(predictions), strict=True)):
        wanted, given = (terms_of(clauses_of(without_note(text))) for text in (case.report, drafts[row]))
        if not wanted or not due[row] or (case.report, drafts[row]) in seen:
            continue
        seen.add((case.report, drafts[row]))
        true, overlap = target.named(truth[row]), len(wanted & given) / len(wanted | given)
        if reasons := reading.reasons if given else ["the draft is empty"]:
            kinds[0].append((overlap, row, reasons))
        elif predictions.readings[row] and known[row] and set(reading.labels) != set(true):
            read, labelled = (", ".join(names) or "no finding" for names in (reading.labels, true))
            kinds[1].append((overlap, row, [f"the draft reads as {read}; the label is {labelled}"]))
        elif overlap < 1:
            kinds[2].append((overlap, row, ["the findings differ from the report's"]))
    in_turns = sorted((place, *entry) for kind in kinds for place, entry in enumerate(sorted(kind)))
    return [
        MarkedDraft(cases[row].id, reasons, *marked_differences(cases[row].report, drafts[row]))
        for _, _, row, reasons in in_turns[:count]
    ]


def marked_differences(reference: str, draft: str) -> tuple[Spans, Spans]:
    pieces = _PIECE.findall(reference), _PIECE.findall(draft)
    wanted, given = ([piece.strip().lower() for piece in side] for side in pieces)
    spans: tuple[Spans, Spans] = [], []
    for change, *ends in SequenceMatcher(None, wanted, given, autojunk=False).get_opcodes():
        for side, (start, stop) in enumerate((ends[:2], ends[2:])):
            if start < stop:
                spans[side].append(("".join(pieces[side][start:stop]), change != "equal"))
    return spans


def _readings(predictions: Predictions) -> list[Reading]:
    return [Reading.model_validate_json(text or "{}") for text in predictions.readings.tolist()]
