"""results/report.html: the study, with or without single cases."""

from typing import Any

import numpy as np

from mrdf.core.html import data_uri, render
from mrdf.data.case import Case
from mrdf.data.images.image_store import ImageStore
from mrdf.data.predictions import Predictions
from mrdf.data.views import sampled
from mrdf.study.sections import Study

SHOWN_CASES = 8


def aggregate_page(study: Study) -> str:
    return render("study.html", study=study, synthetic=study.data.synthetic, errors=[], reports=[])


def full_page(study: Study, predictions: Predictions, cases: list[Case], images: ImageStore) -> str:
    """`cases` are those of `predictions`, in its order."""
    pairs = [(case.id, case.report, draft) for case, draft in zip(cases, predictions.drafts.tolist(), strict=True)]
    reports = list(filter(None, sampled([pair for pair in pairs if all(pair)], SHOWN_CASES)))
    errors = _worst_errors(predictions, cases, images)
    return render("study.html", study=study, synthetic=study.data.synthetic, errors=errors, reports=reports)


def _worst_errors(predictions: Predictions, cases: list[Case], images: ImageStore) -> list[dict[str, Any]]:
    (truth, known), names = predictions.schema.truth(cases), predictions.schema.class_names
    wrongness = (np.abs(predictions.probabilities - truth) * (truth != predictions.decisions) * known).max(1)

    def listed(row: int, flags: np.ndarray) -> str:
        return (
            "; ".join(f"{names[k]} (p = {predictions.probabilities[row, k]:.2f})" for k in np.flatnonzero(flags[row]))
            or "none"
        )

    return [
        {
            "id": cases[row].id,
            "truth": listed(row, truth),
            "predicted": listed(row, predictions.decisions),
            "views": [
                (f"{modality} {slot}", data_uri(images.pixels(view)))
                for modality, views in cases[row].views.items()
                for slot, view in enumerate(views, start=1)
                if view
            ],
        }
        for row in np.argsort(-wrongness)[:SHOWN_CASES]
        if wrongness[row]
    ]
