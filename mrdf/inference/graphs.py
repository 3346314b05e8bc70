"""A bundle's ONNX graphs: any shared `encoder`, `views_<modality>`, `fusion`, and the decoder's two."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from mrdf.core.terminal import say

INT8 = "int8"
SELF_TEST = f"{INT8}/self_test.npz"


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

    @classmethod
    def for_serving(cls, folder: Path) -> "Graphs":
        """In int8 if the bundle has that form, and this CPU computes it as well as the one that checked it."""
        if (folder / SELF_TEST).exists():
            graphs = cls(folder, int8=True)
            with np.load(folder / SELF_TEST) as test:
                if relative_error(graphs.self_test(test["image"], test["slots"]), test["expected"]) <= test["limit"]:
                    return graphs
            say("This CPU computes the model's int8 form differently, so the exact form is used. It is slower.")
        return cls(folder)

    def run(self, graph: str, *inputs: np.ndarray) -> list[np.ndarray]:
        return run_session(self._sessions[graph], inputs)

    def features(self, images: np.ndarray) -> list[np.ndarray]:
        """What a modality's graph takes, for images [N, H, W, 3]."""
        return self.run("encoder", images) if "encoder" in self._sessions else [images]

    def encode(self, views: Sequence[np.ndarray], present: Sequence[np.ndarray]) -> list[np.ndarray]:
        """[B, V, H, W, 3] and [B, V] for each modality -> its tokens [B, V, N, D]."""
        tokens = []
        for modality, (images, mask) in enumerate(zip(views, present, strict=True)):
            graph = f"views_{modality}"
            tokens.append(np.zeros((*mask.shape, *self._sessions[graph].get_outputs()[0].shape[1:]), np.float32))
            if mask.any():
                tokens[-1][mask] = self.run(graph, *self.features(images[mask]))[0]
        return tokens

    def fuse(self, tokens: Sequence[np.ndarray], present: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The logits, and the visual vector."""
        return self.run("fusion", *tokens, *present)

    def logits(self, views: Sequence[np.ndarray], present: Sequence[np.ndarray]) -> np.ndarray:
        return self.fuse(self.encode(views, present), present)[0]

    def self_test(self, image: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """The visual vector of a case with this as each modality's first view."""
        present = [np.arange(count)[None] == 0 for count in slots]
        views = [np.broadcast_to(image, (1, count, *image.shape)) for count in slots]
        return self.fuse(self.encode(views, present), present)[1]

    def word_step(self, *inputs: np.ndarray) -> list[np.ndarray]:
        return self.run("words", *inputs)


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
