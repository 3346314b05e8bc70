"""A bundle's model card: its data, figures and limits, all in aggregate."""

import re

from mrdf.data.checks.findings import NO_PATIENT_COLUMN, Summary
from mrdf.evaluation.summary import Evaluation, Holdout
from mrdf.inference.bundle import Manifest
from mrdf.study.tables import TITLES, with_interval
from mrdf.training.records import Run

LIMITS = [
    "This is research software, not a medical device. A clinician must check every result.",
    "The figures hold for cases like the training data. Other cameras, clinics or populations need their own test.",
    "It knows only the classes above, and gives one of them for any image. Heed `needs_review`.",
]
DRAFTS = "Reports are drafts. They can omit findings, state ones that are absent, or contradict the diagnosis."


def _plain(text: str) -> str:
    return re.sub(r"([\\`*_<>\[\]|#])", r"\\\1", text)


def model_card(
    manifest: Manifest,
    data: Summary,
    final: Run,
    evaluation: Evaluation,
    holdout: Holdout,
    form: str,
) -> str:
    scored = {"Cross-validation, pooled": evaluation.variants[evaluation.best].pooled}
    if holdout.figures:
        scored["Hold-out, this model"] = holdout.figures
    header = [
        "Metric (95% interval)",
        *(f"{name}, {figures.cases} cases" for name, figures in scored.items()),
    ]
    rows = [
        [
            TITLES[name],
            *(with_interval(name, f.metrics.get(name), f.intervals.get(name)) for f in scored.values()),
        ]
        for name in next(iter(scored.values())).metrics
    ]
    limits = [*LIMITS, *[DRAFTS] * final.layout.reports]
    if data.synthetic:
        limits.insert(0, "It was trained on a synthetic phantom, and says nothing about real eyes.")
    if not evaluation.beats_trivial:
        limits.insert(0, "In cross-validation it did not clearly beat guessing.")
    return "\n".join(
        [
            f"# {manifest.name}",
            "",
            f"MRDF on {_plain(final.recipe.model.backbone)}, {final.parameters / 1e6:.2f}M parameters, "
            f"variant {_plain(final.variant)}, bundle {manifest.id[:12]}.",
            form,
            "",
            "## Data",
            "",
            *(f"- {_plain(line)}" for line in data.lines() if line != NO_PATIENT_COLUMN),
            f"- Fitted on {final.fit_cases:,} cases; {final.validation_cases:,} more chose the epoch, "
            "the temperature and any thresholds.",
            "",
            "## Figures",
            "",
            *(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)),
            "",
            "## Limits",
            "",
            *(f"- {limit}" for limit in (*limits, *[NO_PATIENT_COLUMN] * (not data.has_patient_column))),
            "",
        ]
    )
