"""One picture in many kinds of file."""

import io

import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from mrdf.config.preparation_params import ImageParams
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


def dicom(pixels, photometric, bits=8, compression=None, content=None, **tags):
    data = pydicom.Dataset()
    data.SOPClassUID, data.SOPInstanceUID = uid.OphthalmicPhotography8BitImageStorage, uid.generate_uid()
    data.PatientName = "Planted^Name"
    data.set_pixel_data(pixels, photometric, bits)
    if compression == uid.JPEGBaseline8Bit:
        data.PixelData = encapsulate([encoded(pixels, "JPEG", quality=95).getvalue()])
        data.file_meta.TransferSyntaxUID, data.PhotometricInterpretation = compression, "YBR_FULL_422"
    elif content:
        data.PixelData, data.file_meta.TransferSyntaxUID = encapsulate([content]), compression
    elif compression == uid.DeflatedExplicitVRLittleEndian:
        data.file_meta.TransferSyntaxUID = compression
    elif compression:
        data.compress(compression)
    data.update(tags)
    buffer = io.BytesIO()
    data.save_as(buffer, enforce_file_format=True)
    return buffer
