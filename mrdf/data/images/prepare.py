"""From a file to the square that the model sees. Training and prediction both come through `prepare`."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from mrdf.config.preparation_params import ImageParams
from mrdf.data.images.decode import Source, decode
from mrdf.data.images.outline import blank_outside_field
from mrdf.data.images.retina import DISC_RADIUS, WHOLE, find_retina


@dataclass
class Prepared:
    pixels: np.ndarray
    """[size, size, 3], uint8."""
    full_size: tuple[int, int]
    source_box: tuple[float, float, float, float]
    """The part of the file that was kept, as shares of its width and height."""
    placed_box: tuple[int, int, int, int]
    """Where that part lies in `pixels`; the rest is padding."""
    blank: bool
    colour: bool


def is_cropped(modality: str, params: ImageParams) -> bool:
    return params.crop and "oct" not in modality.casefold()


def prepare(source: Source, modality: str, params: ImageParams, frame: int | None = None) -> Prepared:
    image, full_size = decode(source, params.frame if frame is None else frame, 2 * params.size)
    retina = WHOLE
    if is_cropped(modality, params):
        retina = find_retina(image)
        if blanked := blank_outside_field(image, retina):
            image, retina = blanked, find_retina(blanked)
    left, top, right, bottom = retina.box
    box = (left * image.width, top * image.height, right * image.width, bottom * image.height)
    scale = params.size / max(box[2] - box[0], box[3] - box[1])
    width, height = (max(1, round(side * scale)) for side in (box[2] - box[0], box[3] - box[1]))
    kept = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC, box, 3.0).convert("RGB"))
    x, y = (params.size - width) // 2, (params.size - height) // 2
    pixels = np.zeros((params.size, params.size, 3), np.uint8)
    pixels[y : y + height, x : x + width] = kept
    if retina.round:
        # Names and dates are burnt into the corners.
        pixels *= _disc(params.size)
    red, green, blue = kept[::2, ::2].transpose(2, 0, 1).astype(np.int16)
    brightest, dimmest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    return Prepared(
        pixels,
        full_size,
        retina.box,
        (x, y, x + width, y + height),
        blank=bool(np.ptp(brightest) <= 3),
        colour=bool((brightest - dimmest > 8 + 0.15 * brightest).mean() > 0.2),
    )


@cache
def _disc(size: int) -> np.ndarray:
    rows, columns = np.ogrid[:size, :size]
    inside = np.hypot(rows - (size - 1) / 2, columns - (size - 1) / 2) <= DISC_RADIUS * size
    return np.repeat(inside[..., None], 3, axis=2).astype(np.uint8)
