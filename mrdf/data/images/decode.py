"""Image files as upright 8-bit pictures. Only pixels leave this module: no EXIF, no DICOM tag."""

import warnings
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from mrdf.core.errors import InputError

MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "JPEG2000")

Source = Path | BinaryIO
Frame = int | Literal["middle"] | None


def decode(source: Source, frame: Frame, least_side: int) -> tuple[Image.Image, tuple[int, int]]:
    """The picture, perhaps reduced to no less than `least_side`, and its full size."""
    try:
        if isinstance(source, Path):
            with source.open("rb") as file:
                return decode(file, frame, least_side)
        source.seek(128)
        is_dicom = source.read(4) == b"DICM"
        source.seek(0)
        return _dicom(source, frame) if is_dicom else _picture(source, frame, least_side)
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError("is not a JPEG, PNG, BMP, TIFF or DICOM image") from None
    except Image.DecompressionBombError:
        raise _too_large() from None
    # Decoders raise errors of every type for a damaged file.
    except Exception as error:
        raise InputError(f"cannot be decoded ({str(error).splitlines()[0] if str(error) else 'damaged'})") from None


def _too_large() -> InputError:
    return InputError(f"is over the limit of {MAX_PIXELS // 10**6} million pixels")


def _frame_index(count: int, frame: Frame) -> int:
    if count == 1:
        return 0
    if frame is None:
        raise InputError(f"has {count} frames: choose one with images.frame, or as name.dcm#1 in the sheet")
    if frame == "middle":
        return count // 2
    if not 1 <= frame <= count:
        raise InputError(f"has frames 1 to {count}, so no frame {frame}")
    return frame - 1


def _picture(file: BinaryIO, frame: Frame, least_side: int) -> tuple[Image.Image, tuple[int, int]]:
    image: Image.Image = Image.open(file, formats=FORMATS)
    if image.format == "TIFF" and (count := getattr(image, "n_frames", 1)) > 1:
        first = image.size
        image.seek(1)
        # A second page of another size is a thumbnail.
        image.seek(_frame_index(count, frame) if image.size == first else 0)
    longest = max(image.size)
    shortest = min(image.size)
    if longest * shortest > MAX_PIXELS:
        raise _too_large()
    image.draft(None, (least_side, least_side))
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        peak = float(values.max())
        # Cameras store 12 bits in 16 without saying so. Stretching each image would brighten dark frames.
        top = next((top for top in (1, 255, 4095, 65535) if peak <= top and (top > 1 or image.mode == "F")), peak)
        image = Image.fromarray(_eight_bits(values, 0, top))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return image, (longest, shortest) if image.width >= image.height else (shortest, longest)


def _dicom(file: BinaryIO, frame: Frame) -> tuple[Image.Image, tuple[int, int]]:
    import pydicom
    from pydicom.pixels import apply_color_lut, pixel_array

    # pydicom's warnings quote the tags they are about.
    warnings.filterwarnings("ignore", module="pydicom")
    header = pydicom.dcmread(file, stop_before_pixels=True)
    if "Rows" not in header:
        raise InputError("is a DICOM file that holds no image")
    if header.Rows * header.Columns > MAX_PIXELS:
        raise _too_large()
    file.seek(0)
    values = pixel_array(file, index=_frame_index(int(header.get("NumberOfFrames") or 1), frame))
    levels = 2 ** int(header.BitsStored)
    lowest = -levels // 2 if header.PixelRepresentation else 0
    if header.PhotometricInterpretation == "PALETTE COLOR":
        values = apply_color_lut(values, header)
        lowest, levels = 0, 256**values.itemsize
    pixels = _eight_bits(values, lowest, lowest + levels - 1)
    image = Image.fromarray(255 - pixels if header.PhotometricInterpretation == "MONOCHROME1" else pixels)
    return image, image.size


def _eight_bits(values: np.ndarray, lowest: float, highest: float) -> np.ndarray:
    scaled = values.astype(np.float32)
    scaled -= lowest
    scaled *= 255 / (highest - lowest)
    return scaled.round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8)
