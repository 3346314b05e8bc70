"""What the study says of single cases: its predictions, its worst errors, and the labels that may be wrong."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mrdf.core.files import write_csv
from mrdf.data.case import Case
from mrdf.data.predictions import Predictions
from mrdf.data.screening import healthy_class
from mrdf.evaluation.draft_metrics import Spans, marked_differences
from mrdf.evaluation.metrics import Outcomes
from mrdf.evaluation.scoring import cases_of, referral_outcomes, target_outcomes
from mrdf.study.wording import listed, percent, spoken

SUSPECT_COLUMNS = ["case_id", "patient_id", "target", "rank", "label", "p_label", "prediction"]


@dataclass
class Error:
    case: Case
    verdict: str
    """What was missed, and what was a false alarm."""
    label: str
    answer: str
    flagged: bool
    draft: str

    @property
    def texts(self) -> tuple[Spans, Spans]:
        """The doctor's report and the draft, with their differences marked if there are both."""
        if self.case.report and self.draft:
            return marked_differences(self.case.report, self.draft)
        return [(self.case.report, False)], [(self.draft or "(empty)", False)]


def write_predictions(path: Path, predictions: Predictions, cases: Sequence[Case]) -> None:
    """Beside the truth. An ungradable case has no `prediction`, and is scored by `withheld`."""
    cases, schema = cases_of(predictions, cases), predictions.schema
    table: dict[str, Iterable[Any]] = {"case_id": predictions.case_ids.tolist()}
    for target, columns in schema.target_columns():
        truth, given = ("truth", "prediction") if target is schema.diagnosis else (f"truth_{target.name}", target.name)
        table[truth] = [";".join(case.labels.get(target.name, ())) for case in cases]
        table[given] = [";".join(target.named(flags)) for flags in predictions.decisions[:, columns]]
        names = (f"p_{name}" for name in schema.class_names[columns])
        table |= dict(zip(names, predictions.probabilities[:, columns].T, strict=True))
    table |= {"report": predictions.drafts.tolist(), "patient_id": [case.patient_id for case in cases]}
    for name in ("needs_review", "gradable", *(("refer", "p_refer") if schema.diagnosis.referable else ())):
        table[name] = getattr(predictions, name).tolist()
    table["withheld"] = np.where(predictions.gradable, "", list(table["prediction"])).tolist()
    for name in ("prediction", "report"):
        table[name] = np.where(predictions.gradable, list(table[name]), "").tolist()
    write_csv(path, list(table), zip(*table.values(), strict=True))


def label_probabilities(outcomes: Outcomes) -> np.ndarray:
    """[cases], what the model gives the label. In multi-label, the least of any class's presence or absence."""
    if outcomes.target.multi_label:
        return np.where(outcomes.truth, outcomes.probabilities, 1 - outcomes.probabilities).min(1)
    return (outcomes.truth * outcomes.probabilities).sum(1)


def suspect_labels(predictions: Predictions, cases: Sequence[Case]) -> Iterator[list[object]]:
    """Rows of SUSPECT_COLUMNS: for each target, the labels that the model disputes, the least probable first."""
    cases = cases_of(predictions, cases)
    for outcomes, known in target_outcomes(predictions, cases):
        target, given = outcomes.target, label_probabilities(outcomes)
        disputed = np.flatnonzero(known & predictions.gradable & ~outcomes.right)
        for rank, row in enumerate(disputed[np.argsort(given[disputed], kind="stable")], start=1):
            label, answer = (";".join(target.named(flags[row])) for flags in (outcomes.truth, outcomes.predicted))
            yield [cases[row].id, cases[row].patient_id, target.name, rank, label, round(given[row], 5), answer]


def worst_errors(predictions: Predictions, cases: Sequence[Case], count: int) -> list[Error]:
    """Of the diagnosis, among `cases_of` the predictions. Misses and false alarms take turns, the surest first."""
    outcomes, known = next(target_outcomes(predictions, cases))
    referral, given = referral_outcomes(predictions, outcomes), label_probabilities(outcomes)
    wrong = ~outcomes.right | (~referral.right if referral else False)
    misses, alarms = list[Error](), list[Error]()
    # A missed referral is the costliest error.
    unreferred = (referral.truth & ~referral.predicted)[:, 0] if referral else np.zeros(len(cases), bool)
    for row in np.lexsort((given, ~unreferred)):
        if wrong[row] and known[row] and predictions.gradable[row]:
            verdict = _verdict(outcomes[row], referral[row] if referral else None)
            label, answer = (_named(outcomes[row], flags[row]) for flags in (outcomes.truth, outcomes.predicted))
            error = Error(cases[row], verdict, label, answer, predictions.needs_review[row], predictions.drafts[row])
            (misses if verdict.startswith("missed") else alarms).append(error)
    turns = sorted((place, kind) for kind, errors in enumerate((misses, alarms)) for place in range(len(errors)))
    return [(misses, alarms)[kind][place] for place, kind in sorted(turns[:count], key=lambda turn: turn[::-1])]


def _verdict(one: Outcomes, referral: Outcomes | None) -> str:
    target, healthy = one.target, healthy_class(one.target)
    missed, alarms = (
        [spoken(target, name) for name in target.named(flags) if name != healthy]
        for flags in (one.truth & ~one.predicted, one.predicted & ~one.truth)
    )
    if target.kind == "graded":
        missed, alarms = (missed, []) if one.truth.argmax() > one.predicted.argmax() else ([], alarms)
    if referral and referral.truth[0] != referral.predicted[0]:
        (missed if referral.truth[0] else alarms).append("the referral" if referral.truth[0] else "a referral")
    parts = [f"{kind}: {listed(names)}" for kind, names in (("missed", missed), ("false alarm", alarms)) if names]
    return "; ".join(parts) or f"wrong about {healthy}"


def _named(one: Outcomes, flags: np.ndarray) -> str:
    names = zip(one.target.named(flags), one.probabilities[flags], strict=True)
    return ", ".join(f"{spoken(one.target, name)} ({percent(share)})" for name, share in names) or "no finding"
