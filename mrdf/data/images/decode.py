"""Image files and arrays as upright 8-bit pictures. Only pixels leave this module: no EXIF, no DICOM tag."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from mrdf.core.errors import InputError
from mrdf.data.images.depth import black_and_white, eight_bits, sampled_frames

if TYPE_CHECKING:
    from mrdf.data.images.dicom_pixels import DicomFrames

MAX_PIXELS = 80_000_000
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "JPEG2000")

# Without its preamble, a DICOM file starts with its prefix or with one of the first tags of group 2 or 8.
DICOM_START = re.compile(rb"(?s).{128}DICM|DICM|[\x02\x08]\0.\0|\0\x08\0")
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_OF_16_BITS = re.compile(rb"(?s)\x89PNG.{8}IHDR.{8}\x10")

Source = Path | BinaryIO | Image.Image | np.ndarray
Frame = int | Literal["middle"] | None
Decoded = tuple[Image.Image, tuple[int, int]]


def decode(source: Source, frame: Frame, least_side: int) -> Decoded:
    """The picture, perhaps reduced to no less than `least_side`, and its full size."""
    try:
        if isinstance(source, Path):
            with source.open("rb") as file:
                return _from_file(file, frame, least_side)
        if isinstance(source, np.ndarray):
            image = _from_array(source)
        elif isinstance(source, Image.Image):
            _check_size(*source.size)
            image = _plain(source.copy(), source.getexif().get(ExifTags.Base.Orientation))
        elif hasattr(source, "seek"):
            return _from_file(source, frame, least_side)
        else:
            raise InputError(f"is a {type(source).__name__}, not a path, an open file, a PIL image or a numpy array")
        return image, image.size
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError("is not a JPEG, PNG, BMP, TIFF or DICOM image") from None
    except Image.DecompressionBombError:
        raise _too_large() from None
    # Decoders raise errors of every type for a damaged file.
    except Exception as error:
        raise InputError(f"cannot be decoded ({' '.join(str(error).split())[:200] or 'damaged'})") from None


def decode_once(path: Path, frame: Frame) -> Source:
    """A source for both `prepare` and `fingerprint`. A JPEG stays a path: each decodes it at a scale of its own."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(2) == b"\xff\xd8":
            return path
    return decode(path, frame, MAX_PIXELS)[0]


