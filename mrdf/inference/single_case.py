"""One case from files, uploads or images in memory, laid out in a bundle's view slots."""

import io
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from PIL import Image

from mrdf.core.errors import InputError, did_you_mean
from mrdf.data.case import Case, View
from mrdf.data.images.decode import count_frames, opened
from mrdf.data.names import eye_key, header_key, patient_key
from mrdf.data.sheets.dicom_tags import patient_and_eyes
from mrdf.data.views import sampled

if TYPE_CHECKING:
    from mrdf.inference.bundle import Manifest

File = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | np.ndarray | View
Files = Mapping[str, File | Sequence[File | None] | None]
Images = Files | File | Sequence[File | None]


def case_from_files(manifest: Manifest, files: Images, case_id: str) -> Case:
    """A key is a modality, with its views in order, or one view's column. A model of one modality needs no key."""
    slots = manifest.layout.views
    if not isinstance(files, Mapping):
        if len(slots) > 1:
            raise InputError(f"Give the images as a dict with the keys {', '.join(slots)}, not {type(files).__name__}.")
        files = dict.fromkeys(slots, files)
    views: dict[str, list[View | None]] = {modality: [None] * count for modality, count in slots.items()}
    places = {name: (modality, slot) for modality in slots for slot, name in enumerate(manifest.view_names(modality))}
    places |= {modality: (modality, -1) for modality in slots}
    by_key = {header_key(name): place for name, place in places.items()}
    every_view: list[View] = []
    for key, value in files.items():
        if header_key(str(key)) not in by_key:
            raise InputError(f"This model takes no {key!r}. {did_you_mean(str(key), places)}")
        modality, first = by_key[header_key(key)]
        listed = value if isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray) else [value]
        given = [None if file is None else _view(file, key) for file in listed]
        room = slots[modality] if first < 0 else 1
        present = [view for view in given if view]
        frames = [frame for view in present for frame in _frames(view, manifest)]
        every_view += present
        if (first < 0 and manifest.is_sequence(modality)) or (len(present) < len(frames) and len(given) <= room):
            given = sampled(frames, room)
        if len(given) > room:
            raise InputError(f"{key} takes at most {room} images, and {len(given)} were given.")
        for slot, view in enumerate(given, start=max(first, 0)):
            if view:
                column = manifest.view_names(modality)[slot]
                if views[modality][slot]:
                    raise InputError(f"{column} was given twice.")
                views[modality][slot] = replace(view, modality=modality, column=column)
    return _with_eye_from_tags(Case(case_id, views), every_view)


def _view(file: object, key: str) -> View:
    if isinstance(file, str | os.PathLike):
        if not os.path.isfile(file):  # noqa: PTH113
            raise InputError(f"There is no image at {file}.")
        return View("", os.fspath(file), cell=os.fspath(file))
    if isinstance(file, bytes | bytearray | Image.Image | np.ndarray) or _is_open_file(file):
        file = View("", content=file, cell=f"the {key} image")
    if not isinstance(file, View):
        raise InputError(
            f"{key} takes a path, bytes, an open file, a PIL image or a numpy array, not {type(file).__name__}."
        )
    return replace(file, content=io.BytesIO(file.content)) if isinstance(file.content, bytes | bytearray) else file


def _is_open_file(value: object) -> bool:
    return hasattr(value, "seek") and hasattr(value, "read")


def _frames(view: View, manifest: Manifest) -> list[View]:
    if view.frame is not None or manifest.images.frame is not None:
        return [view]
    count = count_frames(view.source)
    return [replace(view, frame=number + 1) for number in range(count)] if count > 1 else [view]


def _with_eye_from_tags(case: Case, views: Sequence[View]) -> Case:
    patients, eyes = {}, set()
    for view in views:
        # A file that cannot be read fails later, when decoding says why.
        with suppress(Exception), opened(view.source) as file:
            patient, sides = patient_and_eyes(file)
            eyes |= sides
            if patient:
                patients[patient_key(patient)] = view.name
    if len(patients) > 1:
        raise InputError(f"{' and '.join(list(patients.values())[:2])} are of different patients, by their DICOM tags.")
    if eyes:
        case.groups["eye"] = one_eye(eyes)
        case.eye = eye_key(case.groups["eye"])
    return case


def one_eye(eyes: set[str]) -> str:
    return "both" if len(eyes - {""}) > 1 else max(eyes)
