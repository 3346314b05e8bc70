"""Which files show the same photograph, though it was compressed again, resized, framed or labelled.

A fingerprint holds a small grey thumbnail of the middle of the field. Hashes of the thumbnails only propose pairs.
A pair is a match if the two thumbnails, once aligned, differ by little of the detail that they show.
"""

import base64
import hashlib
from collections.abc import Sequence

import numpy as np
from PIL import Image

from mrdf.core.errors import InputError
from mrdf.core.union_find import connected_components
from mrdf.data.images.decode import Frame, Source, decode

# Registries keep fingerprints for years: whatever changes a thumbnail needs a new version.
VERSION = "1:"
DECODED_SIDE = 192
SIDE = 27
DIGEST_BYTES = 7
LENGTH = len(VERSION) + (DIGEST_BYTES + 2 + SIDE**2) * 4 // 3

# In grey levels. Under this much detail, noise hides what would tell two eyes apart.
MIN_DETAIL = 0.5
MAX_DIFFERENCE = 3.0
# As shares of the detail and of the grain. Unrelated grain gives 2.
MAX_MISMATCH, MAX_GRAIN_MISMATCH = 0.5, 1.25

HASH_BITS, MAX_FLIPPED_BITS = 256, 56
SORTS, NEIGHBOURS = 32, 4
BATCH = 2048

_STEPS = np.arange(SIDE, dtype=np.float32) - SIDE // 2
_BLUR = np.exp(-((_STEPS[:, None] - _STEPS) ** 2) / 8)
# Labels may reach into a thumbnail's corners.
_DISC = np.hypot(_STEPS[:, None], _STEPS) < SIDE / 2
_BLURRED_DISC = _BLUR @ _DISC @ _BLUR


def fingerprint(source: Source, frame: Frame = None) -> str:
    """About 1 kB of ASCII that depends on the picture alone. Compare fingerprints with `group_copies`."""
    image = decode(source, frame, DECODED_SIDE)[0]
    image = image.reduce(max(1, min(image.size) // DECODED_SIDE))
    grey = image.convert("L").convert("F")
    thumbnail = np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BICUBIC, _middle_of_field(image))).clip(0, 255)
    low, high = int(thumbnail.min()), int(np.ceil(thumbnail.max()))
    levels = ((thumbnail - low) * (255 / max(1, high - low))).round().astype(np.uint8)
    # Keeps featureless pictures apart, whose thumbnails may be equal.
    digest = hashlib.sha256(image.tobytes()).digest()[:DIGEST_BYTES]
    return VERSION + base64.b64encode(digest + bytes([low, high]) + levels.tobytes()).decode()


def group_copies(fingerprints: Sequence[str]) -> np.ndarray:
    """A number for each fingerprint, equal for copies of one photograph, whatever their order."""
    distinct = sorted(set(fingerprints))
    records = _records(distinct)
    candidates = _candidate_pairs(records)
    batches = (candidates[start : start + BATCH] for start in range(0, len(candidates), BATCH))
    copies = (pair for pairs in batches for pair in pairs[_are_copies(*records[pairs.T])].tolist())
    groups = dict(zip(distinct, connected_components(len(distinct), copies), strict=True))
    return np.array([groups[text] for text in fingerprints], np.int64)


