"""The frozen encoder's features, computed once for each image, for all epochs, folds and variants."""

import hashlib
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from mrdf.core.cores import compute_threads
from mrdf.core.files import digest_of, read_json, write_json
from mrdf.core.parallel import parallel_map
from mrdf.core.terminal import progress, say
from mrdf.data.array_store import ArrayStore, Entry
from mrdf.data.case import View
from mrdf.data.images.image_store import ImageStore
from mrdf.inference.runtimes import Bfloat16Session, has_bfloat16
from mrdf.models.encoder import Features, FrozenEncoder, pack
from mrdf.models.tracing import trace_encoder
from mrdf.training.hardware import Hardware

GPU_BATCH, TIMED_ON_CPU = 32, 4
# Tracing takes seconds, which a smaller encoder would not win back.
MIN_TRACED_WEIGHTS = 5e6

Arrays = dict[str, np.ndarray]


class FeaturePass:
    """From prepared images to the arrays that are stored. `only` names the features to keep, if not all."""

    def __init__(self, encoder: FrozenEncoder, size: int, hardware: Hardware, only: Collection[str] = ()) -> None:
        self.encoder, self.size, self.hardware, self.only = encoder, size, hardware, only
        self.on_cpu = hardware.device.type == "cpu"
        large = sum(weight.numel() for weight in encoder.parameters()) > MIN_TRACED_WEIGHTS
        self.as_served = self.on_cpu and large and hardware.dtype == torch.bfloat16 and has_bfloat16()
        # The sample names the cache, and its last bits would depend on the number of threads.
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        features = self._in_pytorch(np.random.default_rng(0).integers(0, 256, (1, size, size, 3), np.uint8))
        torch.set_num_threads(threads)
        self.names, (self.sample,) = list(features), self._stored(features)

    def __call__(self, images: Iterable[np.ndarray]) -> Iterator[Arrays]:
        encode, waiting = self._in_openvino if self.as_served else self._in_pytorch, iter(images)
        batches = iter(lambda: list(islice(waiting, 1 if self.on_cpu else GPU_BATCH)), [])
        threads = compute_threads() if self.as_served else 1
        for arrays in parallel_map(lambda batch: self._stored(encode(np.stack(batch))), batches, threads):
            yield from arrays

    @torch.inference_mode()
    def _in_pytorch(self, images: np.ndarray) -> Features:
        with self.hardware.autocast():
            return self.encoder(torch.from_numpy(images).to(self.hardware.device))

    @cached_property
    def _in_openvino(self) -> Callable[[np.ndarray], Features]:
        """Quicker than PyTorch's bfloat16, and the heads are then fitted on the very features that are served."""
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            trace_encoder(self.encoder, self.size, graph := Path(folder, "encoder.onnx"))
            session = Bfloat16Session(graph, streams=compute_threads())
        return lambda image: dict(zip(self.names, map(torch.from_numpy, session([image])), strict=True))

    def _stored(self, features: Features) -> list[Arrays]:
        packed = pack({name: features[name] for name in self.only or features})
        by_image = zip(*(values.cpu().numpy() for values in packed.values()), strict=True)
        return [dict(zip(packed, arrays, strict=True)) for arrays in by_image]


def cached_features(
    encoder: FrozenEncoder, images: ImageStore, views: Iterable[View], hardware: Hardware, only: Collection[str] = ()
) -> ArrayStore:
    """Under the images' keys."""
    pixels, encode = images.arrays()["pixels"], FeaturePass(encoder, images.params.size, hardware, only)

    def compute(missing: list[str]) -> Iterator[Entry]:
        say(f"Running the frozen backbone on {len(missing):,} new images")
        encoded = progress(encode(pixels[images.rows[key]] for key in missing), "Backbone", len(missing))
        return ((key, arrays, {}) for key, arrays in zip(missing, encoded, strict=True))

    # Named by what the encoder makes of a fixed image, so that a change of weights, settings, code or library is seen.
    digests = {name: hashlib.sha256(values.tobytes()).hexdigest() for name, values in encode.sample.items()}
    store = ArrayStore(
        images.folder.with_name(f"{images.folder.name}-{encoder.name}-{digest_of(digests, encode.as_served)[:12]}"),
        {name: values.shape for name, values in encode.sample.items()},
        {name: values.dtype for name, values in encode.sample.items()},
    )
    store.fill(map(images.key, views), compute)
    return store


@torch.inference_mode()
def seconds_an_image(encoder: FrozenEncoder, images: ImageStore, features: Path, hardware: Hardware) -> float:
    """In PyTorch, on a sample. It is timed once for a device, and kept in the folder of the `features`."""
    if not (note := features / f"seconds-{digest_of(str(hardware))[:12]}.json").exists():
        sample = np.array(images.arrays()["pixels"][: TIMED_ON_CPU if hardware.device.type == "cpu" else GPU_BATCH])
        # A GPU's first pass loads its kernels.
        for _ in range(1 if hardware.device.type == "cpu" else 2):
            started = time.perf_counter()
            with hardware.autocast():
                encoder(torch.from_numpy(sample).to(hardware.device))["tokens"][0, 0, 0].item()
        write_json(note, (time.perf_counter() - started) / len(sample))
    return float(read_json(note))
