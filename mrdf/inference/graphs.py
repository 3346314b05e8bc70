"""A bundle's ONNX graphs: any shared `encoder`, `views_<modality>`, `fusion`, and the decoder's two."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from mrdf.core.terminal import say
from mrdf.inference.runtimes import Bfloat16Session, OnnxSession, has_bfloat16, has_gpu_runtime

Form = Literal["exact", "gpu", "bfloat16", "int8", "int8 without VNNI"]
INT8, ENCODER = "int8", "encoder"
# A bundle has the self-test of each form that it may be run in.
SELF_TESTS: dict[Form, str] = {
    "gpu": "gpu_self_test.npz",
    "bfloat16": "bfloat16_self_test.npz",
    "int8": f"{INT8}/self_test.npz",
    "int8 without VNNI": f"{INT8}/self_test.npz",
}


def backbone_graphs(folder: Path) -> list[Path]:
    """Those that take pixels, and nearly all of the time."""
    return [*folder.glob(f"{ENCODER}.onnx")] or sorted(folder.glob("views_*.onnx"))


class Graphs:
    """The views have graphs of their own, so that an absent view costs nothing."""

    def __init__(self, folder: Path, form: Form = "exact") -> None:
        files = [*folder.glob("*.onnx"), *(folder.glob(f"{INT8}/*.onnx") if form.startswith(INT8) else ())]
        backbones, self.form = backbone_graphs(folder), form

        def open_session(path: Path) -> OnnxSession | Bfloat16Session:
            if form == "bfloat16" and path in backbones:
                return Bfloat16Session(path)
            return OnnxSession(path, form == "gpu" and path.stem.startswith((ENCODER, "views")), form.endswith("VNNI"))

        self._sessions = {name: open_session(path) for name, path in {path.stem: path for path in files}.items()}

    @classmethod
    def for_serving(cls, folder: Path) -> Graphs:
        """In the quickest form that the bundle was checked in, and that this machine computes as well."""
        for form in _forms_to_try(folder):
            with np.load(folder / SELF_TESTS[form]) as test:
                try:
                    graphs = cls(folder, form)
                    error = relative_error(graphs.self_test(test["image"], test["slots"]), test["expected"])
                # A GPU may be full or lack a library, and each runtime has error classes of its own.
                except Exception as failure:
                    say(f"The model's {form} form does not run here ({type(failure).__name__}), so it is not used.")
                    continue
                if error <= test["limit"]:
                    return graphs
            say(f"This machine computes the model's {form} form differently, so it is not used.")
        return cls(folder)

    def run(self, graph: str, *inputs: np.ndarray) -> list[np.ndarray]:
        return self._sessions[graph](inputs)

    def features(self, image: np.ndarray) -> list[np.ndarray]:
        """What a modality's graph takes, for one image [1, H, W, 3]."""
        return self.run(ENCODER, image) if ENCODER in self._sessions else [image]

    def encode(self, views: Sequence[np.ndarray], present: Sequence[np.ndarray]) -> list[np.ndarray]:
        """[B, V, H, W, 3] and [B, V] for each modality -> its tokens [B, V, N, D]."""
        tokens = []
        for modality, (images, mask) in enumerate(zip(views, present, strict=True)):
            graph = f"views_{modality}"
            tokens.append(np.zeros((*mask.shape, *self._sessions[graph].output_shape), np.float32))
            if ENCODER in self._sessions:
                # Each image has its own number of patches inside the field.
                for place in zip(*np.nonzero(mask), strict=True):
                    tokens[-1][place] = self.run(graph, *self.features(images[place][None]))[0][0]
            elif mask.any():
                tokens[-1][mask] = self.run(graph, images[mask])[0]
        return tokens

    def fuse(self, tokens: Sequence[np.ndarray], present: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The logits, and the visual vector."""
        return self.run("fusion", *tokens, *present)[:2]

    def patch_evidence(self, tokens: Sequence[np.ndarray], present: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each modality's [B, V, patches, classes], if the model has a patch head."""
        return self.run("fusion", *tokens, *present)[2:]

    def logits(self, views: Sequence[np.ndarray], present: Sequence[np.ndarray]) -> np.ndarray:
        return self.fuse(self.encode(views, present), present)[0]

    def self_test(self, image: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """The visual vector of a case with this as each modality's first view."""
        present = [np.arange(count)[None] == 0 for count in slots]
        views = [np.broadcast_to(image, (1, count, *image.shape)) for count in slots]
        return self.fuse(self.encode(views, present), present)[1]

    def word_step(self, *inputs: np.ndarray) -> list[np.ndarray]:
        return self.run("words", *inputs)


def _forms_to_try(folder: Path) -> Iterator[Form]:
    needs = {"gpu": has_gpu_runtime, "bfloat16": has_bfloat16}
    return (form for form, test in SELF_TESTS.items() if (folder / test).exists() and needs.get(form, lambda: True)())


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
