"""Where the evidence for a class lies.

A patch head's logits are a sum over the patches, and its map shows those terms. Without one, a part of a view is hidden
by swapping its tokens for those of the average training image, and its evidence is how far the log-odds fall.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from mrdf.data.images.decode import Frame, Source, decode
from mrdf.data.images.prepare import Prepared
from mrdf.inference.graphs import Graphs

PASSES_AT_ONCE = 16
# Each square that is hidden costs a pass through the fusion, so a wide model gets fewer cells a side.
FINE_CELLS, COARSE_CELLS, WIDE_MODEL = 8, 4, 256
OVERLAY_SIDE = 512


@dataclass
class ViewEvidence:
    name: str
    modality: str
    share: float
    """Of the evidence for the class, among the case's views."""
    cells: np.ndarray
    """[cells, cells] over the model's square, from 0 to 1; 1 is the strongest in the case."""
    image: Prepared
    source: Source
    frame: Frame

    def heatmap(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """[height, width] over the original image, at its own size unless another is given."""
        width, height = size or self.image.full_size
        left, top, right, bottom = (round(v) for v in np.multiply(self.image.source_box, (width, height) * 2))
        scale = len(self.cells) / len(self.image.pixels)
        x0, y0, x1, y1 = (min(edge * scale, len(self.cells)) for edge in self.image.placed_box)
        part = Image.fromarray(self.cells).resize(
            (right - left, bottom - top), Image.Resampling.BICUBIC, (x0, y0, x1, y1)
        )
        heat = np.zeros((height, width), np.float32)
        heat[top:bottom, left:right] = np.asarray(part).clip(min=0)
        return heat / max(float(heat.max()), 1e-9) * self.cells.max()

    def overlay(self) -> Image.Image:
        """The original image, reduced, under its heatmap."""
        picture = decode(self.source, self.frame, OVERLAY_SIDE)[0].convert("RGB")
        scale = OVERLAY_SIDE / max(picture.size)
        picture = picture.resize((max(1, round(picture.width * scale)), max(1, round(picture.height * scale))))
        opacity = Image.fromarray((self.heatmap(picture.size) * 160).astype(np.uint8))
        # Cyan occurs in neither a colour photograph nor an angiogram.
        return Image.composite(Image.new("RGB", picture.size, (0, 220, 255)), picture, opacity)


@dataclass
class Explanation:
    class_name: str
    views: list[ViewEvidence]

    @property
    def modality_shares(self) -> dict[str, float]:
        names = dict.fromkeys(view.modality for view in self.views)
        return {name: sum(view.share for view in self.views if view.modality == name) for name in names}


def patch_heat(evidence: np.ndarray, target: int, rivals: list[int]) -> np.ndarray:
    """[views, patches, classes] -> [views, side, side], from 0 to 1: what a patch adds beyond the view's usual one."""
    lead = evidence[..., target] - (evidence[..., rivals].mean(-1) if rivals else 0)
    heat = (lead - np.median(lead, axis=1, keepdims=True)).clip(min=0) * evidence.any(-1)
    side = math.isqrt(heat.shape[1])
    return (heat / max(heat.max(), 1e-9)).reshape(-1, side, side).astype(np.float32)


@dataclass
class Occlusion:
    graphs: Graphs
    tokens: list[np.ndarray]
    present: list[np.ndarray]
    typical: np.ndarray
    """[modalities, N, D]."""
    target: int
    rivals: list[int]
    """The other classes of a single-label target; for a grade, those below it."""

    def __post_init__(self) -> None:
        self.views = [(m, int(slot)) for m, mask in enumerate(self.present) for slot in np.flatnonzero(mask)]

    def shares(self) -> np.ndarray:
        """The mean of what a view adds to the others and of what it gives alone, so that views that agree count."""
        count, positions = len(self.views), self.typical.shape[1]
        hidden = np.vstack([np.zeros(count), np.ones(count), np.eye(count), 1 - np.eye(count)]).astype(bool)
        whole, nothing, *rest = self._log_odds(np.repeat(hidden[:, :, None], positions, axis=2))
        evidence = (whole - np.array(rest[:count]) + np.array(rest[count:]) - nothing).clip(min=0)
        return evidence / max(evidence.sum(), 1e-9)

    def heat(self) -> np.ndarray:
        """[views, cells, cells], from 0 to 1."""
        if evidence := self.graphs.patch_evidence(self.tokens, self.present):
            return patch_heat(np.stack([evidence[m][0, slot] for m, slot in self.views]), self.target, self.rivals)
        grid, width = math.isqrt(self.typical.shape[1]), self.typical.shape[2]
        side = min(grid, COARSE_CELLS if width >= WIDE_MODEL else FINE_CELLS)
        band = ((np.arange(grid) + 0.5) * side / grid).astype(int)
        # Squares of 2 x 2 cells, at every offset: a lesion that spans cells survives the hiding of any one.
        spans = [(band == last - 1) | (band == last) for last in range(side + 1)]

        def hidden_squares() -> Iterator[np.ndarray]:
            yield np.zeros((len(self.views), grid * grid), bool)
            for view, rows, columns in product(range(len(self.views)), spans, spans):
                yield np.outer(np.arange(len(self.views)) == view, np.outer(rows, columns))

        whole, *without = self._log_odds(hidden_squares())
        falls = (whole - np.array(without)).reshape(-1, side + 1, side + 1)
        heat = sliding_window_view(falls, (2, 2), axis=(1, 2)).sum((3, 4)).clip(min=0)
        return (heat / max(heat.max(), 1e-9)).astype(np.float32)

    def _log_odds(self, hidden: Iterable[np.ndarray]) -> np.ndarray:
        """Of the target class, for each mask [views, N] of hidden tokens."""
        masks, results = iter(hidden), []
        while chunk := list(islice(masks, PASSES_AT_ONCE)):
            tokens = [np.repeat(views, len(chunk), axis=0) for views in self.tokens]
            for mask, (modality, slot) in zip(np.stack(chunk, axis=1), self.views, strict=True):
                np.copyto(tokens[modality][:, slot], self.typical[modality], where=mask[:, :, None])
            results.append(self.graphs.fuse(tokens, [np.repeat(mask, len(chunk), axis=0) for mask in self.present])[0])
        logits = np.concatenate(results)
        rivals = np.logaddexp.reduce(logits[:, self.rivals], axis=1) if self.rivals else 0
        return logits[:, self.target] - rivals
