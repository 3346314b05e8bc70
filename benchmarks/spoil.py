"""Ways to spoil a sound image, at several strengths. Each takes and gives an RGB image of any size."""

from functools import partial

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter


def field_of(image):
    return image.convert("L").point(lambda level: 255 * (level > 8))


def noisy(image, sigma=2):
    pixels = np.asarray(image) + sigma * np.random.default_rng(0).standard_normal((*image.size[::-1], 1), np.float32)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def blurred(image, share, in_camera=False):
    """By a Gaussian of `share` of the height. A camera adds its noise and the field's sharp edge after the blur."""
    result = image.filter(ImageFilter.GaussianBlur(share * image.height))
    return Image.composite(noisy(result), image, field_of(image)) if in_camera else result


def shaken(image, share):
    return image.filter(ImageFilter.BoxBlur((share * image.height / 2, 0)))


def flattened(image, contrast):
    return ImageEnhance.Contrast(image).enhance(contrast)


def exposed(image, gain, in_camera=False):
    result = image.point(lambda level: min(255, round(level * gain)))
    return Image.composite(noisy(result), result, field_of(image)) if in_camera else result


def veiled(image, share, level, in_camera=False):
    result = Image.blend(image, Image.new("RGB", image.size, (level,) * 3), share)
    return Image.composite(result, image, field_of(image)) if in_camera else result


def covered(image, share, colour, side):
    result, (width, height) = image.copy(), image.size
    box = (0, 0, width, share * height) if side == "top" else (0, 0, share * width, height)
    ImageDraw.Draw(result).rectangle(box, colour)
    return result


def under_a_lid(image, share):
    """A shadow with a soft edge, inside the field."""
    mask = covered(Image.new("L", image.size), share, 255, "top").filter(ImageFilter.BoxBlur(0.04 * image.height))
    return Image.composite(exposed(blurred(image, 0.03), 0.15, in_camera=True), image, mask)


SPOILS = {
    "blurred": {
        "1%": partial(blurred, share=0.01),
        "2%": partial(blurred, share=0.02),
        "4%": partial(blurred, share=0.04),
        "1.5% with noise": partial(blurred, share=0.015, in_camera=True),
        "motion of 5%": partial(shaken, share=0.05),
    },
    "dark": {
        "x0.2": partial(exposed, gain=0.2),
        "x0.1": partial(exposed, gain=0.1),
        "x0.15 with noise": partial(exposed, gain=0.15, in_camera=True),
    },
    "washed out": {
        "70% white": partial(veiled, share=0.7, level=255),
        "85% white in the field": partial(veiled, share=0.85, level=255, in_camera=True),
        "80% grey": partial(veiled, share=0.8, level=160),
        "contrast x0.2": partial(flattened, contrast=0.2),
        "x4": partial(exposed, gain=4),
    },
    "covered": {
        "60% black": partial(covered, share=0.6, colour=(0, 0, 0), side="top"),
        "75% black": partial(covered, share=0.75, colour=(0, 0, 0), side="left"),
        "70% skin": partial(covered, share=0.7, colour=(200, 140, 110), side="top"),
        "65% shadow": partial(under_a_lid, share=0.65),
    },
}
