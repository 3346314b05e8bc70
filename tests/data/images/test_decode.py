import io
import struct
import tempfile
import zlib

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.pixels import convert_color_space

from mrdf.core.errors import InputError
from mrdf.data.images.decode import count_frames, decode, decode_once
from mrdf.data.images.identity import fingerprint
from tests.data.images.files import COLOUR, GREY, assert_looks_like, dicom, encoded, seen
from tests.helpers import fundus

WIDE = GREY.astype(np.int32)


def deep(pixels, bits, noise=False):
    """With noise, the low bits are filled as a sensor fills them."""
    grain = np.random.default_rng(0).uniform(-0.49, 0.49, pixels.shape) * noise
    return ((pixels + grain).clip(0) * (2**bits - 1) / 255).round().astype(np.uint16)


def tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer


def png(values):
    return io.BytesIO(imagecodecs.png_encode(np.ascontiguousarray(values)))


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return [dataset]


def table(values, first, bits):
    sequence = item()
    sequence[0].add_new("LUTDescriptor", "US", [len(values), first, bits])
    sequence[0].add_new("LUTData", "OW", np.asarray(values, "<u2").tobytes())
    return sequence


def assert_decodes_to(source, pixels, frame=None):
    assert np.abs(np.asarray(decode(source, frame, 1000)[0]).astype(int) - pixels).max() <= 1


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
    pages = encoded(frames[0], "TIFF", save_all=True, append_images=[Image.fromarray(frame) for frame in frames[1:]])
    for file in (dicom(frames, "MONOCHROME2"), pages):
        with pytest.raises(InputError, match=r"3 frames.*images\.frame"):
            seen(file)
        with pytest.raises(InputError, match="no frame 4"):
            seen(file, frame=4)
        assert_looks_like(file, frames[2], 0, frame=3)
        assert_looks_like(file, frames[1], 0, frame="middle")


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


