"""The parts of MRDF that are fitted without gradients: its starting point, and the probes."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from mrdf.data.splits import linked_groups
from mrdf.models.encoder import Features
from mrdf.models.fundus_model import FundusModel
from mrdf.training.hardware import Hardware
from mrdf.training.loader import CaseLoader

STANDARDIZING_IMAGES, STANDARDIZING_STRIDE = 128, 3


@torch.no_grad()
def initialize_from_data(model: FundusModel, train: CaseLoader, class_weights: np.ndarray, hardware: Hardware) -> None:
    """Start the heads at the classes' frequencies, and standardise their inputs. With necks, fuse nothing at first."""
    prior = (train.labels.sum(0) + 0.5) / (train.known.sum(0) + 1)
    for target, columns in train.schema.target_columns():
        prior[columns] /= 1 - prior[columns] if target.multi_label else 1
    model.network.classifier.bias.copy_(torch.tensor(np.log(class_weights * prior)))
    if model.patch_bias is not None:
        model.patch_bias.copy_(torch.tensor(np.log(prior)))
    for head in model.patch_heads:
        nn.init.zeros_(head.scores.weight)
    for modality, rows in enumerate(train.rows if model.branches[0].neck or model.patch_heads else ()):
        if len(rows := np.random.default_rng(0).permutation(rows[rows >= 0])[:STANDARDIZING_IMAGES]):
            with hardware.autocast():
                _standardize(model, modality, train.views_at(rows, hardware.device))
    if model.branches[0].neck is None:
        return
    for name, weight in (*model.network.mfswfm.named_parameters(), *model.network.cfft.named_parameters()):
        # The last layer of each residual branch.
        if name.split(".")[-2] in ("proj", "fc2"):
            nn.init.zeros_(weight)


def _standardize(model: FundusModel, modality: int, chunks: Iterable[Features]) -> None:
    branch = model.branches[modality]
    summaries, sampled = [], []
    for views in chunks:
        patches = branch.forward_features(model.forward_features(views))
        summaries.append(patches.summary[:, 0])
        sampled.append(patches.only_patches(patches.tokens)[patches.inside][::STANDARDIZING_STRIDE].clone())
    tokens = torch.cat(sampled)
    if branch.neck:
        branch.neck.summary.fit(torch.cat(summaries))
        branch.neck.patches.fit(tokens)
    if model.patch_heads:
        model.patch_heads[modality].hidden.fit(tokens)


@dataclass
class CaseStatistics:
    """The mean over its views, for each case that has any. Their peaks would mostly tell how many there are."""

    by_view: np.ndarray
    rows: np.ndarray
    """[cases, slots] into `by_view`; -1 for an absent view."""

    def __getitem__(self, cases: np.ndarray) -> np.ndarray:
        return np.stack([self.by_view[rows[rows >= 0]].mean(0, dtype=np.float32) for rows in self.rows[cases]])


def fit_probes(model: FundusModel, loader: CaseLoader) -> None:
    """`loader` has the encoder's stored statistics."""
    assert model.probes
    present = np.stack([(rows >= 0).any(1) for rows in loader.rows], axis=1)
    statistics = [CaseStatistics(loader.arrays["statistics"], rows[(rows >= 0).any(1)]) for rows in loader.rows]
    model.probes.fit(statistics, present, loader.labels, loader.known, linked_groups(loader.cases))
