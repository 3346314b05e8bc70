"""`mrdf evaluate`: a bundle scored on a labelled sheet. It runs in the base install."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, compress
from pathlib import Path

import numpy as np

from mrdf.config.data_params import Renames
from mrdf.config.evaluation_params import EvaluationParams
from mrdf.core.errors import InputError
from mrdf.core.files import read_json, write_csv, write_json, write_text
from mrdf.core.terminal import progress
from mrdf.data.case import Case
from mrdf.data.names import class_key
from mrdf.data.predictions import Predictions
from mrdf.data.renaming import renamed, renames_by_target
from mrdf.data.schema import Schema
from mrdf.evaluation.scoring import Scores, score
from mrdf.evaluation.summary import BundleFigures
from mrdf.inference.bundle import FIGURES
from mrdf.inference.labelled_sheet import LabelledSheet
from mrdf.inference.predictor import BundlePredictor
from mrdf.inference.results import Prediction, tabulate
from mrdf.registry.cohort import Cohort
from mrdf.study.assessment import Step, guessing
from mrdf.study.study_page import full_page, write_files
from mrdf.study.validation import Validation
from mrdf.study.wording import listed
from mrdf.workflow.eligibility import LEFT_OUT_COLUMNS, Eligibility, find_cohort

NAMING_CASES = PAGE, PREDICTIONS, LEFT_OUT = "report.html", "predictions.csv", "left_out.csv"
METRICS, BUNDLE = "metrics.json", "bundle"
UNKNOWN_COHORT = (
    "It cannot be known whether the model was trained on any of these patients or images, since no workspace here "
    "has registered it. If it was, the figures are too good. Run the command in its workspace to find out."
)


@dataclass
class Site:
    """A sheet's cases that may be scored."""

    sheet: LabelledSheet
    eligible: Eligibility
    seen_in_training: int | None

    @classmethod
    def screen(cls, sheet: LabelledSheet, predictor: BundlePredictor, renames: Renames, match_ids: bool) -> Site:
        eligible = Eligibility(sheet.cases, [Step(f"cases in {sheet.name}", len(sheet.cases))])
        _rename_classes(sheet.cases, predictor.schema, renames)
        eligible.drop_repeats()
        eligible.drop_forgotten(match_ids)
        cohort = find_cohort(predictor.folder, predictor.manifest)
        seen = eligible.drop_trained_on(cohort or Cohort(patients=[]), predictor.manifest, match_ids)
        eligible.warnings += [UNKNOWN_COHORT] * (cohort is None)
        eligible.drop("have a cell or a file that cannot be read", (c.fault for c in eligible.cases), lambda c: c.fault)
        eligible.drop_unlabelled(predictor.schema)
        return cls(sheet, eligible, seen if cohort else None)

    def predict(self, predictor: BundlePredictor) -> list[Prediction]:
        """Of the cases that remain afterwards."""
        cases = self.eligible.cases
        results = [result for result, _ in progress(predictor.predict_cases(cases), "Predicting", len(cases))]
        errors = {result.case_id: result.error for result in results}
        self.eligible.drop("have no image that can be read", errors.values(), lambda case: errors[case.id])
        return [result for result in results if not result.error]

    def tabulate(self, results: Sequence[Prediction], schema: Schema) -> Predictions:
        """With only the targets and classes that the sheet says something of."""
        predictions, kept, columns = tabulate(results, schema), [], list[int]()
        for target, span in schema.target_columns():
            if any(target.name in case.labels for case in self.eligible.cases):
                absent = self.sheet.unlabelled_classes if target is schema.diagnosis else []
                flags = [name not in absent for name in target.classes]
                # A referral cannot be judged without the truth of every class that calls for one.
                referable = [] if set(absent) & set(target.referable) else target.referable
                kept.append(
                    target.model_copy(update={"classes": target.named(np.array(flags)), "referable": referable})
                )
                columns += compress(range(span.start, span.stop), flags)
        has_drafts = schema.reports and kept[0].name == schema.diagnosis.name
        return replace(
            predictions,
            schema=schema.model_copy(update={"targets": kept, "reports": has_drafts}),
            probabilities=predictions.probabilities[:, columns],
            decisions=predictions.decisions[:, columns],
        )


def validate(
    site: Site, predictor: BundlePredictor, results: list[Prediction], by: list[str], settings: EvaluationParams
) -> Validation:
    cases, manifest, predictions = site.eligible.cases, predictor.manifest, site.tabulate(results, predictor.schema)
    scores = _score(predictions, cases, settings.resamples)
    figures = BundleFigures.load(path) if (path := predictor.folder / FIGURES).exists() else None
    return Validation(
        model=predictor.version,
        synthetic=manifest.synthetic,
        predictions=predictions,
        cases=cases,
        scores=scores,
        group_columns=by,
        resamples=settings.resamples,
        metric=settings.metric,
        baselines=guessing(predictions, cases, settings.metric, settings.resamples),
        arrivals=site.eligible.steps,
        seen_in_training=site.seen_in_training,
        sensitivity=manifest.decision.referral.sensitivity if manifest.decision.referral else None,
        at_home=(figures.site or figures.cross_validated) if figures else None,
        before_refit=None,
        notes=_notes(site, results, predictor.schema, scores),
        warnings=_warnings(site, predictions.schema, predictor.schema),
    )


