import base64
import io
from pathlib import Path

import numpy as np
import pytest
from copies import CHANGES, jpeg
from PIL import Image

from mrdf.core.errors import InputError
from mrdf.data.images.identity import fingerprint, group_copies
from mrdf.data.phantom import DISCS, draw_view
from tests.helpers import fundus

ROWS, COLUMNS = np.ogrid[-150:150, -200:200]
# Whole numbers only, so that no library's drawing or random numbers can change it.
PATTERN = 120 + (ROWS // 23 * 37 + COLUMNS // 17 * (ROWS // 31) * 11) % 90
PINNED = ((PATTERN * (ROWS**2 + COLUMNS**2 < 140**2))[..., None] // [1, 2, 4]).astype(np.uint8)


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=0)
    return buffer


def phantom(seed, size=128):
    return draw_view(list(DISCS)[seed % 5], [], size, np.random.default_rng(seed)).convert("RGB")


def featureless(seed, brightness, shading):
    """What one camera gives when it sees nothing of the eye: its own shading, a speck of dust, and noise."""
    rng = np.random.default_rng(seed)
    radius = np.hypot(*np.ogrid[-128:128, -128:128]) / 120
    light = brightness * rng.uniform(0.98, 1.02) * (1 - shading * (radius**2 + 0.5 * (radius < 0.05)))
    light += rng.normal(0, 2, radius.shape)
    return (light * (radius < 1)).clip(0, 255).astype(np.uint8)


def count_groups(files):
    return len(set(group_copies([fingerprint(file) for file in files])))


@pytest.mark.parametrize("change", CHANGES)
def test_a_copy_matches_its_original_and_no_other(change):
    originals = [phantom(seed, 320) for seed in range(5)]
    groups = group_copies([fingerprint(make(image)) for make in (jpeg, CHANGES[change]) for image in originals])
    assert list(groups[:5]) == list(groups[5:])
    assert len(set(groups)) == 5


def test_different_phantoms_and_textures_stay_apart():
    assert count_groups(jpeg(phantom(seed)) for seed in range(300)) == 300
    assert count_groups(png(fundus(seed)) for seed in range(1000)) == 1000


@pytest.mark.parametrize("brightness", [4, 30, 200])
@pytest.mark.parametrize("shading", [0, 0.3, 0.7])
def test_featureless_pictures_match_only_themselves(brightness, shading):
    assert count_groups(png(featureless(seed % 40, brightness, shading)) for seed in range(41)) == 40


def test_flat_and_tiny_pictures_have_fingerprints():
    shapes = [(1, 1), (2, 500), (64, 64)]
    assert count_groups(png(np.full(shape, level, np.uint8)) for shape in shapes for level in (0, 128, 255)) == 9


def test_groups_do_not_depend_on_order():
    prints = [fingerprint(jpeg(phantom(seed % 6), 60 + seed)) for seed in range(18)]
    order = np.random.default_rng(0).permutation(18)
    groups = group_copies(prints)
    assert list(groups) == list(groups[:6]) * 3
    assert list(group_copies([prints[index] for index in order])) == list(groups[order])
    assert group_copies([]).shape == (0,)


def test_stored_fingerprints_stay_valid():
    """Registries hold fingerprints. If this fails, keep the old version readable and add a new one."""
    current = fingerprint(png(PINNED))
    assert (current[:2], len(current), current.isascii()) == ("1:", 986, True)
    stored = (Path(__file__).parent / "fingerprint.txt").read_text().strip()
    old, new = (np.frombuffer(base64.b64decode(text[2:]), np.uint8).astype(int) for text in (stored, current))
    assert list(new[:9]) == list(old[:9])
    # Another processor may round the other way.
    assert np.abs(new - old).max() <= 1
    assert len(set(group_copies([stored, fingerprint(jpeg(Image.fromarray(PINNED), 80))]))) == 1


@pytest.mark.parametrize("text", ["", "1:AAAA", "2:" + "A" * 984])
def test_an_unknown_fingerprint_is_refused(text):
    with pytest.raises(InputError, match="damaged, or from a newer release"):
        group_copies([text])
