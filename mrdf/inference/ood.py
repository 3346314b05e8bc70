"""Noticing an out-of-distribution image, from its colour, layout and texture."""

from collections.abc import Iterable
from functools import cache

import numpy as np
from pydantic import BaseModel

RINGS = 4
# No feature counts as steadier than this, in shares of full brightness.
MIN_SPREAD = 0.01
MARGIN = 1.5
MIN_SIDE = 112


@cache
def _rings(size: int) -> np.ndarray:
    """[RINGS, pixels]: averaging weights, from the centre out to the corners."""
    rows, columns = np.ogrid[:size, :size]
    radius = np.hypot(rows - (size - 1) / 2, columns - (size - 1) / 2).ravel() / size
    members = np.digitize(radius, [0.2, 0.4, 0.54]) == np.arange(RINGS)[:, None]
    return (members / members.sum(1, keepdims=True)).astype(np.float32)


def describe_image(pixels: np.ndarray) -> np.ndarray:
    """Each ring's mean red, green and blue, its contrast and its edge strength."""
    colour = pixels.astype(np.float32) / 255
    grey, rings = colour @ np.full(3, 1 / 3, np.float32), _rings(len(pixels))
    edges = np.hypot(*np.gradient(grey))
    contrast = np.sqrt((rings @ grey.ravel() ** 2 - (rings @ grey.ravel()) ** 2).clip(min=0))
    return np.concatenate([(rings @ colour.reshape(-1, 3)).ravel(), contrast, 4 * rings @ edges.ravel()])


class OodDetector(BaseModel):
    """A Gaussian over the training images' descriptions, and the distance that nearly all of them are within."""

    mean: list[float]
    precision: list[list[float]]
    limit: float
    stride: int = 1
    """Only every so many rows and columns are described, for speed."""

    @classmethod
    def fit(cls, images: Iterable[np.ndarray], size: int) -> OodDetector:
        stride = max(1, size // MIN_SIDE)
        return cls.of(np.stack([describe_image(pixels[::stride, ::stride]) for pixels in images]), stride)

    @classmethod
    def of(cls, descriptions: np.ndarray, stride: int) -> OodDetector:
        mean, count = descriptions.mean(0), len(descriptions)
        covariance = np.cov(descriptions.T, bias=True) + MIN_SPREAD**2 * np.eye(len(mean))
        detector = cls(mean=mean.tolist(), precision=np.linalg.inv(covariance).tolist(), limit=0, stride=stride)
        near = np.quantile(detector.distance(descriptions), 0.98)
        # An image lies farther from a Gaussian that was fitted without it, by much where images are few.
        usual = max(near / np.sqrt(1 - near**2 / count), np.sqrt(len(mean)))
        return detector.model_copy(update={"limit": float(MARGIN * usual)})

    def describe(self, pixels: np.ndarray) -> np.ndarray:
        return describe_image(pixels[:: self.stride, :: self.stride])

    def distance(self, descriptions: np.ndarray) -> np.ndarray:
        offset = descriptions - self.mean
        return np.sqrt((offset @ self.precision * offset).sum(-1))

    def is_outlier(self, pixels: np.ndarray) -> bool:
        return bool(self.distance(self.describe(pixels)) > self.limit)