def require_own_folder(out: Path) -> None:
    """Only an earlier validation is ever overwritten."""
    if out.is_file():
        raise InputError(f"--out {out} is a file. Give a folder.")
    with suppress(OSError, ValueError, TypeError):
        if "seen_in_training" in read_json(out / METRICS):
            return
    for name in (*NAMING_CASES, METRICS, BUNDLE, "tables", "figures"):
        if (out / name).exists():
            raise InputError(f"--out would overwrite {out / name}, which `mrdf evaluate` did not write. Give another.")


def write_validation(
    out: Path, study: Validation, site: Site, results: list[Prediction], model: BundlePredictor
) -> None:
    write_json(out / METRICS, study.metrics())
    # The folder may lie in a workspace, and cases must stay out of git.
    ignored = path.read_text(encoding="utf-8").splitlines() if (path := out / ".gitignore").exists() else []
    write_text(path, "\n".join([*ignored, *(f"/{name}" for name in NAMING_CASES if f"/{name}" not in ignored), ""]))
    rows = []
    for result, case in zip(results, study.cases, strict=True):
        withheld = [name for name in result.withheld if name in model.classes]
        row = result.as_row(model.schema) | {"patient_id": case.patient_id, "withheld": ";".join(withheld)}
        for target in model.schema.targets:
            name = "truth" if target is model.schema.diagnosis else f"truth_{target.name}"
            row[name] = ";".join(case.labels.get(target.name, ()))
        rows.append(row | {name: case.groups.get(name) for name in study.group_columns if name not in row})
    write_csv(out / PREDICTIONS, list(rows[0]), (list(row.values()) for row in rows))
    write_csv(out / LEFT_OUT, LEFT_OUT_COLUMNS, site.eligible.left_out)
    write_text(out / PAGE, full_page(study, model.manifest.images))
    write_files(study, out / "tables", out / "figures")


def _rename_classes(cases: Sequence[Case], schema: Schema, renames: Renames) -> None:
    """A version from before a class was renamed knows it by the old name."""
    by_target = renames_by_target([target.name for target in schema.targets], renames)
    for target in schema.targets:
        classes = set(map(class_key, target.classes))
        names = {old: new for old, new in by_target[target.name].items() if class_key(new) in classes}
        for case in (case for case in cases if target.name in case.labels):
            case.labels[target.name] = renamed(case.labels[target.name], names)


def _score(predictions: Predictions, cases: list[Case], resamples: int) -> Scores:
    # BLEU and its like need the train extra.
    with suppress(ImportError):
        if predictions.schema.reports and any(case.report for case in cases):
            from mrdf.evaluation.report_metrics import ReportScorer

            return score(predictions, cases, resamples, ReportScorer(meteor=False))
    return score(predictions, cases, resamples)


def _notes(site: Site, results: list[Prediction], schema: Schema, scores: Scores) -> list[str]:
    notes, slots = list(site.sheet.notes), sum(schema.views.values())
    if site.seen_in_training == 0:
        notes.append("The model was trained on none of these patients or images.")
    if fewer := sum(len(result.views_used) < slots for result in results):
        notes.append(f"{fewer:,} cases have fewer than the {slots} usable images that the model takes.")
    # A reason's details follow a colon or a bracket.
    kinds = ({re.split(r":| \(", reason)[0] for reason in result.review_reasons} for result in results)
    if reasons := Counter(chain.from_iterable(map(sorted, kinds))).most_common():
        notes.append(f"Why cases were flagged: {'; '.join(f'{reason} ({count:,})' for reason, count in reasons)}.")
    if schema.reports and "bleu_4" not in scores.reports.metrics:
        notes.append("BLEU and its like need a report column and the train extra, and are left out.")
    if not site.sheet.has_patients:
        notes.append("There is no patient column, so the intervals may be too narrow. Name one with --patient.")
    return notes + [f"{LEFT_OUT} lists the cases that were left out."] * bool(site.eligible.left_out)


def _warnings(site: Site, scored: Schema, schema: Schema) -> list[str]:
    warnings, names = list(site.eligible.warnings), [target.name for target in scored.targets]
    if leaving := [f"{step.cases:,} {step.text}" for step in site.eligible.steps if step.leaves and step.cases]:
        warnings.insert(
            0, f"Of the sheet's {site.eligible.steps[0].cases:,} cases, these are not scored: {listed(leaving)}."
        )
    if absent := [
        *(target.name for target in schema.targets if target.name not in names),
        *site.sheet.unlabelled_classes,
    ]:
        warnings.append(f"The sheet has no labels for {listed(absent)}, so that is not scored.")
    return warnings
