"""A pydicom decoder for the JPEG kinds that Pillow lacks. pydicom's usual one for them is under the GPL."""

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

NAME = "mrdf"
SYNTAXES = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEGLSNearLossless)


def is_available(syntax: str) -> bool:
    return syntax in SYNTAXES


def decode_frame(content: bytes, runner: DecodeRunner) -> bytearray:
    # libjpeg makes up the rest of a picture that is cut short.
    if b"\xff\xd9" not in content[-64:] and not content.rstrip(b"\0\xff").endswith(b"\xff\xd9"):
        raise ValueError("the JPEG data is cut short")
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(content)
    else:
        # With the same space on both sides nothing is converted: pydicom does that, by the tags.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg_decode(content, colorspace=space, outcolorspace=space)
    runner.set_option("bits_allocated", 8 * values.itemsize)
    runner.set_option("planar_configuration", int(values.ndim == 3 and values.shape[2] != 3))
    return bytearray(values.tobytes())


for _syntax in SYNTAXES:
    get_decoder(_syntax).add_plugin(NAME, (__name__, "decode_frame"))
