"""A bundle for a new site: the same weights, with the calibration and the operating point fitted on half its cases."""

import shutil
from itertools import compress
from pathlib import Path

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import digest_of, write_text
from mrdf.data.case import Case
from mrdf.data.splits import linked_groups, stratify
from mrdf.evaluation.scoring import Scores
from mrdf.evaluation.summary import BundleFigures
from mrdf.inference.bundle import FIGURES, MANIFEST, MODEL_CARD
from mrdf.inference.predictor import BundlePredictor
from mrdf.inference.results import Prediction, tabulate
from mrdf.inference.usual_images import with_site_images
from mrdf.study.model_card import refitted_card
from mrdf.training.calibration import refit
from mrdf.workflow.external_validation import Site

MIN_PATIENTS = 40


def refit_bundle(site: Site, parent: BundlePredictor, folder: Path) -> tuple[list[Case], list[Prediction]]:
    """Writes the bundle, and takes the cases that it was fitted on out of `site`.

    Returns those, and the parent's predictions for the others.
    """
    if folder.resolve() == parent.folder.resolve():
        raise InputError(f"--refit would overwrite {folder}, the model that it refits. Give another --out.")
    if missing := site.sheet.unlabelled_classes:
        raise InputError(f"--refit needs the labels of every class, and the sheet has none for {', '.join(missing)}.")
    if (patients := len(set(linked_groups(site.eligible.cases)))) < MIN_PATIENTS:
        raise InputError(f"--refit needs {MIN_PATIENTS} labelled patients that are new to the model, not {patients}.")
    results = site.predict(parent)
    fitting = stratify(site.eligible.cases, parent.schema, [0.5, 0.5], seed=0) == 0
    fitted = list(compress(site.eligible.cases, fitting))
    rule = refit(parent.manifest.decision, tabulate(list(compress(results, fitting)), parent.schema), fitted)
    manifest = with_site_images(parent.manifest, fitted).model_copy(update={"decision": rule})
    manifest.id = digest_of(manifest)
    site.eligible.drop("were used for the refit", fitting)
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(parent.folder, folder, copy_function=shutil.copyfile)
    manifest.save(folder / MANIFEST)
    return fitted, list(compress(results, ~fitting))


def register(params: Params, site: Site, bundle: Path, parent_id: str, fitted: list[Case]) -> str | None:
    """The new version's number; None away from the parent's workspace."""
    if not paths.cohort_path(parent_id).exists():
        return None
    from mrdf.registry.refit import register_refit

    return register_refit(params, bundle, parent_id, fitted, site.eligible.cases)


def describe_bundle(refitted: BundlePredictor, fitted: int, scores: Scores) -> None:
    """The parent's hold-out figures are not true of this bundle."""
    if (path := refitted.folder / FIGURES).exists():
        BundleFigures.load(path).model_copy(update={"holdout": None, "site": scores}).save(path)
    parent_card = card.read_text(encoding="utf-8") if (card := refitted.folder / MODEL_CARD).exists() else ""
    write_text(card, refitted_card(refitted.manifest, fitted, scores, parent_card))
