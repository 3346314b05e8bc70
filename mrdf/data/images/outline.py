"""Blanking all that lies outside the field's outline: a bright ground, labels and burnt-in text."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from mrdf.data.images.retina import (
    DISC_RADIUS,
    MAX_GROUND,
    Retina,
    lit_threshold,
    search_channels,
    spread,
    without_text,
)

RAYS = 72
_ANGLES = np.linspace(0, 2 * np.pi, RAYS, endpoint=False)[:, None]
# As shares of the outline's length. Each row is one guess at four points that lie on the ellipse.
_GUESSES = (np.arange(4) + np.arange(1, 49)[:, None] * np.sqrt([2, 3, 5, 7]) % 1) / 4


@dataclass(frozen=True)
class Ellipse:
    centre: np.ndarray
    radii: np.ndarray

    def distance(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """From the centre, in radii."""
        return np.hypot((x - self.centre[0]) / self.radii[0], (y - self.centre[1]) / self.radii[1])


def blank_outside_field(image: Image.Image, retina: Retina) -> Image.Image | None:
    """None if the field has no clear outline, or if cropping to `retina` already hides all that is outside it."""
    channels, factor = search_channels(image)
    brightness = channels.max(0)
    height, width = brightness.shape
    bright_ground = _bright_ground(channels)
    solid = without_text(brightness * ~bright_ground)
    ground = int(solid.min())
    # The middle sets the threshold, since a label outshines a dark frame.
    lit = solid > lit_threshold(ground, int(solid[height // 4 : -height // 4, width // 4 : -width // 4].max()))
    field = _fit_ellipse(_outline(lit), min(height, width)) if lit.any() and ground <= MAX_GROUND else None
    if field is None:
        return None
    x, y = np.arange(width, dtype=np.float32) + 0.5, np.arange(height, dtype=np.float32)[:, None] + 0.5
    distance = field.distance(x, y)
    # Many cameras put a notch on the rim, so what is near the rim counts only as part of a mark farther out.
    outside, bright = distance > 1.1, brightness > ground + 24
    marks = bright & outside
    if not marks.any() or lit[outside].mean() > 0.5:
        return None
    marks = spread(marks, 15, np.maximum) & bright & (distance > 1.025)
    left, top, right, bottom = np.multiply(retina.box, (width, height) * 2)
    side = max(right - left, bottom - top)
    kept = (left < x) & (x < right) & (top < y) & (y < bottom)
    kept &= np.hypot(x - (left + right) / 2, y - (top + bottom) / 2) < DISC_RADIUS * side + 1
    if retina.round and side < 2.1 * field.radii.max() and not (marks & kept).any():
        return None
    # A bright ground must leave no fringe, and a dark one costs nothing.
    margin = -1.2 if bright_ground.any() else 1.2
    radii = field.radii + margin
    mask = Image.new("1", image.size)
    ImageDraw.Draw(mask).ellipse(list(np.r_[field.centre - radii, field.centre + radii] * factor - 0.5), 1)
    # Where the field is cut off straight, the ground reaches into the ellipse.
    extent = np.array(Image.fromarray(lit & (distance < 1)).getbbox())
    extent += round(margin) * np.array([-1, -1, 1, 1]) * (extent != [0, 0, width, height])
    box = tuple((extent * factor).tolist())
    blanked = Image.new(image.mode, image.size)
    blanked.paste(image.crop(box), box[:2], mask.crop(box))
    return blanked


def _bright_ground(channels: np.ndarray) -> np.ndarray:
    """White, unless it is only glare, or else the corners' colour if that is flat, as no retina is."""
    corners = channels[:, [0, 0, -1, -1], [0, -1, 0, -1]]
    white = channels.min(0) > 235
    white_corners = (corners.min(0) > 235).sum()
    if white_corners >= 2 or white.mean() > (0.05 if white_corners else 0.2):
        return white
    # The second darkest, since two corners may hold labels.
    colour = np.sort(corners)[:, 1].astype(np.int16)
    if colour.max() <= MAX_GROUND:
        return np.zeros_like(white)
    difference = np.abs(channels - colour[:, None, None]).max(0)
    return (difference < 10) & ((difference <= 1).sum() > 0.8 * (difference < 10).sum())


def _outline(lit: np.ndarray) -> np.ndarray:
    """[points, 2]: x and y of the last lit pixel on rays from the middle, except where the frame cuts the field."""
    height, width = lit.shape
    steps = np.arange(np.hypot(height, width) * 0.75)
    x = np.average(np.arange(width), weights=lit.sum(0)) + 0.5 + steps * np.cos(_ANGLES)
    y = np.average(np.arange(height), weights=lit.sum(1)) + 0.5 + steps * np.sin(_ANGLES)
    in_frame = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    on_ray = lit.take(y.astype(int) * width + x.astype(int), mode="clip") & in_frame
    ends = on_ray[:, :-1] & ~on_ray[:, 1:] & in_frame[:, 1:]
    rays = np.flatnonzero(ends.any(1))
    last = ends.shape[1] - 1 - ends[rays, ::-1].argmax(1)
    return np.stack([x[rays, last] + x[rays, last + 1], y[rays, last] + y[rays, last + 1]], axis=1) / 2


def _fit_ellipse(points: np.ndarray, side: int) -> Ellipse | None:
    """RANSAC, since labels, shadows and straight cuts put points off the upright ellipse."""
    if len(points) < RAYS // 6:
        return None
    origin = points.mean(0)
    terms = np.hstack([(points - origin) ** 2, points - origin])
    samples = terms[(_GUESSES * len(points)).astype(int)]
    conics = np.linalg.solve(samples + 1e-9 * np.eye(4), np.ones(4))
    # A point that is 2% of the radius off changes the conic's value by 0.04.
    inliers = np.abs(conics @ terms.T - 1) < 0.04
    conic = np.linalg.lstsq(terms[inliers[inliers.sum(1).argmax()]], np.ones(inliers.sum(1).max()))[0]
    if conic[:2].min() <= 0:
        return None
    shift = -conic[2:] / (2 * conic[:2])
    ellipse = Ellipse(origin + shift, np.sqrt((1 + conic[:2] @ shift**2) / conic[:2]))
    errors = ellipse.distance(*points.T) - 1
    fits = (np.abs(errors) < 0.02).mean() > 0.5 and (errors > 0.02).mean() < 0.3
    return ellipse if fits and ellipse.radii.min() > max(0.2 * side, 0.55 * ellipse.radii.max()) else None
