"""Write the final model as a bundle, check it against PyTorch, and score the bundle itself on the hold-out."""

import shutil
from collections.abc import Sequence

import numpy as np
from safetensors.torch import load_file

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import digest_of, file_digest, read_json, write_text
from mrdf.core.terminal import progress, say
from mrdf.data.case import Case
from mrdf.data.checked import CheckedCases
from mrdf.data.checks.findings import Summary
from mrdf.data.dataset import Dataset
from mrdf.data.images.image_store import ImageStore
from mrdf.data.screening import with_referable
from mrdf.data.splits import Splits
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.run_record import Run
from mrdf.evaluation.scoring import Scores, score
from mrdf.evaluation.summary import BundleFigures, Evaluation
from mrdf.export.onnx_graphs import ServedModel, export_graphs
from mrdf.export.precision import add_lower_precision
from mrdf.export.verification import verify_graphs
from mrdf.inference.bundle import FIGURES, MANIFEST, MODEL_CARD, TYPICAL_TOKENS, Manifest
from mrdf.inference.drafting import DRAFTING_FILE
from mrdf.inference.graphs import SELF_TESTS, Graphs
from mrdf.inference.inputs import arrange_for
from mrdf.inference.predictor import BundlePredictor
from mrdf.inference.results import tabulate
from mrdf.inference.usual_images import describe_training, sampled_views
from mrdf.models.fundus_model import FundusModel
from mrdf.study.model_card import model_card
from mrdf.training.calibration import Calibrator
from mrdf.training.fold_drafts import drafting_of
from mrdf.training.warm_start import save_trained_weights
from mrdf.workflow.stages.image_cache import load_images

TYPICAL_IMAGES = 16


def run(params: Params) -> None:
    dataset, splits, folder = Dataset.load(paths.DATASET), Splits.load(paths.SPLITS), paths.BUNDLE
    final, calibrator = Run.load(paths.FINAL_RUN), Calibrator.load(paths.CALIBRATION)
    store = load_images(dataset, final.recipe)
    partition, schema = splits.partition(dataset, None, final.recipe.train.needs_validation), final.layout
    model = FundusModel(final.recipe.model, schema, final.images.size, len(final.vocabulary), final.max_sentences)
    model.load_state_dict(load_file(paths.FINAL_WEIGHTS))
    served = ServedModel(model, calibrator.head_shares, final.class_weights)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    save_trained_weights(model, folder, schema, final.vocabulary)
    export_graphs(served, schema, final.images.size, folder)
    difference = verify_graphs(served, graphs := Graphs(folder), partition.train, schema, store, calibrator.rule)
    unseen = partition.validation + splits.holdout(dataset.cases)
    precision = f"The ONNX model agrees with PyTorch to {difference:.1e} in every probability checked. "
    say(precision := precision + add_lower_precision(folder, partition.train, unseen, schema, store, calibrator.rule))
    _save_typical_tokens(graphs, partition.train, list(schema.views), store)
    if schema.reports:
        drafting_of(final, paths.FINAL_RUN.parent, dataset.cases).save(folder / DRAFTING_FILE)
    manifest = _manifest(params, final, calibrator, partition.train, store)
    manifest.save(folder / MANIFEST)
    evaluation, holdout = Evaluation.load(paths.EVALUATION), splits.holdout(CheckedCases.load(paths.CHECKED).cases)
    figures = BundleFigures(
        variant=final.variant,
        parameters=final.parameters,
        cases=final.train_cases + final.validation_cases,
        precision=precision,
        cross_validated=evaluation.variants[evaluation.best].pooled,
        mean_fold_f1=evaluation.variants[evaluation.best].over_folds["f1"].mean,
        beats_trivial=evaluation.beats_trivial,
        holdout=_score_bundle(holdout, params.evaluation.resamples),
    )
    figures.save(folder / FIGURES)
    write_text(
        folder / MODEL_CARD,
        model_card(manifest, figures, Summary.load(paths.DATA_SUMMARY), final.recipe.model.backbone),
    )


def _save_typical_tokens(graphs: Graphs, cases: Sequence[Case], modalities: list[str], store: ImageStore) -> None:
    """Each modality's average tokens, which heatmaps hide evidence behind."""
    typical = []
    for number, modality in enumerate(modalities):
        shown = [store.pixels(view) for _, view in sampled_views(cases, modality, TYPICAL_IMAGES)] or [
            np.zeros(store.shapes["pixels"], np.uint8)
        ]
        typical.append(
            np.mean([graphs.run(f"views_{number}", *graphs.features(image[None]))[0][0] for image in shown], axis=0)
        )
    np.save(paths.BUNDLE / TYPICAL_TOKENS, np.stack(typical))


def _manifest(params: Params, final: Run, calibrator: Calibrator, cases: Sequence[Case], store: ImageStore) -> Manifest:
    settings = {
        "name": params.registered_name,
        "synthetic": params.synthetic,
        "layout": with_referable(final.layout, params.evaluation.refer),
        "images": final.images,
        "columns": read_json(paths.COLUMNS) | {"groups": []},
        "skips_blank_images": params.data.on_problem.blank_image == "skip_image",
        "decision": calibrator.rule,
        "vocabulary": final.vocabulary,
        "max_words": final.recipe.reports.max_words,
        "draft_samples": final.recipe.model.draft_samples,
    }
    files = {path.relative_to(paths.BUNDLE).as_posix(): file_digest(path) for path in sorted(paths.BUNDLE.rglob("*.*"))}
    manifest = Manifest.model_validate({"id": "", "ood_detectors": {}, "files": files, **settings})
    describe_training(manifest, cases, store.pixels)
    weights = file_digest(paths.FINAL_WEIGHTS), files.get(DRAFTING_FILE)
    manifest.id = digest_of(
        settings,
        manifest.quality_limits,
        calibrator,
        final.recipe.model,
        weights,
        [files.get(name) for name in SELF_TESTS.values()],
    )
    return manifest


def _score_bundle(cases: Sequence[Case], resamples: int) -> Scores | None:
    """From the files, as `mrdf predict` would."""
    predictor = BundlePredictor(paths.BUNDLE)
    results = predictor.predict_cases(arrange_for(predictor.manifest, case) for case in cases)
    answers = [prediction for prediction, _ in progress(results, "Scoring the hold-out", len(cases))]
    predictions = tabulate(answers, predictor.schema)
    predictions.save(paths.HOLDOUT_PREDICTIONS)
    if not cases:
        return None
    with ReportScorer(meteor=predictor.schema.reports) as reports:
        return score(predictions, cases, resamples, reports)
