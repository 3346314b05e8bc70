"""The joint loss (paper equations 11 and 14 to 16), averaged over a batch's cases."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.data.vocabulary import PAD
from mrdf.models.network import MRDF
from mrdf.models.relstm import ReLSTM
from mrdf.params import LossWeights
from mrdf.training.batches import Batch


def class_weights(labels: np.ndarray, multi_label: bool, balance: float) -> np.ndarray:
    """The weight of a class's cases: all 1 at balance 0, and inverse frequency at 1."""
    counts = labels.sum(0).clip(min=1)
    if multi_label:
        return ((len(labels) - counts).clip(min=1) / counts) ** balance
    weights = (1 / counts) ** balance
    return weights / (labels @ weights).mean()


def report_losses(decoder: ReLSTM, visual: Tensor, labels: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
    """The stop and the word loss, summed over the batch. A case without a report adds nothing."""
    written = words[:, :, 0] != PAD
    is_last = written & ~F.pad(written[:, 1:], (0, 1))
    topics, stop_logits = decoder.plan(visual, labels, words.shape[1])
    stop = F.binary_cross_entropy_with_logits(stop_logits[written].float(), is_last[written].float(), reduction="sum")
    logits = decoder(topics[written], words[written]).float()
    return stop, F.cross_entropy(logits.flatten(0, 1), words[written].flatten(), ignore_index=PAD, reduction="sum")


class JointLoss(nn.Module):
    """It holds the model, so that one call covers every weight that a step trains."""

    class_weights: Tensor

    def __init__(self, model: MRDF, weights: LossWeights, class_weights: np.ndarray, multi_label: bool) -> None:
        super().__init__()
        self.model, self.weights, self.multi_label = model, weights, multi_label
        self.register_buffer("class_weights", torch.tensor(class_weights).float())

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss and the logits."""
        model = self.model
        logits, visual = model(batch.views, batch.present)
        logits = logits.float()
        if self.multi_label:
            label = F.binary_cross_entropy_with_logits(
                logits, batch.labels, pos_weight=self.class_weights, reduction="sum"
            )
        else:
            label = -(torch.log_softmax(logits, dim=1) * batch.labels * self.class_weights).sum()
        loss = self.weights.label * label
        if model.decoder is not None and batch.words.shape[1]:
            stop, word = report_losses(model.decoder, visual, batch.labels, batch.words)
            loss = loss + self.weights.stop * stop + self.weights.word * word
        return loss / len(logits), logits
