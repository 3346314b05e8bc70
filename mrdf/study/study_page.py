"""results/report.html: the study, with or without single cases."""

from typing import Any

import numpy as np

from mrdf.core.html import data_uri, render
from mrdf.data.array_store import ArrayStore
from mrdf.data.views import sampled
from mrdf.evaluation.summary import Outcome
from mrdf.study.sections import Study

SHOWN_CASES = 8


def aggregate_page(study: Study) -> str:
    return render("study.html", study=study, synthetic=study.data.synthetic, errors=[], reports=[])


def full_page(study: Study, outcome: Outcome, images: ArrayStore) -> str:
    pairs = [(case.id, case.report, draft) for case, draft in zip(outcome.cases, outcome.drafts, strict=True)]
    reports = list(filter(None, sampled([pair for pair in pairs if all(pair)], SHOWN_CASES)))
    errors = _worst_errors(outcome, list(study.best.pooled.classes), images)
    return render("study.html", study=study, synthetic=study.data.synthetic, errors=errors, reports=reports)


def _worst_errors(outcome: Outcome, classes: list[str], images: ArrayStore) -> list[dict[str, Any]]:
    scored, pixels = outcome.scored, images.array()
    wrongness = (np.abs(scored.probabilities - scored.truth) * (scored.truth != scored.predicted)).max(1)

    def named(case: int, flags: np.ndarray) -> str:
        return (
            "; ".join(f"{classes[k]} (p = {scored.probabilities[case, k]:.2f})" for k in np.flatnonzero(flags))
            or "none"
        )

    return [
        {
            "id": outcome.cases[case].id,
            "truth": named(case, scored.truth[case]),
            "predicted": named(case, scored.predicted[case]),
            "views": [
                (f"{modality} {slot}", data_uri(pixels[images.rows[key]]))
                for modality, keys in outcome.cases[case].images.items()
                for slot, key in enumerate(keys, start=1)
                if key
            ],
        }
        for case in np.argsort(-wrongness)[:SHOWN_CASES]
        if wrongness[case]
    ]
