"""A DICOM file's frames, as a viewer would show them."""

import io
import warnings
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut, pixel_array

from mrdf.core.errors import InputError
from mrdf.data.images import jpeg_plugin
from mrdf.data.images.depth import black_and_white, eight_bits, sampled_frames

_SYNTAX_OF_ENCODING: dict[tuple, uid.UID] = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


class DicomFrames:
    def __init__(self, file: BinaryIO) -> None:
        # pydicom's warnings quote the tags they are about.
        warnings.filterwarnings("ignore", module="pydicom")
        if file.read(4) == b"DICM":
            file = io.BytesIO(bytes(128) + b"DICM" + file.read())
        file.seek(0)
        self.file, self.header = file, pydicom.dcmread(file, stop_before_pixels=True, force=True)
        if "Rows" not in self.header:
            raise InputError("is a DICOM file that holds no image")
        self.count = int(self.header.get("NumberOfFrames") or 1)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, with the pixels made square."""
        header = self.header
        shape = header.get("PixelAspectRatio")
        # A B-scan is read with its depth stretched, and its exports keep that.
        if not shape and header.get("Modality") != "OPT":
            shape = self._macro("PixelMeasuresSequence", 0).get("PixelSpacing") or header.get("ImagerPixelSpacing")
        high, wide = shape if isinstance(shape, MultiValue | list) and len(shape) == 2 and all(shape) else (1, 1)
        ratio = abs(high / wide) if abs(high / wide - 1) > 0.01 else 1
        return round(header.Columns * max(1, 1 / ratio)), round(header.Rows * max(1, ratio))

    def pixels(self, index: int) -> np.ndarray:
        """[rows, columns] or [rows, columns, 3], uint8."""
        header, source = self.header, self._source()
        plugin = jpeg_plugin.NAME if header.file_meta.get("TransferSyntaxUID") in jpeg_plugin.SYNTAXES else ""

        def stored(number: int) -> np.ndarray:
            return pixel_array(source, index=number, decoding_plugin=plugin)

        def rescale(number: int) -> Dataset:
            return self._macro("PixelValueTransformationSequence", number)

        values = stored(index)
        if header.PhotometricInterpretation == "PALETTE COLOR":
            values = apply_color_lut(values, header)
            return eight_bits(values, 0, 256**values.itemsize - 1)
        inverted = header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE"
        if values.ndim == 2 and (shown := self._windowed(_rescaled(values, rescale(index)))) is not None:
            return 255 - shown if inverted else shown

        # With no window the whole stored range is shown, so only a rescale's sign matters.
        bits, signed = int(header.get("BitsStored", 32)), bool(header.get("PixelRepresentation"))
        falling = (rescale(index).get("RescaleSlope") or 1) < 0
        if bits < 16 and not signed and not header.get("ModalityLUTSequence"):
            levels = (0, 2**bits - 1)
            return eight_bits(values, *(levels[::-1] if inverted != falling else levels))
        # Many writers call anything 16 bits, or signed, so the values have to tell the range.
        frames = {number: values if number == index else stored(number) for number in sampled_frames(self.count)}
        rescaled = [_rescaled(frame, rescale(number)) for number, frame in frames.items()]
        if min(frame.min() for frame in rescaled) >= 0 and (bits >= 16 or not signed):
            return eight_bits(_rescaled(values, rescale(index)), *_within(rescaled, None, inverted, signed))
        white = 2 ** (bits - signed) - 1 if bits < 16 else None
        return eight_bits(values, *_within(list(frames.values()), white, inverted != falling, signed))

    def _source(self) -> BinaryIO | Dataset:
        """The file itself if one frame of many can be read from it alone, which needs a standard file."""
        self.file.seek(0)
        syntax = self.header.file_meta.get("TransferSyntaxUID")
        if self.count > 1 and self.header.preamble and syntax and syntax != uid.DeflatedExplicitVRLittleEndian:
            return self.file
        dataset = pydicom.dcmread(self.file, force=True)
        dataset.file_meta.TransferSyntaxUID = syntax or _SYNTAX_OF_ENCODING[dataset.original_encoding]
        return dataset

    def _macro(self, name: str, index: int) -> Dataset:
        """Where a frame's tags are: enhanced files keep them in functional groups."""
        frame_group = self.header.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1]
        groups = [*frame_group, *self.header.get("SharedFunctionalGroupsSequence", [])]
        return next((group.get(name)[0] for group in groups if group.get(name)), self.header)

    def _windowed(self, values: np.ndarray) -> np.ndarray | None:
        """None if the file has no window or VOI LUT."""
        # One window for all frames, the widest, keeps their relative brightness.
        macros = (self._macro("FrameVOILUTSequence", index) for index in range(self.count))
        tags = max(macros, key=lambda macro: _first(macro.get("WindowWidth")) or 0)
        centre, width = _first(tags.get("WindowCenter")), _first(tags.get("WindowWidth"))
        # pydicom's output fills the range that these tags give.
        view = Dataset()
        view.PhotometricInterpretation, view.BitsStored, view.PixelRepresentation = "MONOCHROME2", 8, 0
        view.set_original_encoding(*self.header.original_encoding)
        if tags.get("VOILUTSequence"):
            table = view.VOILUTSequence = [Dataset()]
            entries, first, bits = tags.VOILUTSequence[0].LUTDescriptor
            # Declared as 16 bits, since pydicom also indexes an 8-bit table with 8 bits.
            table[0].add_new("LUTDescriptor", "SS" if first < 0 else "US", [entries, first, 16])
            table[0].add(tags.VOILUTSequence[0]["LUTData"])
            return eight_bits(apply_voi_lut(values.round().astype(np.int32), view), 0, 2**bits - 1)
        if centre is None or not width or width <= 0:
            return None
        if abs(centre - 128) <= 1 and abs(width - 256) <= 1:
            # Writers spell the window that changes nothing in several ways.
            return eight_bits(values, 0, 255)
        view.WindowCenter, view.WindowWidth = centre, width
        view.VOILUTFunction = tags.get("VOILUTFunction") or ("LINEAR" if width > 1 else "LINEAR_EXACT")
        return eight_bits(apply_voi_lut(values, view), 0, 255)


def _rescaled(values: np.ndarray, tags: Dataset) -> np.ndarray:
    if tags.get("ModalityLUTSequence") or (tags.get("RescaleSlope") and tags.get("RescaleIntercept") is not None):
        return apply_modality_lut(values.astype(np.int32), tags)
    return values


def _within(frames: list[np.ndarray], white: int | None, inverted: bool, signed: bool) -> tuple[float, float]:
    """Signed 16 bits end at 32,767, even if no value is negative."""
    if signed and 2**14 < max(frame.max() for frame in frames) < 2**15:
        white = 2**15 - 1
    return black_and_white(frames, white, inverted)


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, MultiValue) else value
