"""Exposure, colour, contrast and sharpness of a prepared image, measured inside its field and at one scale."""

from functools import cache

import numpy as np
from PIL import Image

SIDE = 192
# As shares of the side: the disc that is measured, and how far it keeps from padding, whose edge is not detail.
RADIUS, PADDING_MARGIN = 0.34, 0.04
# Added to what is divided by, in grey levels, so that rounding noise is not taken for a signal.
NOISE, BLACK = 0.02, 10
DIRECTIONS = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])


@cache
def _gaussian(side: int, sigma: float) -> np.ndarray:
    """Blurring is two matrix products, since the base install has no SciPy."""
    distance = np.subtract.outer(np.arange(side), np.arange(side)) / sigma
    kernel = np.exp(-(distance**2) / 2) * (np.abs(distance) < 4)
    return (kernel / kernel.sum(1, keepdims=True)).astype(np.float32)


def _blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    kernel = _gaussian(len(values), sigma)
    return kernel @ values @ kernel.T


def _sample_points(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[2, points] of a grid over all but the padding; and each point's distance from the centre, in sides."""
    side, spans = len(pixels), []
    for used in (pixels.max((1, 2)) > 0, pixels.max(0).max(1) > 0):
        first, end = int(used.argmax()), side - int(used[::-1].argmax())
        margin = min(round(PADDING_MARGIN * side), (end - first - 1) // 2)
        spans.append(slice(first + margin, end - margin, _grid_step(side)))
    points = np.mgrid[spans].reshape(2, -1)
    return points, np.hypot(*(points - (side - 1) / 2)) / side


def _grid_step(side: int) -> int:
    return 2 if side > SIDE / 2 else 1


def _top(values: np.ndarray, share: float) -> np.ndarray:
    """The value that `share` of the last axis exceeds."""
    rank = int((1 - share) * (values.shape[-1] - 1))
    return np.partition(values, rank)[..., rank]


def _saturation(colours: np.ndarray) -> np.ndarray:
    """[3, points] -> [points]."""
    return np.ptp(colours, axis=0) / (colours.max(0) + BLACK)


def measure_image(pixels: np.ndarray) -> dict[str, float]:
    """Of [size, size, 3]. Levels run from 0 to 255, and contrasts are shares of the brightness."""
    if len(pixels) > SIDE:
        pixels = np.asarray(Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BICUBIC, reducing_gap=1.5))
    points, radii = _sample_points(pixels)
    rows, columns = points[:, radii <= max(RADIUS, radii.min())]
    area = len(rows) / (np.pi * (RADIUS * len(pixels) / _grid_step(len(pixels))) ** 2)
    red, green, blue = colours = pixels[rows, columns].T.astype(np.float32, order="C")
    brightest, dimmest = colours.max(0), colours.min(0)
    everywhere = pixels[tuple(points)].T.astype(np.float32, order="C")
    # Vessels show best in green.
    grey = 0.25 * pixels[..., 0].astype(np.float32) + 0.75 * pixels[..., 1].astype(np.float32)
    fine, medium, coarse = (_blurred(grey, sigma) for sigma in (1.0, 2.4, 4.8))
    level = _top(grey[rows, columns], 0.1) + 1
    detail = np.abs(fine - medium)
    local_detail = _blurred(detail, len(pixels) / 32)[rows, columns]

    def curvature(values: np.ndarray, step: int) -> np.ndarray:
        """[directions], at the strongest edges."""
        # Or the bright optic disc would outweigh the vessels.
        values = 20 * np.sqrt(values + BLACK)
        down, across = step * DIRECTIONS.T[..., None]
        ahead, behind = (
            values.take((rows + sign * down) * len(values) + columns + sign * across, mode="clip") for sign in (1, -1)
        )
        return _top(np.abs(ahead + behind - 2 * values[rows, columns]), 0.08) + NOISE

    edges = curvature(medium, 5)
    measures = {
        "brightness": _top(brightest, 0.1),
        "glare": _top(green, 0.5),
        "depth": 255 - _top(dimmest, 0.5),
        # Over the whole picture, or a covered centre would pass for a grey image.
        "colour": _top(_saturation(everywhere), 0.1),
        "saturation": _top(_saturation(colours), 0.5),
        "coolness": _top((np.maximum(green, blue) - red) / (brightest + BLACK), 0.15),
        "chroma": _top(brightest - dimmest, 0.1),
        "redness": _top((red - blue) / (brightest + BLACK), 0.5),
        "lit_area": area * (brightest > 0.3 * _top(brightest, 0.05)).mean(),
        "detailed_area": area * (local_detail > 0.25 * _top(local_detail, 0.2)).mean(),
        "contrast": _top(detail[rows, columns], 0.1) / level,
        "clutter": _top(np.abs(medium - coarse)[rows, columns], 0.4) / level,
        "layering": edges[1] / edges[0],
        # A ratio of two scales: haze dims both alike, and blur only the finer. Motion blurs in one direction.
        "sharpness": (curvature(fine, 1) / edges).min(),
        # Large lesions lower the ratio too, but leave the finest detail as it is.
        "fine_detail": _top(np.abs(grey - fine)[rows, columns], 0.5) / np.sqrt(level),
    }
    # A veil over the whole picture lifts its blacks too.
    measures["clarity"] = measures["contrast"] * max(0, 1 - _top(grey[tuple(points)], 0.98) / level)
    # Some sound fundi are greyish and some are soft, but few are both.
    measures["vividness"] = measures["clarity"] * measures["saturation"]
    return {name: float(value) for name, value in measures.items()}
