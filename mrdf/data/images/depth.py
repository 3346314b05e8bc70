"""Values of more than 8 bits as grey levels. Files seldom say how many of their 16 bits the camera used."""

import numpy as np

from mrdf.core.errors import InputError

SAMPLED_FRAMES = 16


def sampled_frames(count: int) -> list[int]:
    """The frames that set the scale for all frames of a file, which so keep their relative brightness."""
    return np.linspace(0, count - 1, min(count, SAMPLED_FRAMES)).round().astype(int).tolist()


def black_and_white(frames: list[np.ndarray], white: int | None = None, inverted: bool = False) -> tuple[float, float]:
    """The values to show as black and as white. `white` is the greatest value that the file declares."""
    step = max(1, max(frames[0].shape[:2]) // 512)
    values = np.stack([frame[::step, ::step] for frame in frames]).astype(np.float32)
    if not np.isfinite(values).all():
        raise InputError("holds values that are not finite numbers")
    colour = values.ndim == 4 and bool((values != values[..., :1]).any())
    lowest, peak = float(values.min()), float(values.max())
    # Signed data is centred on zero, unless only its noise is negative.
    black = -(2.0 ** np.ceil(np.log2(-lowest))) if lowest < -0.1 * (peak - lowest) else 0
    values -= black
    span: float
    if white is not None:
        span = white - black
    elif frames[0].dtype.kind == "f" and peak - black < 256:
        span = 1 if peak - black < 2 else 255
    else:
        span = _full_scale(values, colour)
    if not inverted:
        return black, black + span
    # An inverted picture may use fewer bits than it was subtracted from.
    return black + span, black + span - (_full_scale(span - values, colour) if white is None and span > 255 else span)


def eight_bits(values: np.ndarray, black: float, white: float) -> np.ndarray:
    scaled = values.astype(np.float32)
    scaled -= black
    scaled *= 255 / (white - black)
    return scaled.round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def _full_scale(values: np.ndarray, colour: bool) -> float:
    """The greatest value of the least depth that explains the values. A picture is never stretched to its peak."""
    if values.max() > 2**16:
        return 2.0 ** np.ceil(np.log2(values.max())) - 1
    counts = np.bincount(values.clip(min=0).round().astype(np.intp).ravel())
    # A few hot pixels must not change the scale.
    peak = int(counts.cumsum().searchsorted(0.9999 * values.size))
    levels = np.flatnonzero(counts)
    gap = int(np.diff(levels).min()) if len(levels) >= 8 else 1
    if gap >= 4 and peak > 257 * gap:
        # More than 8 bits, shifted up to fill the 16.
        return 2**16 - 1
    # Evenly spaced levels are 8 bits that were multiplied, however dark the picture is.
    least = 8 + 2 * round(np.log2(gap) / 2)
    bits = next((bits for bits in (8, 10, 12, 14) if bits >= least and peak <= 2**bits), 16)
    # Most grey cameras have 12 bits, and an angiogram's first frames are dark: fewer bits need evidence.
    if bits < 12 and not (colour or (peak >= 128 if bits == 8 else gap == 4 or peak >= 1020)):
        bits = 12
    return 2**bits - 1
