"""A bundle's model card: its data, figures and limits, all in aggregate."""

import re

from mrdf.data.checks.findings import NO_PATIENT_COLUMN, Summary
from mrdf.evaluation.scoring import Estimates, Scores
from mrdf.evaluation.summary import BundleFigures
from mrdf.inference.bundle import Manifest
from mrdf.study.clinical_tables import metric_table

LIMITS = [
    "This is research software, not a medical device. A clinician must check every result.",
    "The figures hold for cases like the training data. Other cameras, clinics or populations need their own test.",
    "It knows only the classes above, and gives one of them for any image that it can grade. Heed `needs_review`.",
]
DRAFTS = "Reports are drafts. They can omit findings, state ones that are absent, or contradict the diagnosis."


def model_card(manifest: Manifest, figures: BundleFigures, data: Summary, backbone: str) -> str:
    limits = [
        *["In cross-validation it did not clearly beat guessing."] * (not figures.beats_trivial),
        *["It was trained on a synthetic phantom, and says nothing about real eyes."] * data.synthetic,
        *LIMITS,
        *[DRAFTS] * manifest.layout.reports,
        *[NO_PATIENT_COLUMN] * (NO_PATIENT_COLUMN in data.lines()),
    ]
    columns = {f"This bundle, on {figures.holdout.cases} hold-out cases": figures.holdout} if figures.holdout else {}
    columns[f"Its recipe, cross-validated on {figures.cross_validated.cases} cases"] = figures.cross_validated
    tables = [
        _table(_escape(target), {title: scores.targets[target] for title, scores in columns.items()})
        for target in figures.cross_validated.targets
    ]
    if figures.cross_validated.reports.metrics:
        tables.append(_table("Drafts", {title: scores.reports for title, scores in columns.items()}))
    facts = [
        *(_escape(line) for line in data.lines() if line != NO_PATIENT_COLUMN),
        f"Trained on {figures.cases:,} cases.",
    ]
    return "\n\n".join(
        [
            f"# {manifest.name}",
            f"MRDF on {_escape(backbone)}, {figures.parameters / 1e6:.2f}M parameters, variant "
            f"{_escape(figures.variant)}, "
            f"bundle {manifest.id[:12]}.\n{figures.precision}",
            "## Data",
            "\n".join(f"- {fact}" for fact in facts),
            "## Operating point",
            _operating_point(manifest),
            "## Figures",
            "In brackets, 95% intervals.",
            *tables,
            "## Limits",
            "\n".join(f"- {limit}" for limit in limits) + "\n",
        ]
    )


def refitted_card(manifest: Manifest, fitted: int, scores: Scores, parent_card: str) -> str:
    column = f"This bundle, on {scores.cases} other cases of that site"
    return "\n\n".join(
        [
            f"# {manifest.name}, refitted for one site",
            f"Bundle {manifest.id[:12]} has the weights of the model below. Its calibration, operating point and "
            f"review rule were fitted again on {fitted:,} cases of another site, and are meant for that site alone.",
            _operating_point(manifest),
            "In brackets, 95% intervals.",
            *(_table(_escape(name), {column: target}) for name, target in scores.targets.items()),
            "## The model before the refit",
            re.sub(r"(?m)^#", "###", parent_card),
        ]
    )


def _operating_point(manifest: Manifest) -> str:
    rule, lines = manifest.decision, []
    if rule.referral:
        lines.append(
            f"It refers for {_escape(', '.join(manifest.layout.diagnosis.referable))} from a `p_refer` of "
            f"{rule.referral.threshold:.3g}, fitted with a margin for a sensitivity of "
            f"{100 * rule.referral.sensitivity:g}%."
        )
    lines.append(f"It flags its riskiest answers for review, up to about {rule.review_budget:.0%} of cases.")
    if manifest.quality_limits:
        lines.append("It refuses images that are blurred, dark, washed out, covered or of the wrong kind.")
    if poor := [manifest.layout.class_names[number] for number in rule.ungradable]:
        lines.append(f"It also refuses cases that it takes for {_escape(', '.join(poor))}.")
    return "\n".join(f"- {line}" for line in lines)


def _table(title: str, columns: dict[str, Estimates]) -> str:
    rows = [title, *columns], ["---"] * (1 + len(columns)), *metric_table(columns).rows
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escape(text: str) -> str:
    return re.sub(r"([\\`*_<>\[\]|#])", r"\\\1", text)
