"""Run the cheap baselines on the same folds, and compare them with the best candidate."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mrdf.config.params import Params
from mrdf.config.recipe import Recipe
from mrdf.core import paths
from mrdf.data.case import Case, View
from mrdf.data.dataset import Dataset
from mrdf.data.images.image_store import ImageStore
from mrdf.data.predictions import Predictions
from mrdf.data.splits import Splits
from mrdf.evaluation import cheap_baselines as cheap
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.scoring import score
from mrdf.evaluation.summary import PROBE, SHORTCUT, Baselines, Evaluation
from mrdf.workflow.stages.image_cache import load_images

THUMBNAIL_SIDE = 8


def run(params: Params) -> None:
    dataset, evaluation, splits = (
        Dataset.load(paths.DATASET),
        Evaluation.load(paths.EVALUATION),
        Splits.load(paths.SPLITS),
    )
    images = load_images(dataset, recipe := evaluation.variants[evaluation.best].recipe)
    best, result = Predictions.load(paths.OUT_OF_FOLD / f"{evaluation.best}.npz"), Baselines()
    partitions = [splits.partition(dataset, fold, validate=False) for fold in params.split.folds]
    folds = [(partition.train + partition.validation, partition.test) for partition in partitions]
    cases, facts = folds[0][0] + folds[0][1], images.image_facts()
    with ReportScorer(meteor=best.schema.reports) as reports:
        features = cheap.case_features(
            cases, _backbone_features(recipe, images, cases) if recipe.model.pretrained else _thumbnails(images)
        )
        sizes = cheap.case_features(cases, lambda view: np.array(facts[images.key(view)].size), with_counts=True)
        classifiers = {PROBE: (cheap.linear_probe, features)} if recipe.model.pretrained else {}
        reference = score(best, cases, params.evaluation.resamples).diagnosis
        for name, (estimator, inputs) in (classifiers | {SHORTCUT: (cheap.small_forest, sizes)}).items():
            predictions = Predictions.concatenate(
                [cheap.classify(estimator, inputs, *fold, dataset.layout) for fold in folds]
            )
            result.classifiers[name] = score(predictions, cases, params.evaluation.resamples)
            result.differences[name] = result.classifiers[name].diagnosis.differences(reference)
        copiers = {"most common report": cheap.most_common_report, "nearest image's report": cheap.nearest_report}
        for name, copy in copiers.items() if best.schema.reports else ():
            drafts = np.array([draft for fold in folds for draft in copy(features, *fold)])
            unread = replace(best, drafts=drafts, readings=np.full(len(drafts), ""))
            result.reports[name] = score(unread, cases, reports=reports).reports.metrics
    result.save(paths.BASELINES)


def _thumbnails(images: ImageStore) -> Callable[[View], np.ndarray]:
    step = images.params.size // THUMBNAIL_SIDE
    side, blocks = step * THUMBNAIL_SIDE, (THUMBNAIL_SIDE, step, THUMBNAIL_SIDE, step, 3)
    return lambda view: images.pixels(view)[:side, :side].reshape(blocks).mean((1, 3)).ravel()


def _backbone_features(recipe: Recipe, images: ImageStore, cases: Sequence[Case]) -> Callable[[View], np.ndarray]:
    """The frozen backbone's class token and mean patch token. torch is imported only where this is needed."""
    from mrdf.models.encoder import FrozenEncoder
    from mrdf.models.paper.vit import ViT
    from mrdf.models.weights import load_pretrained
    from mrdf.training.feature_cache import cached_features
    from mrdf.training.hardware import choose_hardware

    model, hardware = recipe.model.wholly_frozen(), choose_hardware(recipe.train)
    load_pretrained([vit := ViT(model, images.params.size)], model)
    # Where training has stored nothing that serves, store little.
    only = [] if model == recipe.model and not recipe.train.augment else ["statistics"]
    views = (view for case in cases for view in case.images)
    store = cached_features(FrozenEncoder(model, vit).to(hardware.device).eval(), images, views, hardware, only)
    last_block = store.arrays()["statistics"][:, -1, :2]
    return lambda view: last_block[store.rows[images.key(view)]].astype(np.float32).ravel()
