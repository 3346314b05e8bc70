"""The joint loss (paper equations 11 and 14 to 16), averaged over a batch's cases."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mrdf.config.recipe import LossWeights
from mrdf.data.schema import Schema
from mrdf.training.loader import Batch, CaseLoader


def balance_classes(loader: CaseLoader, balance: float) -> np.ndarray:
    """The weight of each class's cases: all 1 at balance 0, and inverse frequency at 1."""
    weights = []
    for target, columns in loader.schema.target_columns():
        counts, cases = loader.labels[:, columns].sum(0).clip(min=1), loader.known[:, columns.start].sum()
        if target.multi_label:
            weights.append(((cases - counts).clip(min=1) / counts) ** balance)
        else:
            weights.append(counts**-balance / np.average(counts**-balance, weights=counts))
    return np.concatenate(weights)


def uncalibrated_diagnoses(logits: Tensor, schema: Schema) -> Tensor:
    """[B, num_classes] -> [B, the first target's classes], of 0 and 1."""
    logits = logits[:, : len(schema.diagnosis.classes)]
    return (logits > 0 if schema.diagnosis.multi_label else logits == logits.amax(1, keepdim=True)).float()


class JointLoss(nn.Module):
    """It holds the model, so that one call covers every weight that a step trains."""

    model: Any
    class_weights: Tensor

    def __init__(self, model: nn.Module, schema: Schema, weights: LossWeights, class_weights: np.ndarray) -> None:
        super().__init__()
        self.model, self.schema, self.weights = model, schema, weights
        self.register_buffer("class_weights", torch.tensor(class_weights).float())

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss and the logits."""
        label_loss, logits, visual, diagnoses = self.diagnose(batch)
        loss = self.weights.label * label_loss
        if self.model.decoder is not None and batch.words.shape[1]:
            stop_loss, word_loss = self.model.decoder.losses(visual, diagnoses, batch.words)
            loss = loss + self.weights.stop * stop_loss + self.weights.word * word_loss
        return loss / len(logits), logits

    def diagnose(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The summed label loss and the logits; then the features and the diagnoses that the decoder is given."""
        logits, visual = self.model(batch.views, batch.present)
        fused, *others = logits.unbind(1)
        loss = self.cross_entropy(fused, batch.labels, batch.known).sum()
        for head in others:
            loss = loss + self.cross_entropy(head, batch.labels, batch.known, balanced=False).sum()
        return loss, fused, visual, batch.labels[:, : len(self.schema.diagnosis.classes)]

    def cross_entropy(self, logits: Tensor, labels: Tensor, known: Tensor, balanced: bool = True) -> Tensor:
        """[..., classes] -> [...], summed over the targets that a case has."""
        terms, positives, negatives = [], labels * self.class_weights if balanced else labels, (1 - labels) * known
        for target, columns in self.schema.target_columns():
            part = logits[..., columns]
            if target.multi_label:
                terms.append(
                    positives[..., columns] * F.logsigmoid(part) + negatives[..., columns] * F.logsigmoid(-part)
                )
            else:
                terms.append(positives[..., columns] * part.log_softmax(-1))
        return -torch.cat(terms, dim=-1).sum(-1)


class VoteLoss(JointLoss):
    """For the comparison methods, in which each head has a loss of its own."""

    def diagnose(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        # A method that reads the report gets the reference in training alone.
        votes = self.model.votes(batch.views, batch.present, batch.words if self.model.training else None)
        logits = votes.joined(self.schema)
        losses = self.cross_entropy(votes.logits, batch.labels[:, None, None], batch.known[:, None, None])
        return (losses.mean(2) * votes.weights).sum(), logits, votes.tokens, uncalibrated_diagnoses(logits, self.schema)
