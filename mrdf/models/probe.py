"""A linear path from the frozen blocks straight to the logits, beside the fusion.

It is fitted in closed form, which on a few thousand cases beats gradient descent.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from mrdf.data.schema import Schema, Target
from mrdf.models.encoder import STATISTICS

# The solve takes memory by the square of the cases.
MAX_RIDGE_CASES, CASES_AT_ONCE = 10_000, 1000
# Beside a kernel whose diagonal averages 1.
RIDGE_ALPHA = 0.5
# The scores of similar classes move together, and a stronger penalty hides the differences between them.
LOGISTIC_ALPHA = 0.2


class Statistics(Protocol):
    """[cases, blocks, 5, D], read some cases at a time."""

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


class RidgeProbe(nn.Module):
    """One modality's score for each class, from the encoder's statistics."""

    mean: Tensor
    weight: Tensor

    def __init__(self, blocks: int, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(blocks, STATISTICS, width))
        self.register_buffer("weight", torch.zeros(blocks, STATISTICS, width, classes))

    def forward(self, statistics: Tensor) -> Tensor:
        """[N, blocks, 5, D] -> [N, classes]."""
        return ((statistics.float() - self.mean)[..., None] * self.weight).sum((1, 2, 3))

    def fit(
        self, statistics: Statistics, schema: Schema, truth: np.ndarray, known: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        """Returns each case's scores from a fit that left out its group. Memory does not grow past the sample."""
        everyone = np.arange(len(truth))
        sample = statistics[_sample_groups(everyone, groups)]
        mean, scale = sample.mean(0), sample.std(0).clip(min=1e-3) * np.float32(np.sqrt(sample[0].size))
        del sample

        def features(rows: np.ndarray) -> np.ndarray:
            return ((statistics[rows] - mean) / scale).reshape(len(rows), -1)

        weight, scores = np.zeros((mean.size, schema.num_classes), np.float32), np.zeros(truth.shape, np.float32)
        for target, columns in schema.target_columns():
            if len(rows := _sample_groups(np.flatnonzero(known[:, columns.start]), groups)):
                answers = _answers(target, truth[rows, columns])
                weight[:, columns], scores[rows, columns] = _ridge(features(rows), answers, groups[rows])
                others = np.setdiff1d(everyone, rows)
                for chunk in (others[start : start + CASES_AT_ONCE] for start in range(0, len(others), CASES_AT_ONCE)):
                    scores[chunk, columns] = features(chunk) @ weight[:, columns]
        self.mean.copy_(torch.from_numpy(mean))
        self.weight.copy_(torch.from_numpy(weight.reshape(*mean.shape, -1) / scale[..., None]))
        return scores


class Probes(nn.Module):
    """A ridge probe for each modality, and logistic regressions that turn their scores into logits."""

    weight: Tensor
    bias: Tensor

    def __init__(self, schema: Schema, blocks: int, width: int) -> None:
        super().__init__()
        self.schema, modalities, classes = schema, len(schema.views), schema.num_classes
        self.by_modality = [RidgeProbe(blocks, width, classes) for _ in range(modalities)]
        self.ridges = nn.ModuleList(self.by_modality)
        # One regression for each modality when it comes alone, and a last one for several together.
        self.register_buffer("weight", torch.zeros(modalities + 1, classes, modalities, classes))
        self.register_buffer("bias", torch.zeros(modalities + 1, classes))

    def forward(self, scores: Tensor, present: Tensor) -> Tensor:
        """[B, M, classes], zero where [B, M] is absent -> logits [B, classes]."""
        alone = (present.sum(1, keepdim=True) == 1).float()
        chosen = torch.cat([present.float() * alone, 1 - alone], dim=1)
        logits = (scores[:, None, None] * self.weight).sum((3, 4)) + self.bias
        return (logits * chosen[:, :, None]).sum(1)

    def fit(
        self,
        statistics: Sequence[Statistics],
        present: np.ndarray,
        truth: np.ndarray,
        known: np.ndarray,
        groups: np.ndarray,
    ) -> None:
        """`statistics` has, for each modality, a row for each case that `present` [cases, M] says has it."""
        scores = np.zeros((*present.shape, self.schema.num_classes), np.float32)
        for modality, (ridge, rows) in enumerate(zip(self.by_modality, present.T, strict=True)):
            if rows.any():
                scores[rows, modality] = ridge.fit(
                    statistics[modality], self.schema, truth[rows], known[rows], groups[rows]
                )
        modalities = present.shape[1]
        for number, seen in enumerate([*np.eye(modalities, dtype=bool), np.ones(modalities, bool)]):
            for target, columns in self.schema.target_columns():
                rows, classes = (present @ seen) & known[:, columns.start], len(target.classes)
                inputs = (scores[rows, :, columns] * seen[:, None]).reshape(-1, modalities * classes)
                weight, bias = _logistic(inputs, truth[rows, columns], target.multi_label)
                self.weight[number, columns, :, columns] = torch.from_numpy(weight).view(classes, modalities, classes)
                self.bias[number, columns] = torch.from_numpy(bias)


def _sample_groups(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """At most about MAX_RIDGE_CASES of the rows, in whole groups drawn at random."""
    lots = np.random.default_rng(0).permutation(groups.max() + 1)[groups[rows]]
    return rows[lots <= np.sort(lots)[:MAX_RIDGE_CASES].max(initial=0)]


def _answers(target: Target, truth: np.ndarray) -> np.ndarray:
    """What is regressed. Grades share one score: a score for each fits the training camera, and fails on another."""
    return truth.argmax(1)[:, None] if target.kind == "graded" else truth


def _ridge(features: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and the scores with each group left out in turn, which one inverse gives exactly."""
    targets = ((truth - truth.mean(0)) / truth.std(0).clip(min=1e-3)).astype(np.float32)
    # The 1 stands for an intercept, so that a group that is left out takes its share of the mean with it.
    inverse = np.linalg.inv(features @ features.T + 1 + RIDGE_ALPHA * np.eye(len(features), dtype=np.float32))
    dual = inverse @ targets
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        targets[rows] -= np.linalg.solve(inverse[np.ix_(rows, rows)], dual[rows])
    return features.T @ dual, targets


def _logistic(scores: np.ndarray, truth: np.ndarray, multi_label: bool) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.linear_model import LogisticRegression

    # A light made-up case of each kind, so that a class that these cases lack still gets its row.
    classes = truth.shape[1]
    extra = np.array([[False] * classes, [True] * classes]) if multi_label else np.eye(classes, dtype=bool)
    weights = np.append(np.ones(len(truth)), np.full(len(extra), 0.1))
    scores, truth = np.pad(scores, ((0, len(extra)), (0, 0))), np.vstack([truth, extra])
    answers = truth.T if multi_label else [truth.argmax(1)]
    models = [
        LogisticRegression(alpha=LOGISTIC_ALPHA, max_iter=1000).fit(scores, answer, weights) for answer in answers
    ]
    weight, bias = np.vstack([model.coef_ for model in models]), np.hstack([model.intercept_ for model in models])
    # For two classes scikit-learn gives just the second's lead.
    return (weight, bias) if len(bias) == classes else (np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2)
