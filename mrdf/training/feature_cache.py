"""The frozen blocks' tokens, computed once an image for all epochs, folds and variants."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from mrdf.core.files import digest_of
from mrdf.core.terminal import progress, say
from mrdf.data.array_store import ArrayStore, Made
from mrdf.models.paper.vit import Backbone
from mrdf.training.hardware import Hardware

BATCH = 16


def frozen_tokens(backbone: Backbone, images: ArrayStore, keys: Iterable[str], hardware: Hardware) -> ArrayStore:
    """Frozen blocks are the same in every modality's backbone, so any one of them serves."""
    pixels = images.array()

    @torch.inference_mode()
    def lower(batch: np.ndarray) -> np.ndarray:
        with hardware.autocast():
            return backbone.lower(torch.from_numpy(batch).to(hardware.device)).half().cpu().numpy()

    def compute(missing: list[str]) -> Iterator[Made]:
        say(f"Running the frozen backbone on {len(missing):,} new images")
        for start in progress(range(0, len(missing), BATCH), "Backbone"):
            chunk = missing[start : start + BATCH]
            for key, tokens in zip(chunk, lower(pixels[[images.rows[key] for key in chunk]]), strict=True):
                yield key, tokens, {}

    # Named by what the blocks make of a fixed image, so that any change of weights, settings or code is seen.
    probe = lower(np.random.default_rng(0).integers(0, 256, (1, *images.shape), np.uint8))
    name = digest_of(images.folder.name, hashlib.sha256(probe.tobytes()).hexdigest())[:12]
    store = ArrayStore(images.folder.with_name(f"tokens-{name}"), probe.shape[1:], np.float16)
    store.fill(keys, compute)
    return store
