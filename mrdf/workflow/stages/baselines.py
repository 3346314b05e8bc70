"""Run the cheap baselines on the same folds, and compare them with the best candidate."""

from collections.abc import Callable

import numpy as np

from mrdf.config.params import Params, Recipe
from mrdf.core import paths
from mrdf.data.dataset import Dataset
from mrdf.data.images.image_store import ImageStore
from mrdf.data.splits import Splits
from mrdf.evaluation import cheap_baselines as baselines
from mrdf.evaluation.comparison import PROBE, SHORTCUT, Baselines, differences
from mrdf.evaluation.report_metrics import ReportScorer
from mrdf.evaluation.summary import Evaluation, Judge, Outcome
from mrdf.workflow.stages.folds import load_folds
from mrdf.workflow.stages.preprocess import load_images

THUMBNAIL_SIDE = 8


def run(params: Params) -> None:
    dataset, evaluation = Dataset.load(paths.DATASET), Evaluation.load(paths.EVALUATION)
    recipe, images, splits = (
        evaluation.variants[evaluation.best].recipe,
        load_images(dataset),
        Splits.load(paths.SPLITS),
    )
    folds = [
        (each.fit + each.validation, each.scored) for each in (splits.parts(dataset, k) for k in params.split.folds)
    ]
    reference = Outcome.of([fold.scored for fold in load_folds(params, evaluation.best)], dataset)
    describe = _backbone_features(recipe, images, dataset) if recipe.model.pretrained else _thumbnails(images)
    features, facts = _by_case(dataset, describe), images.known_facts()
    sizes = _by_case(dataset, lambda key: np.array([facts[key].width, facts[key].height]), with_counts=True)
    classifiers = {PROBE: (baselines.linear_probe, features)} if recipe.model.pretrained else {}
    classifiers[SHORTCUT] = (baselines.small_forest, sizes)
    result = Baselines()
    with ReportScorer() as scorer:
        judge = Judge(dataset, params.evaluation, scorer)
        for name, method in classifiers.items():
            outcome = Outcome.of([baselines.classify(*method, *fold, dataset.layout) for fold in folds], dataset)
            result.classifiers[name] = judge.figures(outcome)
            result.differences[name] = differences(judge, outcome, reference)
        if any(reference.drafts):
            drafts = {
                "most common report": [text for fold in folds for text in baselines.most_common_report(*fold)],
                "nearest image's report": [
                    text for fold in folds for text in baselines.nearest_report(features, *fold)
                ],
            }
            result.reports = {name: judge.report_metrics(reference.cases, own) for name, own in drafts.items()}
    result.save(paths.BASELINES)


def _by_case(dataset: Dataset, describe: Callable[[str], np.ndarray], with_counts: bool = False) -> baselines.Features:
    """Each modality's mean over its views, side by side. A case without a modality gets the others' mean."""
    columns = []
    for modality in dataset.layout.views:
        keys = [[key for key in case.images[modality] if key] for case in dataset.cases]
        means = [np.mean([describe(key) for key in own], axis=0) if own else None for own in keys]
        usual = np.mean([mean for mean in means if mean is not None], axis=0)
        columns.append(np.stack([usual if mean is None else mean for mean in means]))
        if with_counts:
            columns.append(np.array([[len(own)] for own in keys]))
    return dict(zip((case.id for case in dataset.cases), np.hstack(columns), strict=True))


def _thumbnails(images: ImageStore) -> Callable[[str], np.ndarray]:
    pixels, step = images.array(), images.params.size // THUMBNAIL_SIDE
    side = step * THUMBNAIL_SIDE
    blocks = (THUMBNAIL_SIDE, step, THUMBNAIL_SIDE, step, 3)
    return lambda key: pixels[images.rows[key], :side, :side].reshape(blocks).mean((1, 3)).ravel()


def _backbone_features(recipe: Recipe, images: ImageStore, dataset: Dataset) -> Callable[[str], np.ndarray]:
    """The frozen backbone's class token and mean patch token. torch is imported only where this is needed."""
    from mrdf.models.paper.vit import Backbone
    from mrdf.models.probe import STATISTICS
    from mrdf.models.weights import load_pretrained
    from mrdf.training.feature_cache import frozen_tokens
    from mrdf.training.hardware import choose_hardware

    shared = recipe.model.probe and recipe.model.frozen_blocks == recipe.model.depth and not recipe.train.augment
    # Where training stored nothing to share, store little.
    changes = {} if shared else {"frozen_blocks": recipe.model.depth, "probe": True, "fusion_width": None}
    model, hardware = recipe.model.model_copy(update=changes), choose_hardware(recipe.train)
    backbone = Backbone(model, dataset.images.size)
    if not shared:
        backbone.pool = backbone.patches_a_side
    load_pretrained([backbone], model)
    keys = (key for case in dataset.cases for views in case.images.values() for key in views if key)
    store = frozen_tokens(backbone.to(hardware.device).eval(), images, keys, hardware)
    # The last block's statistics come last, and begin with these two.
    stored = store.array()[:, -STATISTICS:][:, :2]
    return lambda key: stored[store.rows[key]].astype(np.float32).ravel()
