"""Refusing an image that cannot be graded, with no quality labels: the training images set limits on its measures."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from mrdf.data.images.prepare import Prepared
from mrdf.data.sheets.dicom_modality import modality_named
from mrdf.inference.image_measures import measure_image

BLURRED, DARK, WASHED_OUT = "too blurred: retake", "too dark: retake", "washed out: retake"
COVERED, BLANK, POOR = "mostly covered: retake", "blank: retake", "too poor to grade: retake"
# `why_ungradable` goes on to say what it should be.
WRONG_KIND = "this is not"
# Below this `colour`, an image is grey.
GREY = 0.03
# So many of the training images may be poor themselves.
TAIL = 0.015
# And so many of one diagnosis's, if it has enough images to tell.
CLASS_TAIL, MIN_CLASS_IMAGES = 0.05, 8
LOW, HIGH = -1, 1


class Check(NamedTuple):
    measure: str
    side: int
    fault: str
    in_colour: float | None = None
    """The limit for colour photographs, whatever the camera."""
    in_grey: float | None = None
    """The limit for grey images, which come in many kinds, as a multiple of the training images' median."""
    margin: float = 0.1
    """A limit gives way to the training images' tail, and by this share more."""
    may_be_disease: bool = False
    """If so, it gives way to each diagnosis's tail too: a cataract's haze must be graded, however rare it is."""

    @property
    def name(self) -> str:
        return f"{'min' if self.side == LOW else 'max'}_{self.measure}"


# The first that fails gives the reason.
CHECKS = [
    Check("colour", LOW, WRONG_KIND, GREY),
    Check("brightness", LOW, DARK, 70, 0.33, margin=0.2),
    Check("coolness", HIGH, WRONG_KIND, 0.3),
    Check("layering", LOW, WRONG_KIND, None, 0.3, margin=0.3),
    Check("layering", HIGH, WRONG_KIND, None, 3.0, margin=0.3),
    Check("lit_area", LOW, COVERED, 0.55, 0.5),
    Check("clutter", HIGH, WRONG_KIND, 0.024, 2.0, margin=0.3),
    Check("glare", HIGH, WASHED_OUT, 205),
    Check("depth", LOW, WASHED_OUT, 115, 0.55),
    Check("sharpness", HIGH, WRONG_KIND, 0.7),
    Check("detailed_area", LOW, COVERED, 0.5, 0.5, margin=0.2),
    Check("contrast", HIGH, WRONG_KIND, 0.07, 3.0, margin=0.3),
    Check("sharpness", LOW, BLURRED, 0.135, margin=0),
    Check("sharpness", LOW, BLURRED, None, 0.7, may_be_disease=True),
    Check("vividness", LOW, WASHED_OUT, 0.002, margin=0.3, may_be_disease=True),
    Check("chroma", LOW, WASHED_OUT, 40, may_be_disease=True),
    Check("saturation", LOW, WASHED_OUT, 0.16, may_be_disease=True),
    Check("redness", LOW, WRONG_KIND, 0.05),
    Check("contrast", LOW, WASHED_OUT, None, 0.45, margin=0.3),
    Check("clarity", LOW, WASHED_OUT, None, 0.4, margin=0.3),
    Check("fine_detail", LOW, BLURRED, None, 0.6),
]


class QualityLimits(BaseModel):
    """Of one modality."""

    grey_only: bool
    limits: dict[str, float]
    """By `Check.name`."""

    @classmethod
    def fit(cls, images: Sequence[Mapping[str, float]], diagnoses: np.ndarray) -> Self:
        """`images` holds each training image's measures, and `diagnoses` is [images, classes]."""
        classes = diagnoses.T[diagnoses.sum(0) >= MIN_CLASS_IMAGES]
        colour = np.array([image["colour"] for image in images])
        in_colour, limits = np.median(colour) >= GREY, {}
        for check in CHECKS:
            if (usual := check.in_colour if in_colour else check.in_grey) is None:
                continue
            # Signed so that higher is worse.
            values = check.side * np.array([image[check.measure] for image in images])
            usual *= check.side if in_colour else float(np.median(values))
            tail = float(np.quantile(values, 1 - TAIL))
            if check.may_be_disease:
                tail = max([tail, *(float(np.quantile(values[members], 1 - CLASS_TAIL)) for members in classes)])
            # The tail of a few images is uncertain.
            room = (check.margin + 2 / len(images)) * abs(tail)
            limits[check.name] = check.side * max(usual, tail + room)
        return cls(grey_only=bool(np.quantile(colour, 1 - TAIL) < GREY), limits=limits)

    def fault(self, measures: Mapping[str, float]) -> str | None:
        if self.grey_only and measures["saturation"] > 5 * GREY:
            return WRONG_KIND
        for check in CHECKS:
            if check.name in self.limits and check.side * (measures[check.measure] - self.limits[check.name]) > 0:
                return check.fault
        return None


def why_ungradable(image: Prepared, modality: str, limits: Mapping[str, QualityLimits]) -> str | None:
    """In a doctor's words; None for an image that can be graded. `limits` has those of all the model's modalities."""
    if image.blank:
        return BLANK
    if modality not in limits or not (fault := limits[modality].fault(measures := measure_image(image.pixels))):
        return None
    if fault != WRONG_KIND:
        return fault
    fitting = [other for other in limits if not limits[other].fault(measures)]
    is_photograph = not limits[modality].grey_only and modality_named(modality) in ("", "cfp")
    kind = "a colour fundus photograph" if is_photograph else f"a usual {modality.upper()} image"
    advice = f"are {modality.upper()} and {fitting[0].upper()} swapped?" if fitting else "check the file"
    return f"{WRONG_KIND} {kind}: {advice}"


def spoils_case(faults: Collection[str], views: int) -> bool:
    """Whether too little is left once the bad views are set aside. Swapped views put all of a case's files in doubt."""
    return len(faults) > views / 2 or sum(fault.startswith(WRONG_KIND) for fault in faults) > 1
