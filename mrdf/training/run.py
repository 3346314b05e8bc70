"""One training run, from cases to a model and its predictions for the scored cases."""

from collections.abc import Sequence
from functools import partial

import torch

from mrdf.config.params import Recipe
from mrdf.core.errors import InputError
from mrdf.core.terminal import say
from mrdf.data.array_store import ArrayStore
from mrdf.data.dataset import Case, Dataset
from mrdf.data.schema import Schema
from mrdf.data.splits import Parts
from mrdf.data.text.vocabulary import SPECIAL, build_vocabulary
from mrdf.evaluation.metrics import Scored, classification_metrics
from mrdf.inference.drafting import Drafter
from mrdf.models.baselines.composed import Composed
from mrdf.models.baselines.methods import create_method
from mrdf.models.paper.network import MRDF
from mrdf.models.weights import load_pretrained
from mrdf.training.calibrating import calibrate
from mrdf.training.checkpoints import Checkpoint
from mrdf.training.distributed import Team, assembled
from mrdf.training.feature_cache import frozen_tokens
from mrdf.training.initialization import start_from_the_data
from mrdf.training.loader import Feed
from mrdf.training.loop import Trainer
from mrdf.training.losses import JointLoss, VoteLoss, class_weights
from mrdf.training.predicting import predict
from mrdf.training.records import Predictions, Run

TIMED_CASES = 8
# Of a GPU's memory. The paper's recipe needs the rest of its 24 GB.
RESIDENT_SHARE = 0.25


def train_run(
    variant: str, recipe: Recipe, dataset: Dataset, parts: Parts, images: ArrayStore, checkpoint: Checkpoint
) -> tuple[MRDF | Composed, Run]:
    work = partial(_train_run, variant, recipe, dataset, parts, images, checkpoint)
    with assembled(recipe.train, work) as team:
        try:
            return work(team)
        except (MemoryError, RuntimeError) as error:
            # On a CPU, PyTorch has no error class for it.
            if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate memory" not in str(error):
                raise
            raise InputError(
                f"Out of memory. Lower train.batch_size (now {recipe.train.batch_size}), data.max_views or "
                "images.size, or raise model.frozen_blocks."
            ) from None


def _train_run(
    variant: str, recipe: Recipe, dataset: Dataset, parts: Parts, images: ArrayStore, checkpoint: Checkpoint, team: Team
) -> tuple[MRDF | Composed, Run]:
    params, hardware = recipe.train, team.hardware
    schema = dataset.layout.restricted_to(recipe.model.modalities)
    vocabulary, max_sentences = _language(parts.fit, recipe)
    schema.reports = bool(vocabulary)
    torch.manual_seed(params.seed)
    sizes = (dataset.images.size, len(vocabulary), max_sentences)
    model = create_method(recipe, schema, *sizes[1:]) if recipe.method else _create_mrdf(recipe, schema, *sizes)
    model.to(hardware.device).eval()
    parameters = _count(model)
    say(
        f"{variant}: {parameters / 1e6:.2f}M parameters on {hardware}; {len(parts.fit):,} training, "
        f"{len(parts.validation):,} validation and {len(parts.scored):,} scored cases"
    )

    store = images
    if isinstance(model, MRDF) and recipe.model.frozen_blocks and not params.augment:
        cases = (*parts.fit, *parts.validation, *parts.scored)
        keys = [key for case in cases for name in schema.views for key in case.images[name] if key]
        store = frozen_tokens(model.streams[0].backbone, images, keys, hardware)
    fit, validation = (Feed(own, schema, store, vocabulary, max_sentences) for own in (parts.fit, parts.validation))
    weights = class_weights(fit.labels, schema.multi_label, params.class_balance)
    if fit.bytes() + validation.bytes() < RESIDENT_SHARE * hardware.free_bytes():
        fit.move_to(hardware.device)
        validation.move_to(hardware.device)
    if isinstance(model, MRDF):
        start_from_the_data(model, fit, weights, hardware)
    loss = (VoteLoss if recipe.method else JointLoss)(model, params.loss_weights, weights, schema.multi_label)
    trainer = Trainer(loss, params, team)
    history, chosen_epoch = trainer.fit(fit, validation, checkpoint)
    if not team.leads:
        raise SystemExit
    decision, validation_logits = calibrate(
        model, trainer.validate(validation)[1], fit, validation, weights, params, hardware
    )
    predictions, timing = Predictions(), None
    if parts.scored:
        # The other methods decode as published.
        drafter = Drafter(vocabulary, recipe.reports.max_words, 0 if recipe.method else recipe.model.draft_samples)
        # Stored tokens skip the backbone, which a new case cannot.
        timed = None if store is images else Feed(parts.scored[:TIMED_CASES], schema, images)
        predictions, timing = predict(
            model, Feed(parts.scored, schema, store), timed, decision, drafter, hardware, params.batch_size
        )
    return model, Run(
        variant=variant,
        origin=model.origin if isinstance(model, Composed) else "",
        recipe=recipe,
        layout=schema,
        images=dataset.images,
        vocabulary=vocabulary,
        max_sentences=max_sentences,
        decision=decision,
        history=history,
        chosen_epoch=chosen_epoch,
        parameters=parameters,
        classifier_parameters=parameters - (_count(model.decoder) if model.decoder else 0),
        fit_cases=len(fit),
        validation_cases=len(validation),
        validation_metrics=classification_metrics(Scored.of(validation_logits, validation.labels, decision)),
        timing=timing,
        scored=predictions,
    )


def _create_mrdf(recipe: Recipe, schema: Schema, image_size: int, words: int, max_sentences: int) -> MRDF:
    model = MRDF(recipe.model, schema, image_size, words, max_sentences)
    if recipe.model.pretrained:
        load_pretrained([stream.backbone for stream in model.streams], recipe.model)
    return model


def _count(module: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _language(cases: Sequence[Case], recipe: Recipe) -> tuple[list[str], int]:
    vocabulary = build_vocabulary(((case.patient, case.sentences) for case in cases), recipe.reports.min_patients)
    longest = max(len(case.sentences) for case in cases)
    if vocabulary == SPECIAL:
        if longest:
            say("Too few patients' reports share a word, so only the classifier is trained.")
        return [], 0
    return vocabulary, recipe.reports.max_sentences or longest
