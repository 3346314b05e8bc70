"""The training loop. It is given no scored case."""

import math
import time

import numpy as np
import torch

from mrdf.config.params import TrainParams
from mrdf.core.errors import InputError
from mrdf.core.terminal import progress, say
from mrdf.evaluation.metrics import Scored, classification_metrics
from mrdf.inference.decision import Decision
from mrdf.training.augment import augmented, with_modalities_dropped
from mrdf.training.checkpoints import Checkpoint, TrainingState
from mrdf.training.distributed import Team
from mrdf.training.loader import Batch, Feed, in_chunks
from mrdf.training.losses import JointLoss
from mrdf.training.optimizer import create_optimizer, learning_rate
from mrdf.training.records import Epoch


class Trainer:
    def __init__(self, loss: JointLoss, params: TrainParams, team: Team) -> None:
        self.model, self.params, self.team, self.hardware = loss.model, params, team, team.hardware
        self.loss = loss.to(team.hardware.device)
        self.hardware.compile_blocks(self.model)
        self.shared_loss = team.synchronised(self.loss)

    def first_state(self) -> TrainingState:
        scaler = torch.amp.GradScaler(self.hardware.device.type, enabled=self.hardware.dtype == torch.float16)
        return TrainingState(self.model, create_optimizer(self.model, self.params), scaler)

    def fit(self, training: Feed, validation: Feed, checkpoint: Checkpoint) -> tuple[list[Epoch], int]:
        """Leaves the chosen epoch's weights in the model. Returns the history and that epoch."""
        state = self.first_state()
        with self.team.leader_first():
            checkpoint.restore(state)
        for number in range(len(state.history) + 1, self.params.epochs + 1):
            started = time.perf_counter()
            own_loss, rate = self._train_epoch(state, training, number)
            validation_loss, logits = self.validate(validation)
            # Every process must take the same decisions from these.
            losses = torch.stack([own_loss, own_loss.new_tensor(validation_loss)])
            train_loss, validation_loss = self.team.mean(losses).tolist()
            if not math.isfinite(train_loss + validation_loss):
                raise InputError(
                    f"The loss is not finite in epoch {number}: training diverged at a learning rate of "
                    f"{rate:g}. Lower train.learning_rate, set train.clip_norm, or set train.precision to fp32."
                )
            epoch = Epoch(
                epoch=number,
                train_loss=train_loss,
                validation_loss=validation_loss,
                validation_f1=self._f1(logits, validation),
                learning_rate=rate,
                seconds=time.perf_counter() - started,
            )
            state.history.append(epoch)
            if not self.team.leads:
                continue
            say(
                f"epoch {number}/{self.params.epochs}  loss {train_loss:.3f}  validation loss "
                f"{validation_loss:.3f}  F1 {epoch.validation_f1 or 0:.3f}  {epoch.seconds:.1f} s"
            )
            if self.params.keep_epoch == "best" and self._chosen(state.history) == number:
                state.best = {name: weight.to("cpu", copy=True) for name, weight in state.trained_weights().items()}
            checkpoint.save(state)
        self.model.load_state_dict(state.best, strict=False)
        return state.history, self._chosen(state.history)

    @torch.inference_mode()
    def validate(self, feed: Feed) -> tuple[float, np.ndarray]:
        """The mean loss and the logits."""
        self.model.eval()
        total, logits = 0.0, []
        for batch in feed.batches(self.params.batch_size, self.hardware.device):
            with self.hardware.autocast():
                loss, own = self.loss(batch)
            total += loss.item() * len(own)
            logits.append(own.cpu().numpy())
        return total / len(feed), np.concatenate(logits)

    def _train_epoch(self, state: TrainingState, feed: Feed, number: int) -> tuple[torch.Tensor, float]:
        params = self.params
        # Seeded by epoch, so that a resumed run draws what an unbroken one would.
        rng = np.random.default_rng([params.seed, number])
        torch.manual_seed(int(rng.integers(2**62)) + self.team.rank)
        chunks = in_chunks(rng.permutation(len(feed)), params.batch_size)
        shares, weights = zip(*map(self.team.share, chunks), strict=True)
        steps, batches = len(chunks), feed.gathered(shares, self.hardware.device)
        past = [epoch.validation_loss for epoch in state.history]
        total = torch.zeros((), device=self.hardware.device)
        self.model.train()
        for step, batch in enumerate(
            progress(batches, f"epoch {number}/{params.epochs}", steps) if self.team.leads else batches
        ):
            rate = learning_rate(params, (number - 1 + (step + 0.5) / steps) / params.epochs, past)
            total += self.step(state, batch, rate, weights[step]) * len(chunks[step])
        return total / len(feed), rate

    def step(self, state: TrainingState, batch: Batch, rate: float, weight: float = 1.0) -> torch.Tensor:
        """Returns the loss. Nothing here makes the host wait for a GPU."""
        params, optimizer, scaler = self.params, state.optimizer, state.scaler
        for group in optimizer.param_groups:
            group["lr"] = rate * group["scale"]
        batch.views = [augmented(views, params.augment) for views in batch.views]
        batch.present = with_modalities_dropped(batch.present, params.modality_dropout)
        with self.hardware.autocast():
            loss = self.shared_loss(batch)[0] * weight
        scaler.scale(loss).backward()
        if params.clip_norm:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), params.clip_norm, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return loss.detach()

    def _chosen(self, history: list[Epoch]) -> int:
        if self.params.keep_epoch == "last":
            return len(history)
        return min(history, key=lambda epoch: epoch.validation_loss).epoch

    def _f1(self, logits: np.ndarray, feed: Feed) -> float | None:
        decision = Decision(thresholds=[0.5] * logits.shape[1] if self.loss.multi_label else None)
        return classification_metrics(Scored.of(logits, feed.labels, decision))["f1"]