@pytest.mark.parametrize("save", [png, tiff, np.asarray], ids=["PNG", "TIFF", "array"])
@pytest.mark.parametrize("pixels", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_every_depth_gives_one_picture(save, pixels, bits):
    assert_decodes_to(save(deep(pixels, bits)), pixels)
    assert_decodes_to(save(pixels.astype(np.uint16) << (bits - 8)), pixels)
    if bits > 10 or pixels is COLOUR:
        assert_decodes_to(save(deep(pixels, bits, noise=True)), pixels)


@pytest.mark.parametrize(
    ("make", "pixels"),
    [
        (lambda: tiff(65535 - deep(GREY, 16), photometric="miniswhite"), GREY),
        (lambda: tiff(4095 - deep(GREY, 12), photometric="miniswhite", byteorder=">"), GREY),
        (lambda: tiff(65535 - deep(GREY, 12), photometric="miniswhite"), GREY),
        (lambda: tiff(255 - GREY, photometric="miniswhite"), GREY),
        (lambda: tiff(deep(COLOUR, 12).transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), COLOUR),
        (lambda: tiff(deep(COLOUR, 14), compression="lzw", predictor=True, tile=(64, 64)), COLOUR),
        (lambda: tiff(np.rot90(deep(COLOUR, 12)), extratags=[(274, "H", 1, 6)]), COLOUR),
        (lambda: tiff(deep(GREY // 9, 14, noise=True), extratags=[(281, "H", 1, 16383)]), GREY // 9),
        (lambda: tiff((WIDE * 16 - 2048).astype(np.int16)), GREY),
        (lambda: tiff(COLOUR / np.float32(255), photometric="rgb"), COLOUR),
        (lambda: png(np.dstack([deep(COLOUR, 12), np.full(GREY.shape, 65535, np.uint16)])), COLOUR),
        (lambda: png(np.dstack([deep(GREY, 12), np.full(GREY.shape, 65535, np.uint16)])), np.dstack([GREY] * 3)),
        (lambda: png(deep(GREY // 9, 12, noise=True) << 4), GREY // 9),
    ],
)
def test_other_layouts_of_deep_files(make, pixels):
    assert_decodes_to(make(), pixels)


@pytest.mark.parametrize("shift", [0, 2])
def test_a_png_may_declare_its_depth(shift):
    content, chunk = png(deep(GREY // 9, 14, noise=True) << shift).getvalue(), b"sBIT" + bytes([14])
    chunk = struct.pack(">I", 1) + chunk + struct.pack(">I", zlib.crc32(chunk))
    assert_decodes_to(io.BytesIO(content[:33] + chunk + content[33:]), GREY // 9)


def test_a_hot_pixel_does_not_set_the_scale():
    values, pixels = deep(GREY, 12, noise=True), GREY.copy()
    values[70, 70], pixels[70, 70] = 60_000, 255
    assert_decodes_to(png(values), pixels)


@pytest.mark.parametrize("divisor", [2, 5, 10, 40])
def test_dark_12_bit_frames_stay_dark_in_files_of_their_own(divisor):
    assert_decodes_to(png(deep(GREY // divisor, 12, noise=True)), GREY // divisor)


@pytest.mark.parametrize("bits", [12, 14, 16])
def test_the_frames_of_a_file_share_one_scale(bits):
    frames = np.stack([GREY // 20, GREY // 5, GREY])
    values = deep(frames, bits, noise=True)
    for file in (tiff(values, photometric="minisblack"), dicom(values, "MONOCHROME2", 16)):
        for index, frame in enumerate(frames):
            assert_decodes_to(file, frame, index + 1)


def test_the_frames_of_a_file_share_the_widest_window():
    windows = [item(FrameVOILUTSequence=item(WindowCenter=width / 2, WindowWidth=width))[0] for width in (900, 4096)]
    file = dicom(deep(np.stack([GREY // 5, GREY]), 12), "MONOCHROME2", 16, PerFrameFunctionalGroupsSequence=windows)
    assert_decodes_to(file, GREY // 5, 1)


WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}
GREY_DICOMS = {
    "12 bits in 16": (WIDE * 16, 16, {}),
    "14 bits in 16": (WIDE * 64, 16, {}),
    "window": (WIDE * 3 + 500, 12, {"WindowCenter": 883, "WindowWidth": 766}),
    "two windows": (WIDE * 16, 16, {"WindowCenter": [2048, 9], "WindowWidth": [4096, 9]}),
    "empty window": (WIDE * 16, 12, {"WindowCenter": None, "WindowWidth": None}),
    "window of no width": (WIDE * 16, 12, {"WindowCenter": 0, "WindowWidth": 0}),
    "rescale": (WIDE * 8 + 500, 16, {"RescaleSlope": 2, "RescaleIntercept": -1000}),
    "rescale below zero": (WIDE * 16, 16, {"RescaleSlope": 1, "RescaleIntercept": -1024}),
    "rescale and window": (WIDE * 8 + 500, 12, {"RescaleSlope": 2, "RescaleIntercept": -1000, **WINDOW}),
    "falling rescale": (4095 - WIDE * 16, 12, {"RescaleSlope": -1, "RescaleIntercept": 4095, **WINDOW}),
    "modality LUT": (255 - WIDE, 12, {"ModalityLUTSequence": table(np.arange(255, -1, -1) * 257, 0, 16)}),
    "8-bit VOI LUT": (WIDE * 4 + 100, 12, {"VOILUTSequence": table(np.arange(1024) // 4, 100, 8)}),
    "16-bit VOI LUT": (WIDE + 9, 16, {"VOILUTSequence": table(np.arange(256) * 257, 9, 16), **WINDOW}),
    "shared window": (
        WIDE + 9,
        16,
        {"SharedFunctionalGroupsSequence": item(FrameVOILUTSequence=item(WindowCenter=137, WindowWidth=256))},
    ),
    "inverse": (4095 - WIDE * 16, 16, {"PhotometricInterpretation": "MONOCHROME1"}),
    "inverse window": (4095 - WIDE * 16, 16, {"PhotometricInterpretation": "MONOCHROME1", **WINDOW}),
    "signed, positive": (WIDE * 16, -16, {}),
    "signed, 15 bits": (WIDE * 128, -16, {}),
    "signed, centred": (WIDE * 16 - 2048, -12, {}),
    "signed, centred in 16": (WIDE * 16 - 2048, -16, {}),
    "signed, 16 bits": (WIDE * 257 - 32768, -16, {}),
    "signed, rescale": (WIDE * 16 - 1000, -16, {"RescaleSlope": 1, "RescaleIntercept": 1000}),
    "signed, window": (WIDE * 4 - 700, -16, {"WindowCenter": -190, "WindowWidth": 1021}),
}


@pytest.mark.parametrize("name", GREY_DICOMS)
def test_grey_dicom(name):
    values, bits, tags = GREY_DICOMS[name]
    assert_decodes_to(dicom(values.astype("i2" if bits < 0 else "u2"), "MONOCHROME2", abs(bits), **tags), GREY)


def test_colour_dicom_of_12_bits_in_16_ignores_a_window():
    assert_decodes_to(dicom(deep(COLOUR, 12), "RGB", 16, WindowCenter=5, WindowWidth=10), COLOUR)


def test_dicom_that_is_deflated_or_lacks_its_preamble():
    content = dicom(GREY, "MONOCHROME2").getvalue()
    dataset = pydicom.dcmread(io.BytesIO(content))
    bare = io.BytesIO()
    pydicom.dcmwrite(bare, pydicom.Dataset(dataset), implicit_vr=True, little_endian=True)
    assert bare.getvalue().startswith(b"\x08\0")
    deflated = dicom(GREY, "MONOCHROME2", compression=uid.DeflatedExplicitVRLittleEndian)
    for file in (deflated, bare, io.BytesIO(content[128:]), io.BytesIO(content[132:])):
        assert_decodes_to(file, GREY)


@pytest.mark.parametrize(
    ("pixels", "photometric", "bits"),
    [(GREY, "MONOCHROME2", 8), (GREY, "MONOCHROME2", 12), (GREY, "MONOCHROME2", 16), (COLOUR, "RGB", 8)],
)
def test_lossless_jpeg_in_dicom(pixels, photometric, bits):
    values = pixels.copy() if bits == 8 else deep(pixels, bits)
    space = "RGB" if pixels is COLOUR else None
    lossless = imagecodecs.jpeg8_encode(
        values, lossless=True, bitspersample=bits, colorspace=space, outcolorspace=space
    )
    for syntax, content in (
        (uid.JPEGLosslessSV1, lossless),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode(values)),
    ):
        assert_decodes_to(dicom(values, photometric, bits, syntax, bytes(content)), pixels)
        with pytest.raises(InputError, match=r"cannot be decoded.*cut short"):
            seen(dicom(values, photometric, bits, syntax, bytes(content[:2000])))


@pytest.mark.parametrize("tags", [{"PixelAspectRatio": [2, 1]}, {"PixelSpacing": [0.02, 0.01]}])
def test_pixels_are_made_square(tags):
    file = dicom(GREY[::2], "MONOCHROME2", **tags)
    assert seen(file).full_size == (200, 150)
    assert np.abs(np.asarray(decode(file, None, 64)[0]) - WIDE).mean() < 2


def test_a_b_scan_keeps_its_stretched_depth():
    assert_decodes_to(dicom(GREY, "MONOCHROME2", Modality="OPT", PixelSpacing=[0.004, 0.011]), GREY)


def test_frames_are_counted_without_thumbnails(tmp_path):
    def pages(*arrays):
        return encoded(arrays[0], "TIFF", save_all=True, append_images=list(map(Image.fromarray, arrays[1:])))

    small = GREY[::4, ::4]
    files = [
        (dicom(np.stack([GREY] * 49), "MONOCHROME2"), 49),
        (pages(GREY, small, GREY, GREY), 3),
        (pages(GREY, small), 1),
        (pages(small, GREY), 1),
        (encoded(GREY), 1),
    ]
    for file, count in files:
        (tmp_path / "file").write_bytes(file.getvalue())
        assert count_frames(tmp_path / "file") == count
        assert_decodes_to(tmp_path / "file", GREY, count)
    (tmp_path / "file").write_bytes(b"II*\0 damaged")
    assert (count_frames(tmp_path / "file"), count_frames(tmp_path / "absent")) == (1, 1)


def test_an_upload_that_has_no_name():
    with tempfile.SpooledTemporaryFile() as memory, tempfile.TemporaryFile() as disk:
        for file in (memory, disk):
            file.write(tiff(deep(COLOUR, 12)).getvalue())
            assert_decodes_to(file, COLOUR)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_pil_images_are_turned_upright_but_not_changed(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.open(encoded(np.rot90(COLOUR), kind, exif=exif))
    for _ in range(2):
        assert_decodes_to(image, COLOUR)


@pytest.mark.parametrize(
    ("source", "pixels"),
    [
        (COLOUR, COLOUR),
        (COLOUR / 255, COLOUR),
        (COLOUR.astype(np.float32), COLOUR),
        (GREY[..., None], GREY),
        (GREY.astype(int) // 4, GREY // 4),
        (Image.fromarray(deep(GREY, 12)), GREY),
    ],
)
def test_arrays_and_pil_images(source, pixels):
    assert_decodes_to(source, pixels)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (COLOUR.transpose(2, 0, 1), r"shape \(3, 150, 200\)"),
        (COLOUR[None], "shape"),
        (GREY[:0], "no pixels"),
        (GREY > 0, "dtype bool"),
        (GREY / 128 - 1, "before normalising"),
        (GREY * np.nan, "not finite"),
        ([[1, 2]], "is a list"),
    ],
)
def test_odd_arrays_are_refused_by_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        decode(source, None, 64)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_sharing_a_decode_changes_nothing(tmp_path, kind):
    exif, path = Image.Exif(), tmp_path / "eye"
    exif[0x0112] = 6
    path.write_bytes(encoded(fundus(size=(900, 800)), kind, exif=exif).getvalue())
    shared = decode_once(path, None)
    assert fingerprint(shared) == fingerprint(path)
    assert np.array_equal(seen(shared).pixels, seen(path).pixels)
    assert seen(shared).full_size == seen(path).full_size
