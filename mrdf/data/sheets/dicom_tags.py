"""Reading a DICOM file's header: its text, its eye and its time."""

import io
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from mrdf.core.errors import InputError
from mrdf.data.images.decode import DICOM_START

if TYPE_CHECKING:
    from pydicom import Dataset

INDEX = "DICOMDIR"
NOT_DICOM = "not DICOM"
EYES = {"L": "left", "OS": "left", "LEFT": "left", "R": "right", "OD": "right", "RIGHT": "right", "B": "both"}

PER_FRAME_GROUPS = 0x52009230


def is_dicom(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return bool(DICOM_START.match(file.read(132)))


def read_header(file: BinaryIO) -> Dataset:
    file.seek(0)
    if not DICOM_START.match(start := file.read(132)):
        raise InputError(NOT_DICOM)
    from pydicom.filereader import dcmread, read_partial

    # pydicom's warnings quote the tags they are about.
    warnings.filterwarnings("ignore", module="pydicom")
    if start.startswith(b"DICM"):
        file = io.BytesIO(bytes(128) + start + file.read())
    tags = []

    def stop_when(tag: int, *_: object) -> bool:
        tags.append(tag)
        return tag >= PER_FRAME_GROUPS

    file.seek(0)
    header = read_partial(file, stop_when, force=True)
    if "Rows" not in header:
        raise InputError("no image: a report, a measurement, or a file that is cut short")
    # The frames' own tags are slow to parse, and of no use in a volume whose frames share their eye.
    shared = header.get("SharedFunctionalGroupsSequence") or ()
    is_volume_of_one_eye = tag_text(header, "Modality") == "OPT" and any(
        "FrameAnatomySequence" in item for item in shared
    )
    if tags[-1] != PER_FRAME_GROUPS or is_volume_of_one_eye:
        return header
    file.seek(0)
    return dcmread(file, stop_before_pixels=True, force=True)


def read_file_header(path: Path) -> Dataset:
    if path.name.upper() == INDEX:
        raise InputError("an index; the files themselves are read")
    # Opening a pipe would wait for ever.
    if path.exists() and not path.is_file() and not path.is_dir():
        raise InputError(NOT_DICOM)
    with path.open("rb") as file:
        return read_header(file)


def tag_text(tags: Dataset, name: str) -> str:
    if name not in tags:
        return ""
    raw = tags.get_item(name).value
    if isinstance(raw, bytes) and not raw.isascii() and "SpecificCharacterSet" not in tags:
        for encoding in ("utf-8", "gb18030"):
            with suppress(UnicodeError):
                return raw.decode(encoding).strip(" \0")
    element = tags[name]
    values = element.value if element.VM > 1 else [element.value] * element.VM
    # pydicom leaves the escape that switches to GB 2312 in the text.
    return "\\".join(map(str, values)).replace("\x1b$)A", "").replace("\x1b(B", "").strip()


def tag_number(tags: Dataset, name: str, default: float) -> float:
    try:
        return float(tag_text(tags, name))
    except ValueError:
        return default


def tag_codes(tags: Dataset, *sequences: str) -> set[str]:
    return {tag_text(item, "CodeValue") for name in sequences for item in tags.get(name) or ()}


def frame_groups(header: Dataset) -> list[Dataset]:
    return list(header.get("PerFrameFunctionalGroupsSequence") or [header])


def eye_of(header: Dataset, frame: Dataset) -> str:
    groups = [*(header.get("SharedFunctionalGroupsSequence") or ()), frame]
    anatomy = [item for group in groups for item in group.get("FrameAnatomySequence") or ()]
    said = [tag_text(header, "ImageLaterality"), tag_text(header, "Laterality")]
    of_frame = [tag_text(item, "FrameLaterality") for item in [*anatomy, header]]
    eyes = {EYES.get(side.upper(), "") for side in said + of_frame} - {""}
    if any(of_frame) and len(eyes) > 1 and "B" not in of_frame:
        eyes.discard("both")
    return "both" if len(eyes) > 1 else max(eyes, default="")


def _moment(date: str, time: str) -> tuple[str, float] | None:
    match = re.match(r"(\d\d)(\d\d)?(\d\d(?:\.\d+)?)?", time.replace(":", ""))
    return (date, sum(float(part or 0) / 60**k for k, part in enumerate(match.groups()))) if match else None


def acquired_at(header: Dataset, frame: Dataset) -> tuple[str, float] | None:
    stamps = [tag_text(item, "FrameAcquisitionDateTime") for item in frame.get("FrameContentSequence") or ()]
    moments = [_moment(stamp[:8], stamp[8:]) for stamp in [*stamps, tag_text(header, "AcquisitionDateTime")]]
    of_tags = (
        _moment(tag_text(header, f"{kind}Date"), tag_text(header, f"{kind}Time")) for kind in ("Acquisition", "Content")
    )
    return next(filter(None, moments), None) or next(filter(None, of_tags), None)


def patient_and_eyes(file: BinaryIO) -> tuple[str, set[str]]:
    header = read_header(file)
    return tag_text(header, "PatientID"), {eye_of(header, frame) for frame in frame_groups(header)} - {""}
