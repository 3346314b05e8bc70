"""MRDF's first weights, where they differ from PyTorch's own."""

import numpy as np
import torch
from torch import nn

from mrdf.models.paper.network import MRDF
from mrdf.training.hardware import Hardware
from mrdf.training.loader import Feed

STANDARDISING_IMAGES = 128


@torch.no_grad()
def start_from_the_data(model: MRDF, fit: Feed, weights: np.ndarray, hardware: Hardware) -> None:
    """Start the classifier at the classes' frequencies. With necks, standardise them and fuse nothing at first."""
    share = (fit.labels.sum(0) + 0.5) / (len(fit) + 1)
    model.classifier.bias.copy_(
        torch.tensor(np.log(weights * (share / (1 - share) if fit.schema.multi_label else share)))
    )
    if model.streams[0].neck is None:
        return
    for stream, rows in zip(model.streams, fit.rows, strict=True):
        rows = np.random.default_rng(0).permutation(rows[rows >= 0])[:STANDARDISING_IMAGES]
        if stream.neck and len(rows):
            found = [stream.backbone.upper(stream.lower(own)[0]) for own in fit.views_at(rows, hardware.device)]
            stream.neck.fit([torch.cat(level) for level in zip(*found, strict=True)])
    for fusion in (model.cfft, *(stream.mfswfm for stream in model.streams if stream.mfswfm)):
        for name, weight in fusion.named_parameters():
            # The last layer of each residual branch.
            if name.split(".")[-2:-1] in (["proj"], ["fc2"]):
                nn.init.zeros_(weight)