def _middle_of_field(image: Image.Image) -> tuple[float, float, float, float]:
    """A box set by the centre and spread of the lit pixels, which move less under compression than an edge does.

    It does not use `find_retina`, so that a better crop leaves stored fingerprints valid.
    """
    factor = max(1, min(image.size) // 80)
    channels = np.stack([np.asarray(band) for band in image.reduce(factor).split()]).astype(np.float32)
    corner = np.median(channels[:, [0, 0, -1, -1], [0, -1, 0, -1]], axis=1)
    plain = (np.abs(channels - corner[:, None, None]).max(0) < 5) & (corner.max() > 60)
    border = _grown((plain.mean(1) > 0.9)[:, None] | (plain.mean(0) > 0.9))
    white = _grown(((channels.min(0) - 220) / 20).clip(0, 1)) * ~border
    brightness = channels.mean(0) * (1 - white) * ~border
    rows, columns = (np.arange(length, dtype=np.float32) + 0.5 for length in brightness.shape)
    window, hidden = np.ones_like(brightness), np.zeros_like(brightness)
    for _ in range(6):
        windowed = brightness * window
        if windowed.sum() < 1:
            return 0, 0, image.width, image.height
        typical = (windowed * brightness).sum() / windowed.sum()
        lit = (brightness * (2 / typical) - 0.3).clip(1e-6, 1)
        weights = np.maximum(lit, hidden) * window
        y, y_radius = _centre_and_radius(rows, weights.sum(1))
        x, x_radius = _centre_and_radius(columns, weights.sum(0))
        # Each round leaves out more of what lies beyond the field's ellipse.
        window = (7 - 5 * ((((rows - y) / y_radius) ** 2)[:, None] + ((columns - x) / x_radius) ** 2)).clip(0, 1)
        # White is a ground or a label. Whether it hides part of the field shows on the opposite side.
        opposite = lit.take((2 * y - rows).astype(int), 0, mode="clip")
        hidden = white * opposite.take((2 * x - columns).astype(int), 1, mode="clip")
    box = np.array([x - 0.65 * x_radius, y - 0.65 * y_radius, x + 0.65 * x_radius, y + 0.65 * y_radius])
    return tuple((box * factor).clip(0, image.size * 2).tolist())


def _grown(mask: np.ndarray) -> np.ndarray:
    """By one pixel, since the pixels beside a mask are a blend with it."""
    for _ in range(2):
        padded = np.concatenate([mask[:1], mask, mask[-1:]])
        mask = np.maximum(np.maximum(padded[2:], padded[:-2]), mask).T
    return mask


def _centre_and_radius(positions: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Along one axis. The radius of an evenly lit ellipse is two standard deviations."""
    weights = weights / weights.sum()
    centre = float(positions @ weights)
    return centre, max(1.0, 2 * float((positions - centre) ** 2 @ weights) ** 0.5)


def _records(fingerprints: Sequence[str]) -> np.ndarray:
    """[n, 2 + SIDE²], uint8: each thumbnail's lowest and highest grey level, then its pixels."""
    records = np.empty((len(fingerprints), 2 + SIDE**2), np.uint8)
    for record, text in zip(records, fingerprints, strict=True):
        if not text.startswith(VERSION) or len(text) != LENGTH:
            raise InputError(f"The image fingerprint {text[:12]!r} is damaged, or from a newer release of mrdf.")
        record[:] = np.frombuffer(base64.b64decode(text[len(VERSION) :]), np.uint8, offset=DIGEST_BYTES)
    return records


def _thumbnails(records: np.ndarray) -> np.ndarray:
    """[n, SIDE, SIDE], in grey levels."""
    values = records.astype(np.float32)
    low, high = values[:, :1], values[:, 1:2]
    return (low + values[:, 2:] * ((high - low) / 255)).reshape(-1, SIDE, SIDE)


def _detail(thumbnails: np.ndarray) -> np.ndarray:
    """[..., SIDE²]: vessels and lesions, without the lighting that all photographs share."""
    lighting = _BLUR @ (thumbnails * _DISC) @ _BLUR / _BLURRED_DISC
    return ((thumbnails - lighting) * _DISC).reshape(*thumbnails.shape[:-2], SIDE**2)


def _candidate_pairs(records: np.ndarray) -> np.ndarray:
    """[pairs, 2]: neighbours when random-projection hashes are sorted by each of several parts (Charikar, 2002)."""
    count, rng = len(records), np.random.default_rng(0)
    planes = rng.standard_normal((SIDE**2, HASH_BITS), np.float32)
    hashes = np.empty((count, HASH_BITS // 8), np.uint8)
    for start in range(0, count, BATCH):
        hashes[start : start + BATCH] = np.packbits(
            _detail(_thumbnails(records[start : start + BATCH])) @ planes > 0, 1
        )
    pairs = []
    for first_byte in range(SORTS):
        keys = np.ascontiguousarray(hashes[:, (first_byte + 5 * np.arange(8)) % hashes.shape[1]]).view(">u8")
        order = keys.ravel().argsort(kind="stable")
        words = hashes[order].view(np.uint64)
        for gap in range(1, NEIGHBOURS + 1):
            near = np.bitwise_count(words[gap:] ^ words[:-gap]).sum(1) <= MAX_FLIPPED_BITS
            first, second = order[gap:][near], order[:-gap][near]
            pairs.append(np.minimum(first, second) * count + np.maximum(first, second))
    return np.stack(np.divmod(np.unique(np.concatenate(pairs)), count), axis=1)


def _grain(thumbnails: np.ndarray) -> np.ndarray:
    """[n]: the median deviation of the Laplacian, which neither shading nor a few specks can raise."""
    laplacian = np.diff(thumbnails, 2, axis=1)[:, :, 1:-1] + np.diff(thumbnails, 2, axis=2)[:, 1:-1]
    inside = laplacian[:, _DISC[1:-1, 1:-1]]
    return np.median(np.abs(inside - np.median(inside, axis=1, keepdims=True)), axis=1)


def _are_copies(first_records: np.ndarray, second_records: np.ndarray) -> np.ndarray:
    """For each pair, whether little still differs after the best small shift and stretch."""
    first, second = _thumbnails(first_records), _thumbnails(second_records)
    mean, difference = (first + second) / 2, first - second
    dy, dx = np.gradient(mean, axis=(1, 2))
    # One Lucas-Kanade step: a small movement changes a picture along its gradients.
    moves = np.stack([dx, dy, dx * _STEPS / SIDE, dy * _STEPS[:, None] / SIDE], axis=1)
    basis = _detail(moves)
    amounts = np.linalg.solve(basis @ basis.mT + np.eye(4, dtype=np.float32), basis @ _detail(difference)[..., None])
    residual = difference - (moves * amounts[..., None]).sum(1)
    detail = _detail(mean).std(1)
    return (
        (detail > MIN_DETAIL)
        & (np.abs(residual[:, _DISC].mean(1)) < MAX_DIFFERENCE)
        & (residual[:, _DISC].std(1) < MAX_MISMATCH * detail)
        # Behind a dense cataract, all the detail may be the camera's own shading and dust.
        & (_grain(residual) <= MAX_GRAIN_MISMATCH * _grain(mean))
    )