@contextmanager
def opened(source: Source) -> Iterator[BinaryIO]:
    """To read a header. An upload stays open, and is rewound. An image in memory has no header."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            yield file
    elif isinstance(source, Image.Image | np.ndarray):
        yield io.BytesIO()
    else:
        try:
            yield source
        finally:
            source.seek(0)


def count_frames(source: Source) -> int:
    """From the header alone. A file that cannot be read counts as one, so that decoding it says why."""
    try:
        with opened(source) as file:
            start = _start(file)
            if DICOM_START.match(start):
                return max(1, _dicom_frames(file).count)
            return len(_tiff_pages(file)) if start.startswith(_TIFF) else 1
    except Exception:
        return 1


def _start(file: BinaryIO) -> bytes:
    file.seek(0)
    start = file.read(132)
    file.seek(0)
    return start


def _too_large() -> InputError:
    return InputError(f"is over the limit of {MAX_PIXELS // 10**6} million pixels")


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise _too_large()
    if not width * height:
        raise InputError("has no pixels")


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


def _from_file(file: BinaryIO, frame: Frame, least_side: int) -> Decoded:
    start = _start(file)
    if DICOM_START.match(start):
        frames = _dicom_frames(file)
        _check_size(*frames.size)
        image = Image.fromarray(frames.pixels(_frame_index(frames.count, frame)))
        return image.resize(frames.size, Image.Resampling.BICUBIC), frames.size
    if start.startswith(_TIFF):
        image = _from_tiff(file, frame)
        return image, image.size
    image = Image.open(file, formats=FORMATS)
    _check_size(*image.size)
    shortest, longest = sorted(image.size)
    image.draft(None, (least_side, least_side))
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    image = _plain(_from_deep_png(file, image) if _PNG_OF_16_BITS.match(start) else image, orientation)
    return image, (longest, shortest) if image.width >= image.height else (shortest, longest)


def _dicom_frames(file: BinaryIO) -> DicomFrames:
    from mrdf.data.images.dicom_pixels import DicomFrames

    return DicomFrames(file)


def _tiff_pages(file: BinaryIO) -> list[Any]:
    """Pages smaller than the largest are thumbnails."""
    from tifffile import TiffFile

    pages = list(TiffFile(file, name="image").pages)
    largest = max(pages, key=lambda page: page.size).shape
    return [page for page in pages if page.shape == largest]


def _from_tiff(file: BinaryIO, frame: Frame) -> Image.Image:
    from tifffile import PHOTOMETRIC

    pages = _tiff_pages(file)
    page = pages[_frame_index(len(pages), frame)]
    _check_size(page.imagewidth, page.imagelength)
    if page.dtype.itemsize == 1 or page.photometric > PHOTOMETRIC.RGB:
        opened = Image.open(file, formats=["TIFF"])
        opened.seek(page.index)
        # Loading a TIFF turns it upright.
        opened.load()
        return _plain(opened, None)

    def values_of(page: Any) -> np.ndarray:
        return np.moveaxis(page.asarray(), 0, -1) if page.axes.startswith("S") else page.asarray()

    values = values_of(page)
    frames = [values if pages[index] is page else values_of(pages[index]) for index in sampled_frames(len(pages))]
    white = 2**page.bitspersample - 1 if page.bitspersample < 16 else page.tags.valueof("MaxSampleValue")
    white = np.max(white) if white and np.max(white) in (2**10 - 1, 2**12 - 1, 2**14 - 1) else None
    image = _from_deep(values, frames, white, inverted=page.photometric == PHOTOMETRIC.MINISWHITE)
    return _plain(image, page.tags.valueof("Orientation"))


def _from_deep_png(file: BinaryIO, image: Image.Image) -> Image.Image:
    """Pillow keeps only the high byte of a colour sample, and ignores the declared depth."""
    from imagecodecs import png_decode

    file.seek(0)
    content = file.read()
    values = np.asarray(image) if image.mode.startswith("I") else png_decode(content)
    white = None
    if significant := re.search(rb"(?s)\0\0\0[\1-\4]sBIT(.)", content[: content.find(b"IDAT")]):
        # The standard has the values scaled up to 16 bits. Some writers leave them as they were.
        bits = significant[1][0]
        scaled = values.max() >= 2**bits or np.diff(np.unique(values)).min(initial=2**15) >= 2 ** (16 - bits)
        white = 2 ** (16 if scaled else bits) - 1
    return _from_deep(values, [values], white)


def _from_deep(
    values: np.ndarray, frames: list[np.ndarray], white: int | None = None, inverted: bool = False
) -> Image.Image:
    channels = values.shape[2] if values.ndim == 3 else 1
    has_alpha = channels in (2, 4)
    levels = black_and_white([frame[..., :-1] if has_alpha else frame for frame in frames], white, inverted)
    # The high byte, as Pillow takes it: stored models were trained on that.
    is_48_bits = channels > 1 and values.dtype.kind == "u" and levels == (0, 2**16 - 1)
    pixels = (values >> 8).astype(np.uint8) if is_48_bits else eight_bits(values, *levels)
    return Image.fromarray(pixels)


def _from_array(values: np.ndarray) -> Image.Image:
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if values.ndim != 2 and (values.ndim != 3 or values.shape[2] not in (3, 4)):
        raise InputError(f"has the shape {values.shape}, not [height, width] or [height, width, 3] with RGB last")
    _check_size(*values.shape[:2])
    if values.dtype.kind not in "uif":
        raise InputError(f"has the dtype {values.dtype}, not integers or floats")
    if values.dtype.kind == "f" and values.min() < 0:
        raise InputError("has negative values: pass the picture as it was before normalising, from 0 to 1 or to 255")
    # Python's own integers say nothing of a camera.
    white = 255 if values.dtype.kind == "i" and values.itemsize > 2 and values.max() <= 255 else None
    return _plain(Image.fromarray(values) if values.dtype == np.uint8 else _from_deep(values, [values], white), None)


def _plain(image: Image.Image, orientation: int | None) -> Image.Image:
    """Upright, opaque, and 8-bit grey or RGB."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        image = _from_deep(values, [values])
    if orientation:
        image.getexif()[ExifTags.Base.Orientation] = orientation
        ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
