"""A bundle: one folder with the ONNX graphs and all that is needed to predict with them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from mrdf.config.params import Columns, ImageParams
from mrdf.core.errors import InputError
from mrdf.core.files import Record, file_digest
from mrdf.core.parallel import ahead
from mrdf.core.terminal import say
from mrdf.data.schema import Schema
from mrdf.inference.decision import Decision
from mrdf.inference.ood import Familiar

MANIFEST = "bundle.json"
INT8 = "int8"
SELF_TEST = f"{INT8}/self_test.npz"
MODEL_CARD = "model_card.md"
TYPICAL_TOKENS = "typical_tokens.npy"


class Manifest(Record):
    id: str
    """A hash of the weights and of every setting that affects a prediction."""
    name: str
    synthetic: bool
    layout: Schema
    images: ImageParams
    columns: Columns
    skips_blank_images: bool
    decision: Decision
    vocabulary: list[str]
    max_words: int
    draft_samples: int
    familiar: dict[str, Familiar]
    files: dict[str, str]

    def view_names(self, modality: str) -> list[str]:
        slots = range(1, self.layout.views[modality] + 1)
        return self.columns.modalities.get(modality) or [f"{modality}_{slot}" for slot in slots]

    def is_sequence(self, modality: str) -> bool:
        return modality not in self.columns.modalities


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a model bundle: it has no {MANIFEST}. Make one with `mrdf export`.")
    manifest = Manifest.load(folder / MANIFEST)
    digests = ahead(lambda name: (folder / name).is_file() and file_digest(folder / name), manifest.files)
    for (name, digest), found in zip(manifest.files.items(), digests, strict=True):
        if found != digest:
            raise InputError(f"{folder / name} is missing or damaged. Copy or export the bundle again.")
    return manifest


def open_session(graph: Path | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # Each graph has its own threads, which would go on spinning on the cores that the next one needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def run_session(session: onnxruntime.InferenceSession, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return session.run(None, {given.name: value for given, value in zip(session.get_inputs(), inputs, strict=True)})


class Graphs:
    """The views have graphs of their own, so that an absent view costs nothing."""

    def __init__(self, folder: Path, int8: bool = False) -> None:
        files = [*folder.glob("*.onnx"), *(folder.glob(f"{INT8}/*.onnx") if int8 else ())]
        self.int8 = int8
        self._sessions = {name: open_session(path) for name, path in {path.stem: path for path in files}.items()}

    def run(self, graph: str, *inputs: np.ndarray) -> list[np.ndarray]:
        return run_session(self._sessions[graph], inputs)

    def encode(self, modality: int, views: np.ndarray, present: np.ndarray) -> np.ndarray:
        """[B, V, H, W, 3] and [B, V] -> [B, V, N, D]."""
        graph = f"views_{modality}"
        tokens = np.zeros((*present.shape, *self._sessions[graph].get_outputs()[0].shape[1:]), np.float32)
        if present.any():
            tokens[present] = self.run(graph, views[present])[0]
        return tokens

    def fuse(self, tokens: Sequence[np.ndarray], present: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The logits, and the visual vector."""
        return self.run("fusion", *tokens, *present)

    def encode_all(self, views: Sequence[np.ndarray], present: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [self.encode(number, own, present[number]) for number, own in enumerate(views)]

    def logits(self, views: Sequence[np.ndarray], present: Sequence[np.ndarray]) -> np.ndarray:
        return self.fuse(self.encode_all(views, present), present)[0]

    def of_image(self, image: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """The visual vector of a case with this as each modality's first view."""
        present = [np.arange(count)[None] == 0 for count in slots]
        views = [np.broadcast_to(image, (1, count, *image.shape)) for count in slots]
        return self.fuse(self.encode_all(views, present), present)[1]

    def word_step(self, *inputs: np.ndarray) -> list[np.ndarray]:
        return self.run("words", *inputs)


def self_test_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def served_graphs(folder: Path) -> Graphs:
    """In int8 if the bundle has that form, and this CPU computes it as well as the one that checked it."""
    if (folder / SELF_TEST).exists():
        graphs = Graphs(folder, int8=True)
        with np.load(folder / SELF_TEST) as test:
            if self_test_error(graphs.of_image(test["image"], test["slots"]), test["expected"]) <= test["limit"]:
                return graphs
        say("This CPU computes the model's int8 form differently, so the exact form is used. It is slower.")
    return Graphs(folder)
