"""Labels that are pure noise must stay unpredictable, through the probes and all that is fitted on the folds."""

import numpy as np
import pytest

from mrdf.config.preparation_params import ReportParams, SplitParams
from mrdf.config.recipe import Recipe, TrainParams
from mrdf.data.predictions import Predictions
from mrdf.data.splits import make_splits
from mrdf.evaluation.run_record import DECODER_FILE, RUN_FILE
from mrdf.evaluation.scoring import score
from mrdf.training.checkpoints import Checkpoint
from mrdf.training.out_of_fold import predict_out_of_fold
from mrdf.training.train_run import TrainingRun
from tests.helpers import case, dataset_of, stand_in_backbone, store_of, tiny_model


@pytest.fixture(scope="module", params=[False, True], ids=["single-label", "multi-label"])
def noise(request, tmp_path_factory):
    folder, rng, shares = tmp_path_factory.mktemp("noise"), np.random.default_rng(0), np.array([0.5, 0.25, 0.15, 0.1])
    cases = [
        case(n, labels=np.flatnonzero(rng.random(4) < shares) if request.param else [rng.choice(4, p=shares)])
        for n in range(400)
    ]
    store = store_of(folder, {member.id: rng.integers(0, 256, (16, 16, 3)) for member in cases})
    stand_in_backbone(folder / "vit.safetensors", img_size=16, **tiny_model().backbone_args)
    model = tiny_model(pretrained=str(folder / "vit.safetensors"), depth=3, frozen_blocks=3, probe=True, fusion_width=8)
    train = TrainParams(
        epochs=3,
        learning_rate=0.01,
        schedule="cosine",
        keep_epoch="last",
        augment=[],
        class_balance=0.5,
        tune_thresholds=True,
    )
    dataset, recipe = dataset_of(cases, 4, request.param), Recipe(model=model, train=train, reports=ReportParams())
    splits, folders = make_splits(dataset, SplitParams(folds=[0, 1, 2, 3])), [folder / str(fold) for fold in range(4)]
    for fold, output in enumerate(folders):
        partition, checkpoint = splits.partition(dataset, fold, False), Checkpoint(output / "checkpoint", "")
        TrainingRun("noise", recipe, dataset, partition, store, checkpoint, output / DECODER_FILE).train()[1].save(
            output / RUN_FILE
        )
    return folders, cases, shares


def test_noise_scores_at_chance_and_gets_the_classes_frequencies(noise):
    folders, cases, shares = noise
    predictions = Predictions.concatenate(predict_out_of_fold(folders, cases).folds)
    low, high = score(predictions, cases, 200).diagnosis.intervals["auroc"]
    assert len(predictions) == 400 and low < 0.5 and high < 0.58
    assert np.abs(predictions.probabilities - shares).mean() < 0.05


def test_a_fold_is_calibrated_without_its_own_labels(noise):
    folders, cases, _ = noise
    before = predict_out_of_fold(folders, cases)
    changed = [
        case(n, labels=[3]) if member.id in before.folds[0].case_ids else member for n, member in enumerate(cases)
    ]
    after = predict_out_of_fold(folders, changed)
    for column in ("probabilities", "decisions", "needs_review", "risk"):
        assert np.array_equal(getattr(after.folds[0], column), getattr(before.folds[0], column))
    assert after.calibrator != before.calibrator
    assert not np.array_equal(after.folds[1].probabilities, before.folds[1].probabilities)
