"""Finding the retina's disc in a photograph."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

SEARCH_SIDE = 128
# Strokes thinner than this share of the search image are text, not retina.
TEXT_STROKE = 7
# The brightest grey level of a dark ground.
MAX_GROUND = 40
# What is kept of a round field's square, as a share of its side.
DISC_RADIUS = 0.52


@dataclass(frozen=True)
class Retina:
    box: tuple[float, float, float, float]
    """Left, top, right and bottom, as shares of the width and height."""
    round: bool
    """Whether all of it lies in the circle around the box's centre, so that the corners can be blanked."""


WHOLE = Retina((0.0, 0.0, 1.0, 1.0), round=False)


def find_retina(image: Image.Image) -> Retina:
    """The whole image, unless a large, roughly round field lies on a dark ground."""
    brightness = without_text(search_channels(image)[0].max(0))
    height, width = brightness.shape
    ground = int(brightness.min())
    lit = brightness > lit_threshold(ground, int(brightness.max()))
    if ground > MAX_GROUND or not lit.any():
        return WHOLE
    left, right = _longest_run(lit.max(0))
    top, bottom = _longest_run(lit[:, left:right].max(1))
    field = lit[top:bottom, left:right]
    high, wide = field.shape
    if min(high, wide) < 0.4 * min(height, width) or not 0.6 <= wide / high <= 1.67:
        return WHOLE
    rows, columns = np.ogrid[:high, :wide]
    outside = np.hypot(rows - (high - 1) / 2, columns - (wide - 1) / 2) > 0.51 * max(high, wide) + 1
    is_round = bool((field & outside).sum() <= 0.003 * field.size and field.mean() >= 0.68)
    if not is_round and wide == width:
        return WHOLE
    return Retina((left / width, top / height, right / width, bottom / height), is_round)


def search_channels(image: Image.Image) -> tuple[np.ndarray, int]:
    """[channels, height, width] of a small copy, and the factor that it was reduced by."""
    factor = max(1, min(image.size) // SEARCH_SIDE)
    return np.stack([np.asarray(band) for band in image.reduce(factor).split()]), factor


def without_text(brightness: np.ndarray) -> np.ndarray:
    stroke = TEXT_STROKE * min(brightness.shape) // SEARCH_SIDE | 1
    return spread(spread(brightness, stroke, np.minimum), stroke, np.maximum)


def lit_threshold(ground: int, peak: int) -> float:
    # Relative to the frame's own range, since early angiogram frames are nearly black.
    return ground + min(12, max(2, 0.06 * (peak - ground)))


def spread(values: np.ndarray, size: int, combine: np.ufunc) -> np.ndarray:
    """The minimum or maximum over each size x size square."""
    for _ in range(2):
        padded = np.concatenate([values[:1]] * (size // 2) + [values] + [values[-1:]] * (size // 2))
        values = combine.reduce([padded[shift : shift + len(values)] for shift in range(size)]).T
    return values


def _longest_run(flags: np.ndarray) -> tuple[int, int]:
    runs = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    start, end = runs[np.diff(runs).argmax()]
    return int(start), int(end)
