import hashlib
import io
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageDraw

from mrdf.config.preparation_params import ImageParams
from mrdf.data.images.prepare import prepare
from tests.data.images.files import COLOUR, GREY, dicom, encoded, seen
from tests.helpers import fundus

HERE = Path(__file__).parent


def drawn(width, height, radius, stretch=1):
    """Whole numbers only, so that no library's drawing or random numbers can change it."""
    rows, columns = np.ogrid[-height // 2 : height // 2, -width // 2 : width // 2]
    pattern = 120 + (rows // 23 * 37 + columns // 17 * 11) % 90
    return ((pattern * (rows**2 + stretch * columns**2 < radius**2))[..., None] // [1, 2, 4]).astype(np.uint8)


def labelled(pixels, place=(4, 4), ink="yellow", block=None):
    image = Image.fromarray(pixels)
    pen = ImageDraw.Draw(image)
    pen.rectangle(pen.textbbox(place, "ID 4471", font_size=20), block, width=0)
    pen.text(place, "ID 4471", ink, font_size=20)
    return np.asarray(image)


DISC = drawn(640, 480, 220)
ORDINARY = {
    "disc": lambda: encoded(DISC),
    "disc with a far label": lambda: encoded(labelled(DISC, ink="black", block="white")),
    "clipped disc": lambda: encoded(drawn(640, 400, 250), "BMP"),
    "ellipse": lambda: encoded(drawn(512, 512, 250, 2), "TIFF"),
    "nearly full frame": lambda: encoded(drawn(128, 128, 77)),
    "dark frame": lambda: encoded(DISC[..., 0] // 12),
    "large JPEG": lambda: encoded(drawn(1600, 1200, 580), "JPEG", quality=90),
    "12-bit grey": lambda: encoded(DISC[..., 0].astype(np.uint16) * 16),
    "48-bit colour": lambda: io.BytesIO(imagecodecs.png_encode(DISC.astype(np.uint16) * 300)),
    "8-bit DICOM": lambda: dicom(DISC[..., 0], "MONOCHROME2", WindowCenter=127, WindowWidth=255),
    "12-bit DICOM": lambda: dicom(4095 - DISC[..., 0].astype(np.uint16) * 3, "MONOCHROME1", 12),
}
# From release 0.1.0.
PINNED = {
    "12-bit DICOM": "09c868dc4c59",
    "12-bit grey": "3e6608f4b93d",
    "48-bit colour": "85ab8c9e5cf1",
    "8-bit DICOM": "ff68bd13d791",
    "clipped disc": "8e602271dc99",
    "dark frame": "4aceedfe4bf1",
    "disc": "ba6647c4f46f",
    "disc with a far label": "ba6647c4f46f",
    "ellipse": "fb76d8f4cdd3",
    "large JPEG": "d07c9789c951",
    "nearly full frame": "80fab4da6d70",
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_images_keep_the_pixels_that_stored_models_were_trained_on(name):
    assert hashlib.sha256(prepare(ORDINARY[name](), "cfp", ImageParams()).pixels).hexdigest()[:12] == PINNED[name]


@pytest.mark.parametrize("name", ["white-ground.png", "label-block.png"])
def test_a_label_beside_the_field_is_blanked(name):
    pixels = prepare(HERE / name, "cfp", ImageParams(size=64)).pixels
    radius = np.hypot(*np.ogrid[-31.5:32, -31.5:32])
    assert pixels[radius > 34].max() == 0
    assert pixels[radius < 30][:, 0].min() > 150


FIELDS = {
    "disc": drawn(480, 440, 210),
    "clipped": drawn(640, 400, 250),
    "ellipse": drawn(512, 512, 250, 2),
    "dark": drawn(480, 440, 210) // 14,
}


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("ground", [(255, 255, 255), (128, 128, 128), (20, 40, 120)], ids=["white", "grey", "blue"])
@pytest.mark.parametrize("border", [0, 30])
def test_any_ground_is_cropped_like_a_black_one(field, ground, border):
    pixels = np.pad(FIELDS[field], [(border, border), (border, 2 * border), (0, 0)])
    image = seen(labelled(np.where(pixels.any(2, keepdims=True), pixels, ground).astype(np.uint8), ink="red"))
    assert image.source_box == pytest.approx(seen(pixels).source_box, abs=0.02)
    assert image.pixels[..., 2].max() <= pixels[..., 2].max() + 12


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("block", [None, "white", "cyan"])
@pytest.mark.parametrize("place", [(4, 4), (28, 2)])
def test_text_outside_the_field_is_blanked(field, block, place):
    image, plain = seen(labelled(FIELDS[field], place, "blue", block)), seen(FIELDS[field])
    assert image.source_box == pytest.approx(plain.source_box, abs=0.01)
    assert image.pixels[..., 2].max() <= plain.pixels[..., 2].max() + 3


def test_text_that_runs_up_to_the_rim_is_blanked():
    plain = drawn(512, 512, 255)
    near_rim = np.hypot(*np.ogrid[-256:256, -256:256])[..., None] < 262
    pixels = np.where(near_rim, plain, labelled(plain, (385, 465), block="blue"))
    assert prepare(pixels, "cfp", ImageParams()).pixels[..., 2].max() <= plain[..., 2].max() + 5


def test_a_bright_picture_with_no_rim_is_left_whole():
    radius = np.hypot(*np.ogrid[-1:1:256j, -1:1:256j])
    pixels = (220 - 80 * radius**2).astype(np.uint8)
    assert np.array_equal(seen(pixels).pixels, seen(pixels, crop=False).pixels)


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
