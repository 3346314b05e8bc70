"""A bundle: one folder with the ONNX graphs and all that is needed to predict with them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from mrdf.decision import Decision
from mrdf.errors import InputError
from mrdf.files import Record, file_digest
from mrdf.params import Columns, ImageParams
from mrdf.schema import Schema
from mrdf.serving.novelty import Familiar

MANIFEST = "bundle.json"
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
    for name, digest in manifest.files.items():
        if not (folder / name).is_file() or file_digest(folder / name) != digest:
            raise InputError(f"{folder / name} is missing or damaged. Copy or export the bundle again.")
    return manifest


class Graphs:
    """The views have graphs of their own, so that an absent view costs nothing."""

    def __init__(self, folder: Path) -> None:
        options = onnxruntime.SessionOptions()
        # Each graph has its own threads, which would spin on the cores that the next one needs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._sessions = {
            path.stem: onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
            for path in folder.glob("*.onnx")
        }

    def run(self, graph: str, *inputs: np.ndarray) -> list[np.ndarray]:
        session = self._sessions[graph]
        return session.run(None, {given.name: value for given, value in zip(session.get_inputs(), inputs, strict=True)})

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

    def word_step(self, *inputs: np.ndarray) -> list[np.ndarray]:
        return self.run("words", *inputs)
