"""One training run: from cases to a model, and its raw outputs for the cases that it did not train on."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from mrdf.config.recipe import Recipe
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.terminal import say
from mrdf.data.array_store import ArrayStore
from mrdf.data.case import Case
from mrdf.data.dataset import Dataset
from mrdf.data.images.image_store import ImageStore
from mrdf.data.splits import Partition
from mrdf.data.text.vocabulary import SPECIAL, build_vocabulary
from mrdf.evaluation.run_record import DESCRIPTIONS_FILE, Outputs, Run, Timing
from mrdf.models.baselines.composed import Composed
from mrdf.models.baselines.methods import create_method
from mrdf.models.fundus_model import FundusModel
from mrdf.models.guided_decoder import GuidedReLSTM
from mrdf.training.checkpoints import Checkpoint
from mrdf.training.closed_form import fit_probes, initialize_from_data
from mrdf.training.distributed import ProcessGroup, launch
from mrdf.training.feature_cache import cached_features, seconds_an_image
from mrdf.training.hardware import Hardware
from mrdf.training.loader import CaseLoader
from mrdf.training.loop import Trainer
from mrdf.training.losses import JointLoss, VoteLoss, balance_classes, uncalibrated_diagnoses
from mrdf.training.predicting import drafter_for, predict_logits, save_decoder, save_descriptions, write_drafts
from mrdf.training.warm_start import load_trained_weights

# Of a GPU's memory. The paper's recipe needs the rest of its 24 GB.
ON_DEVICE_SHARE = 0.25

Model = FundusModel | Composed


@dataclass
class TrainingRun:
    variant: str
    recipe: Recipe
    dataset: Dataset
    partition: Partition
    images: ImageStore
    checkpoint: Checkpoint
    decoder_path: Path
    """Where a decoder that follows the diagnosis waits for it."""

    def __post_init__(self) -> None:
        self.vocabulary, self.max_sentences = _fit_vocabulary(self.partition.train, self.recipe)
        self.schema = self.dataset.layout.restricted_to(self.recipe.model.modalities)
        self.schema.reports = bool(self.vocabulary)
        if self.recipe.model.composer and not self.recipe.method:
            self.vocabulary, self.max_sentences = [], 0

    @property
    def start(self) -> Path | None:
        """The bundle that training continues from."""
        reference = self.recipe.train.start_from
        return paths.START / reference if reference and not self.recipe.method else None

    def train(self) -> tuple[Model, Run]:
        with launch(self.recipe.train, self._train_in) as group:
            try:
                return self._train_in(group)
            except (MemoryError, RuntimeError) as error:
                # On a CPU, PyTorch has no error class for it.
                if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate memory" not in str(error):
                    raise
                raise InputError(
                    f"Out of memory with {self.recipe.train.cases_at_once} cases at once. Lower train.micro_batch, "
                    "train.batch_size, data.max_views or images.size, or raise model.frozen_blocks."
                ) from None

    def _train_in(self, group: ProcessGroup) -> tuple[Model, Run]:
        params, cases, hardware, started = self.recipe.train, self.partition, group.hardware, time.perf_counter()
        model = self._create_model(hardware)
        load = partial(self._loader, self._input_store(model, hardware))
        # Without validation cases nothing is chosen by the curves, so they may show the test cases.
        train, monitored = load(cases.train), load(watched) if (watched := cases.validation or cases.test) else None
        if sum(loader.nbytes() for loader in (train, monitored) if loader) < ON_DEVICE_SHARE * hardware.free_bytes():
            for loader in filter(None, (train, monitored)):
                loader.move_to(hardware.device)
        class_weights = balance_classes(train, params.class_balance)
        if isinstance(model, FundusModel):
            initialize_from_data(model, train, class_weights, hardware)
        if self.start:
            load_trained_weights(model, self.start, self.schema, self.vocabulary)
        loss = (VoteLoss if self.recipe.method else JointLoss)(model, self.schema, params.loss_weights, class_weights)
        history, chosen_epoch = Trainer(loss, params, group).fit(train, monitored, self.checkpoint)
        if not group.is_main:
            raise SystemExit
        if isinstance(model, FundusModel) and model.probes:
            stored = train if "statistics" in train.arrays else None
            fit_probes(model, stored or self._loader(self._features(model, hardware, ["statistics"]), cases.train))
        run = Run(
            variant=self.variant,
            origin=model.origin if isinstance(model, Composed) else "",
            recipe=self.recipe,
            layout=self.schema,
            images=self.images.params,
            vocabulary=self.vocabulary,
            max_sentences=self.max_sentences,
            class_weights=class_weights.tolist(),
            history=history,
            chosen_epoch=chosen_epoch,
            parameters=_count_parameters(model),
            train_cases=len(cases.train),
            validation_cases=len(cases.validation),
        )
        test = load(cases.test) if cases.test else None
        if self.schema.reports:
            save_descriptions(model, run, train, test, hardware, self.decoder_path.with_name(DESCRIPTIONS_FILE))
        run.seconds = round(time.perf_counter() - started, 1)
        if test:
            self._predict(model, run, load(cases.validation) if cases.validation else None, test, hardware)
        return model, run

    def _create_model(self, hardware: Hardware) -> Model:
        recipe, cases, sizes = self.recipe, self.partition, (len(self.vocabulary), self.max_sentences)
        assert cases.validation or not recipe.train.needs_validation
        torch.manual_seed(recipe.train.seed)
        model: Model
        if recipe.method:
            # Some of their layers have no repeatable backward pass on a GPU.
            torch.use_deterministic_algorithms(False)
            model = create_method(recipe, self.schema, *sizes)
        else:
            model = FundusModel(
                recipe.model, self.schema, self.images.params.size, *sizes, bool(recipe.model.pretrained)
            )
        say(
            f"{self.variant}: {_count_parameters(model) / 1e6:.2f}M parameters on {hardware}; {len(cases.train):,} "
            f"training, "
            f"{len(cases.validation):,} validation and {len(cases.test):,} test cases"
        )
        return model.to(hardware.device).eval()

    def _input_store(self, model: Model, hardware: Hardware) -> ArrayStore:
        if not isinstance(model, FundusModel) or not model.encoder or self.recipe.train.augment:
            return self.images
        return self._features(model, hardware)

    def _features(self, model: FundusModel, hardware: Hardware, only: Sequence[str] = ()) -> ArrayStore:
        assert model.encoder
        cases = (*self.partition.train, *self.partition.validation, *self.partition.test)
        views = (view for case in cases for view in case.images if view.modality in self.schema.views)
        return cached_features(model.encoder, self.images, views, hardware, only)

    def _loader(self, store: ArrayStore, cases: Sequence[Case]) -> CaseLoader:
        return CaseLoader(cases, self.schema, store, self.images.key, self.vocabulary, self.max_sentences)

    def _predict(
        self, model: Model, run: Run, validation: CaseLoader | None, test: CaseLoader, hardware: Hardware
    ) -> None:
        """Fills in the run's outputs and timing."""
        predict = partial(predict_logits, model, hardware=hardware, batch_size=self.recipe.train.cases_at_once)

        def outputs(loader: CaseLoader, logits: np.ndarray) -> Outputs:
            logits[:, 0] -= np.log(run.class_weights)
            return Outputs(case_ids=[case.id for case in loader.cases], logits=logits.astype(float).round(6).tolist())

        if validation:
            run.validation = outputs(validation, predict(validation)[0])
        logits, visual, seconds = predict(test)
        diagnoses = uncalibrated_diagnoses(torch.from_numpy(logits[:, 0]), self.schema).numpy()
        run.test = outputs(test, logits)
        if isinstance(model.decoder, GuidedReLSTM):
            save_decoder(model.decoder, visual, self.decoder_path)
        elif model.decoder:
            run.test.drafts = write_drafts(model.decoder, visual, diagnoses, drafter_for(run))
        if "pixels" not in test.arrays:
            assert isinstance(model, FundusModel) and model.encoder
            # Stored features skip the backbone, which a new case cannot.
            views = sum(int((rows >= 0).sum()) for rows in test.rows)
            seconds += views * seconds_an_image(model.encoder, self.images, test.folder, hardware)
        run.timing = Timing(device=str(hardware), ms_per_case=1000 * seconds / len(test), test_seconds=seconds)


def _count_parameters(module: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _fit_vocabulary(cases: Sequence[Case], recipe: Recipe) -> tuple[list[str], int]:
    """The words, and the most sentences that a draft may have."""
    vocabulary = build_vocabulary(((case.patient, case.sentences) for case in cases), recipe.reports.min_patients)
    longest = max(len(case.sentences) for case in cases)
    if vocabulary == SPECIAL:
        if longest:
            say("Too few patients' reports share a word, so only the classifier is trained.")
        return [], 0
    return vocabulary, recipe.reports.max_sentences or longest
