"""The joint loss (paper equations 11 and 14 to 16), averaged over a batch's cases."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.config.params import LossWeights
from mrdf.training.loader import Batch


def class_weights(labels: np.ndarray, multi_label: bool, balance: float) -> np.ndarray:
    """The weight of a class's cases: all 1 at balance 0, and inverse frequency at 1."""
    counts = labels.sum(0).clip(min=1)
    if multi_label:
        return ((len(labels) - counts).clip(min=1) / counts) ** balance
    weights = (1 / counts) ** balance
    return weights / (labels @ weights).mean()


class JointLoss(nn.Module):
    """It holds the model, so that one call covers every weight that a step trains."""

    model: Any
    class_weights: Tensor

    def __init__(self, model: nn.Module, weights: LossWeights, class_weights: np.ndarray, multi_label: bool) -> None:
        super().__init__()
        self.model, self.weights, self.multi_label = model, weights, multi_label
        self.register_buffer("class_weights", torch.tensor(class_weights).float())

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss and the logits."""
        label, logits, visual, guides = self.diagnose(batch)
        loss = self.weights.label * label
        if self.model.decoder is not None and batch.words.shape[1]:
            stop, word = self.model.decoder.losses(visual, guides, batch.words)
            loss = loss + self.weights.stop * stop + self.weights.word * word
        return loss / len(logits), logits

    def diagnose(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The summed label loss and the logits; then the features and the labels that the decoder is given."""
        logits, visual = self.model(batch.views, batch.present)
        return self.cross_entropy(logits.float(), batch.labels).sum(), logits.float(), visual, batch.labels

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """[..., classes] -> [...]."""
        if self.multi_label:
            each = labels * self.class_weights * F.logsigmoid(logits) + (1 - labels) * F.logsigmoid(-logits)
            return -each.sum(-1)
        return -(torch.log_softmax(logits, dim=-1) * labels * self.class_weights).sum(-1)


class VoteLoss(JointLoss):
    """For the comparison methods, in which each head has a loss of its own."""

    def diagnose(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        # A method that reads the report gets the reference in training alone.
        votes = self.model.votes(batch.views, batch.present, batch.words if self.model.training else None)
        logits = votes.joined(self.multi_label)
        loss = (self.cross_entropy(votes.logits, batch.labels[:, None, None]).mean(2) * votes.weights).sum()
        guides = logits > 0 if self.multi_label else logits == logits.amax(1, keepdim=True)
        return loss, logits, votes.tokens, guides.float()
