"""The parts of MRDF that are fitted without gradients: its starting point, and the probes."""

import numpy as np
import torch
from torch import nn

from mrdf.data.splits import linked_groups
from mrdf.models.fundus_model import FundusModel
from mrdf.training.hardware import Hardware
from mrdf.training.loader import CaseLoader

STANDARDIZING_IMAGES = 128


@torch.no_grad()
def initialize_from_data(model: FundusModel, train: CaseLoader, class_weights: np.ndarray, hardware: Hardware) -> None:
    """Start the classifier at the classes' frequencies. With necks, standardise them and fuse nothing at first."""
    prior = (train.labels.sum(0) + 0.5) / (train.known.sum(0) + 1)
    for target, columns in train.schema.target_columns():
        prior[columns] /= 1 - prior[columns] if target.multi_label else 1
    model.network.classifier.bias.copy_(torch.tensor(np.log(class_weights * prior)))
    if model.branches[0].neck is None:
        return
    for branch, rows in zip(model.branches, train.rows, strict=True):
        rows = np.random.default_rng(0).permutation(rows[rows >= 0])[:STANDARDIZING_IMAGES]
        if branch.neck and len(rows):
            chunks = [
                branch.forward_features(model.forward_features(views))
                for views in train.views_at(rows, hardware.device)
            ]
            branch.neck.fit(*(torch.cat(level) for level in zip(*chunks, strict=True)))
    for name, weight in (*model.network.mfswfm.named_parameters(), *model.network.cfft.named_parameters()):
        # The last layer of each residual branch.
        if name.split(".")[-2] in ("proj", "fc2"):
            nn.init.zeros_(weight)


@torch.no_grad()
def fit_probes(model: FundusModel, loader: CaseLoader, hardware: Hardware) -> None:
    assert model.probes
    present = np.stack([(rows >= 0).any(1) for rows in loader.rows], axis=1)
    statistics = [_mean_statistics(model, loader, rows, hardware) for rows in loader.rows]
    model.probes.fit(statistics, present, loader.labels, loader.known, linked_groups(loader.cases))


def _mean_statistics(model: FundusModel, loader: CaseLoader, rows: np.ndarray, hardware: Hardware) -> np.ndarray:
    """The mean over its views, for each case that has any. Their peaks would mostly tell how many there are."""
    counts = (rows >= 0).sum(1)
    if not counts.any():
        return np.zeros(0)
    if "statistics" in loader.arrays:
        by_view = loader.arrays["statistics"][rows[rows >= 0]].astype(np.float32)
    else:
        with hardware.autocast():
            chunks = loader.views_at(rows[rows >= 0], hardware.device)
            by_view = np.concatenate([model.forward_features(views)["statistics"].cpu().numpy() for views in chunks])
    counts = counts[counts > 0]
    return np.add.reduceat(by_view, counts.cumsum() - counts) / counts[:, None, None, None].astype(np.float32)
