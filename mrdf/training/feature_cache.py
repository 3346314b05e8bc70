"""The frozen encoder's features, computed once for each image, for all epochs, folds and variants."""

import hashlib
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import torch

from mrdf.core.files import digest_of
from mrdf.core.terminal import progress, say
from mrdf.data.array_store import ArrayStore, Entry
from mrdf.data.case import View
from mrdf.data.images.image_store import ImageStore
from mrdf.models.encoder import FrozenEncoder
from mrdf.training.hardware import Hardware

BATCH_SIZE = 16


def cached_features(
    encoder: FrozenEncoder, images: ImageStore, views: Iterable[View], hardware: Hardware, only: Collection[str] = ()
) -> ArrayStore:
    """Under the images' keys. `only` names the features to keep, if not all."""
    pixels = images.arrays()["pixels"]

    @torch.inference_mode()
    def encode(batch: np.ndarray) -> dict[str, np.ndarray]:
        with hardware.autocast():
            features = encoder(torch.from_numpy(batch).to(hardware.device))
        return {name: features[name].half().cpu().numpy() for name in only or features}

    def compute(missing: list[str]) -> Iterator[Entry]:
        say(f"Running the frozen backbone on {len(missing):,} new images")
        for start in progress(range(0, len(missing), BATCH_SIZE), "Backbone"):
            keys = missing[start : start + BATCH_SIZE]
            features = encode(pixels[[images.rows[key] for key in keys]])
            for row, key in enumerate(keys):
                yield key, {name: values[row] for name, values in features.items()}, {}

    # Named by what the encoder makes of a fixed image, so that a change of weights, settings, code or library is seen.
    sample = encode(np.random.default_rng(0).integers(0, 256, (1, *pixels.shape[1:]), np.uint8))
    digest = digest_of(
        images.folder.name, {name: hashlib.sha256(values.tobytes()).hexdigest() for name, values in sample.items()}
    )
    shapes = {name: values.shape[1:] for name, values in sample.items()}
    store = ArrayStore(images.folder.with_name(f"features-{digest[:12]}"), shapes, np.float16)
    store.fill(map(images.key, views), compute)
    return store
