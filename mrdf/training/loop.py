"""The training loop."""

import math
import time

import numpy as np
import torch

from mrdf.config.recipe import TrainParams
from mrdf.core.errors import InputError
from mrdf.core.terminal import progress, say
from mrdf.evaluation.metrics import Outcomes, classification_metrics
from mrdf.evaluation.run_record import Epoch
from mrdf.training.augment import augment, drop_modalities
from mrdf.training.checkpoints import Checkpoint, TrainingState
from mrdf.training.distributed import ProcessGroup
from mrdf.training.loader import Batch, CaseLoader, in_chunks
from mrdf.training.losses import JointLoss, uncalibrated_diagnoses
from mrdf.training.optimizer import create_optimizer, learning_rate

# Compiling takes about a minute, which a shorter run does not win back.
MIN_COMPILED_VIEWS = 100_000


class Trainer:
    def __init__(self, loss: JointLoss, params: TrainParams, group: ProcessGroup) -> None:
        self.model, self.params, self.group, self.hardware = loss.model, params, group, group.hardware
        self.loss = loss.to(group.hardware.device)
        self.distributed_loss = group.wrap(self.loss)

    def initial_state(self) -> TrainingState:
        scaler = torch.amp.GradScaler(self.hardware.device.type, enabled=self.hardware.dtype == torch.float16)
        return TrainingState(self.model, create_optimizer(self.model, self.params), scaler)

    def fit(self, train: CaseLoader, validation: CaseLoader | None, checkpoint: Checkpoint) -> tuple[list[Epoch], int]:
        """Leaves the chosen epoch's weights in the model. Returns the history and that epoch."""
        state = self.initial_state()
        if sum((rows >= 0).sum() for rows in train.rows) * self.params.epochs >= MIN_COMPILED_VIEWS:
            self.hardware.compile(self.model)
        with self.group.main_first():
            checkpoint.restore(state)
        for number in range(len(state.history) + 1, self.params.epochs + 1):
            state.history.append(epoch := self._run_epoch(state, train, validation, number))
            if not self.group.is_main:
                continue
            validated = (
                f"validation loss {epoch.validation_loss:.3f}  F1 {epoch.validation_f1 or 0:.3f}  "
                if validation
                else ""
            )
            say(f"epoch {number}/{self.params.epochs}  loss {epoch.train_loss:.3f}  {validated}{epoch.seconds:.1f} s")
            self._keep_weights(state, number)
            checkpoint.save(state)
        self.model.load_state_dict(state.best, strict=False)
        return state.history, self._chosen(state.history)

    def _keep_weights(self, state: TrainingState, number: int) -> None:
        """The best epoch's; or the mean of those in the second half of the run."""
        averaged = number - self.params.epochs // 2 if self.params.keep_epoch == "average" else 0
        if averaged > 0 or (self.params.keep_epoch == "best" and self._chosen(state.history) == number):
            for name, weight in state.trained_weights().items():
                weight = weight.to("cpu", copy=True)
                is_mean = averaged > 1 and weight.is_floating_point()
                state.best[name] = state.best[name].lerp(weight, 1 / averaged) if is_mean else weight

    def _run_epoch(self, state: TrainingState, train: CaseLoader, validation: CaseLoader | None, number: int) -> Epoch:
        started = time.perf_counter()
        loss, rate = self._train_epoch(state, train, number)
        validation_loss, f1 = self._validate(validation) if validation else (0.0, None)
        # Every process must take the same decisions from these.
        train_loss, validation_loss = self.group.mean(torch.stack([loss, loss.new_tensor(validation_loss)])).tolist()
        if not math.isfinite(train_loss + validation_loss):
            raise InputError(
                f"The loss is not finite in epoch {number}: training diverged at a learning rate of "
                f"{rate:g}. Lower train.learning_rate, set train.clip_norm, or set train.precision to fp32."
            )
        return Epoch(
            epoch=number,
            train_loss=train_loss,
            validation_loss=validation_loss if validation else None,
            validation_f1=f1,
            learning_rate=rate,
            seconds=time.perf_counter() - started,
        )

    @torch.inference_mode()
    def _validate(self, loader: CaseLoader) -> tuple[float, float | None]:
        """The mean loss, and the macro F1 of the classifier's diagnoses before calibration."""
        self.model.eval()
        total, diagnoses = 0.0, []
        for batch in loader.batches(self.params.cases_at_once, self.hardware.device):
            with self.hardware.autocast():
                loss, logits = self.loss(batch)
            total += loss.item() * len(logits)
            diagnoses.append(uncalibrated_diagnoses(logits, loader.schema))
        target, given = loader.schema.diagnosis, torch.cat(diagnoses).cpu().numpy()
        truth, known = target.truth(loader.cases)
        return total / len(loader), classification_metrics(Outcomes(target, truth, given > 0, given)[known])["f1"]

    def _train_epoch(self, state: TrainingState, loader: CaseLoader, number: int) -> tuple[torch.Tensor, float]:
        params = self.params
        # Seeded by epoch, so that a resumed run draws what an unbroken one would.
        rng = np.random.default_rng([params.seed, number])
        torch.manual_seed(int(rng.integers(2**62)) + self.group.rank)
        chunks = in_chunks(rng.permutation(len(loader)), params.batch_size)
        size = params.cases_at_once * self.group.size
        parts = [(step, part) for step, chunk in enumerate(chunks) for part in in_chunks(chunk, size)]
        shards, weights = zip(*(self.group.shard(part) for _, part in parts), strict=True)
        batches = loader.batches_of(shards, self.hardware.device)
        past = [epoch.validation_loss or 0 for epoch in state.history]
        total = torch.zeros((), device=self.hardware.device)
        self.model.train()
        shown = progress(batches, f"epoch {number}/{params.epochs}", len(parts)) if self.group.is_main else batches
        for (step, part), weight, batch in zip(parts, weights, shown, strict=True):
            rate = learning_rate(params, (number - 1 + (step + 0.5) / len(chunks)) / params.epochs, past)
            total += self.accumulate(state, batch, weight * len(part) / len(chunks[step])) * len(chunks[step])
            if part[-1] == chunks[step][-1]:
                self.update(state, rate)
        return total / len(loader), rate

    def accumulate(self, state: TrainingState, batch: Batch, weight: float = 1.0) -> torch.Tensor:
        """Adds to the gradient, and returns the loss. Neither this nor `update` makes the host wait for a GPU."""
        params = self.params
        if params.augment:
            batch.views = [{"pixels": augment(views["pixels"], params.augment)} for views in batch.views]
        batch.present = drop_modalities(batch.present, params.modality_dropout)
        with self.hardware.autocast():
            loss = self.distributed_loss(batch)[0] * weight
        state.scaler.scale(loss).backward()
        return loss.detach()

    def update(self, state: TrainingState, rate: float) -> None:
        params, optimizer, scaler = self.params, state.optimizer, state.scaler
        for weights in optimizer.param_groups:
            weights["lr"] = rate * weights["scale"]
        if params.clip_norm:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), params.clip_norm, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    def _chosen(self, history: list[Epoch]) -> int:
        if self.params.keep_epoch != "best":
            return len(history)
        return min(history, key=lambda epoch: epoch.validation_loss or 0).epoch
