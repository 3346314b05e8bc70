import io
import struct
import zlib

import numpy as np
import pydicom
import pytest
from PIL import Image, ImageDraw
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import convert_color_space

from mrdf.config.params import ImageParams
from mrdf.core.errors import InputError
from mrdf.data.images.prepare import prepare
from tests.helpers import fundus

COLOUR = fundus(1, (200, 150))
GREY = COLOUR[..., 0]


def encoded(pixels, kind="PNG", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer


def seen(source, modality="cfp", **params):
    return prepare(
        encoded(source) if isinstance(source, np.ndarray) else source, modality, ImageParams(size=64, **params)
    )


def assert_looks_like(source, pixels, tolerance=0.5, **params):
    assert np.abs(seen(source, **params).pixels.astype(int) - seen(pixels).pixels).mean() <= tolerance


def dicom(pixels, photometric, bits=8, compression=None):
    data = pydicom.Dataset()
    data.SOPClassUID, data.SOPInstanceUID = uid.OphthalmicPhotography8BitImageStorage, uid.generate_uid()
    data.PatientName = "Planted^Name"
    data.set_pixel_data(pixels, photometric, bits)
    if compression == uid.JPEGBaseline8Bit:
        data.PixelData = encapsulate([encoded(pixels, "JPEG", quality=95).getvalue()])
        data.file_meta.TransferSyntaxUID, data.PhotometricInterpretation = compression, "YBR_FULL_422"
    elif compression:
        data.compress(compression)
    buffer = io.BytesIO()
    data.save_as(buffer, enforce_file_format=True)
    return buffer


@pytest.mark.parametrize(("kind", "tolerance"), [("JPEG", 3), ("BMP", 0), ("TIFF", 0)])
def test_formats_whatever_the_extension(tmp_path, kind, tolerance):
    (tmp_path / "eye.png").write_bytes(encoded(COLOUR, kind).getvalue())
    assert_looks_like(tmp_path / "eye.png", COLOUR, tolerance)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("scale", [257, 16])
def test_16_and_12_bit_grey(kind, scale):
    assert_looks_like(encoded(GREY.astype(np.uint16) * scale, kind), GREY, 1)


def test_what_transparency_hides_stays_hidden():
    hidden = np.where(GREY[..., None] > 0, COLOUR, 255).astype(np.uint8)
    assert_looks_like(np.dstack([hidden, 255 * (GREY > 0).astype(np.uint8)]), COLOUR)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_exif_rotation(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = encoded(np.rot90(COLOUR), kind, exif=exif)
    assert_looks_like(turned, COLOUR, 3)
    assert seen(turned).full_size == (200, 150)


def test_a_large_photograph():
    large = np.asarray(Image.fromarray(COLOUR).resize((5200, 3900)))
    assert_looks_like(encoded(large, "JPEG"), COLOUR, 5)


@pytest.mark.parametrize(
    ("make", "pixels", "tolerance"),
    [
        (lambda: dicom(COLOUR, "RGB"), COLOUR, 0),
        (lambda: dicom(COLOUR, "RGB", compression=uid.RLELossless), COLOUR, 0),
        (lambda: dicom(GREY, "MONOCHROME2", compression=uid.JPEG2000Lossless), GREY, 0),
        (lambda: dicom(COLOUR, "RGB", compression=uid.JPEGBaseline8Bit), COLOUR, 3),
        (lambda: dicom(convert_color_space(COLOUR, "RGB", "YBR_FULL"), "YBR_FULL"), COLOUR, 1),
        (lambda: dicom(255 - GREY, "MONOCHROME1"), GREY, 0),
        (lambda: dicom(GREY.astype(np.uint16) * 16, "MONOCHROME2", 12), GREY, 1),
    ],
    ids=["plain", "RLE", "JPEG 2000", "JPEG", "YBR", "MONOCHROME1", "12 bit"],
)
def test_dicom(make, pixels, tolerance):
    assert_looks_like(make(), pixels, tolerance)


def test_a_frame_must_be_chosen():
    frames = np.stack([fundus(seed)[..., 0] for seed in range(3)])
    pages = encoded(frames[0], "TIFF", save_all=True, append_images=[Image.fromarray(own) for own in frames[1:]])
    for file in (dicom(frames, "MONOCHROME2"), pages):
        with pytest.raises(InputError, match=r"3 frames.*images\.frame"):
            seen(file)
        with pytest.raises(InputError, match="no frame 4"):
            seen(file, frame=4)
        assert_looks_like(file, frames[2], 0, frame=3)
        assert_looks_like(file, frames[1], 0, frame="middle")


@pytest.mark.parametrize("brightness", [1.0, 0.08], ids=["bright", "dark frame"])
def test_the_crop_drops_wide_borders_and_burnt_in_text(brightness):
    retina = (fundus(2, (600, 600), radius=0.5) * brightness).astype(np.uint8)
    page = Image.new("RGB", (1500, 760))
    page.paste(Image.fromarray(retina), (500, 60))
    for place in ((20, 20), (1150, 700), (455, 62)):
        ImageDraw.Draw(page).text(place, "ID 4471", "white", font_size=30)
    image = seen(np.asarray(page))
    assert np.multiply(image.source_box, (1500, 760) * 2) == pytest.approx((500, 60, 1100, 660), abs=15)
    assert image.pixels.max() <= retina.max() + 15


def test_the_crop_keeps_the_aspect_of_a_clipped_disc():
    left, top, right, bottom = seen(fundus(3, (600, 300), radius=0.625)).placed_box
    assert (right - left) / (bottom - top) == pytest.approx(1.25, abs=0.05)


@pytest.mark.parametrize("modality", ["oct", "scan"])
def test_oct_scans_are_left_whole(modality):
    scan = np.zeros((200, 400), np.uint8)
    scan[60:150] = 180
    image = seen(scan, modality)
    assert (image.source_box, image.placed_box) == ((0, 0, 1, 1), (0, 16, 64, 48))


def test_blank_and_colour_are_noticed():
    images = [seen(pixels) for pixels in (COLOUR, GREY, GREY // 20, 0 * GREY, 0 * GREY + 255)]
    assert [image.blank for image in images] == [False, False, False, True, True]
    assert [image.colour for image in images] == [True, False, False, False, False]


@pytest.mark.parametrize("content", [b"", b"<html>", encoded(COLOUR, "JPEG").getvalue()[:1500], bytes(128) + b"DICM"])
def test_damaged_files_are_input_errors(content):
    with pytest.raises(InputError):
        seen(io.BytesIO(content))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(side):
    content = encoded(GREY).getvalue()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    with pytest.raises(InputError, match="80 million pixels"):
        seen(io.BytesIO(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]))
