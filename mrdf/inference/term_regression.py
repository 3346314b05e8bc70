"""How likely a case's report is to have each term, from its labels, its views and their images."""

import base64
import io
import zlib
from typing import Annotated

import numpy as np
from pydantic import BaseModel, PlainSerializer, PlainValidator

from mrdf.inference.reader import Source


def _packed(values: np.ndarray) -> str:
    np.save(file := io.BytesIO(), values.astype(np.float32))
    return base64.b64encode(zlib.compress(file.getvalue(), 1)).decode()


def _unpacked(value: str | np.ndarray) -> np.ndarray:
    return np.load(io.BytesIO(zlib.decompress(base64.b64decode(value)))) if isinstance(value, str) else value


Array = Annotated[np.ndarray, PlainValidator(_unpacked), PlainSerializer(_packed)]


def view_features(descriptions: np.ndarray, present: np.ndarray, source: Source) -> np.ndarray:
    """[cases, slots, D] and [cases, slots] -> a view's description, or the mean and the peak of several."""
    values, mask = descriptions[:, source], present[:, source, None]
    if len(source) == 1:
        return values[:, 0]
    mean = (values * mask).sum(1) / mask.sum(1, dtype=values.dtype).clip(min=1)
    return np.hstack([mean, np.where(mask, values, mean[:, None]).max(1)])


class TermRegression(BaseModel):
    sources: list[Source]
    means: list[Array]
    by_feature: Array
    """[features, components]."""
    components: Array
    """[components, terms]."""
    by_label: Array
    """[1 + classes + slots, terms + 1]. The last column gives the number of a report's terms, rare ones included."""

    def image_scores(self, descriptions: np.ndarray, present: np.ndarray) -> np.ndarray:
        """[cases, slots, D] and [cases, slots] -> [cases, components]."""
        features = [
            (view_features(descriptions, present, source) - mean) * present[:, source].any(1, keepdims=True)
            for source, mean in zip(self.sources, self.means, strict=True)
        ]
        return np.hstack(features) @ self.by_feature

    def terms(self, labels: np.ndarray, image_scores: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, float]:
        """Of one case: each term's chance, and the expected number of terms."""
        expected = np.hstack([1, labels, present]) @ self.by_label
        return (expected[:-1] + image_scores @ self.components).clip(0, 1), max(expected[-1], 1)
