"""Whom a version was trained on. It stays in the workspace, for the gate, and never goes to MLflow."""

import hashlib
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from mrdf.config.preparation_params import ImageParams
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import Record
from mrdf.data.case import Case, View
from mrdf.data.images.identity import fingerprint, group_copies
from mrdf.data.images.image_store import ImageStore
from mrdf.data.images.prepare import prepare

# Beside the copy of a bundle that training starts from.
START_COHORT = "cohort.json"

Mark = tuple[str, str]
"""What a cohort knows an image by: its fingerprint, and its pixels' hash where format 1 needs one."""


class Cohort(Record):
    format: int = 2
    patients: list[str]
    fingerprints: list[str] = []
    owners: list[str] = []
    """Each fingerprint's patient, so that one can be forgotten after their files have gone."""
    parent: str = ""
    """The id of the bundle that the version was trained on from."""
    pixel_hashes: list[str] = []
    """In place of fingerprints in format 1: of the images as that version prepared them."""

    @classmethod
    def migrate(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values

    @classmethod
    def of(cls, cases: Sequence[Case], store: ImageStore) -> Cohort:
        fingerprints = store.fingerprints(view for case in cases for view in case.images)
        owners = [case.patient for case in cases for _ in case.images]
        return cls(patients=[]) | cls(
            patients=[case.patient for case in cases], fingerprints=fingerprints, owners=owners
        )

    @classmethod
    def of_bundle(cls, bundle_id: str, version: str) -> Cohort:
        if not (path := paths.cohort_path(bundle_id)).exists():
            raise InputError(f"{path} is missing, so whom version {version} trained on is unknown. Restore it.")
        return cls.load(path)

    def __or__(self, other: Cohort) -> Cohort:
        images = sorted({*self._images(), *other._images()})
        return Cohort(
            patients=sorted({*self.patients, *other.patients}),
            fingerprints=[text for text, _ in images],
            owners=[owner for _, owner in images],
            pixel_hashes=sorted({*self.pixel_hashes, *other.pixel_hashes}),
        )

    def continuing(self, start: Path, parent: str) -> Cohort:
        """With the cohort of the bundle `parent` in the folder `start`, whose weights the training began with."""
        return (self | Cohort.load(start / START_COHORT)).model_copy(update={"parent": parent})

    def without(self, patients: set[str]) -> Cohort:
        images = [image for image in self._images() if image[1] not in patients]
        kept = {"fingerprints": [text for text, _ in images], "owners": [owner for _, owner in images]}
        return self.model_copy(update=kept | {"patients": [key for key in self.patients if key not in patients]})

    def shares_images(self, cases: Sequence[Case], store: ImageStore, trained_with: ImageParams) -> np.ndarray:
        """For each case, whether the version trained on one of its images or on a copy. `store` holds them."""
        views = [view for case in cases for view in case.images]
        hashes = [""] * len(views)
        if self.pixel_hashes:
            prepared = ImageStore(paths.CACHE, trained_with)
            unreadable = prepared.add(views)
            hashes = ["" if prepared.key(view) in unreadable else _pixel_hash(prepared.pixels(view)) for view in views]
        seen = self.has_marks(list(zip(store.fingerprints(views), hashes, strict=True)))
        rows = np.array([row for row, case in enumerate(cases) for _ in case.images], int)
        return np.bincount(rows, seen, len(cases)) > 0

    def mark(self, view: View, trained_with: ImageParams) -> Mark:
        """From the file, for an image that is not in a store."""
        pixels = prepare(view.source, view.modality, trained_with, view.frame).pixels if self.pixel_hashes else None
        frame = trained_with.frame if view.frame is None else view.frame
        return fingerprint(view.source, frame), "" if pixels is None else _pixel_hash(pixels)

    def has_marks(self, marks: Sequence[Mark]) -> np.ndarray:
        groups, hashes = group_copies([*(mark[0] for mark in marks), *self.fingerprints]), set(self.pixel_hashes)
        same_pixels = np.array([mark[1] in hashes for mark in marks], bool)
        return same_pixels | np.isin(groups[: len(marks)], groups[len(marks) :])

    def _images(self) -> list[tuple[str, str]]:
        return list(zip_longest(self.fingerprints, self.owners, fillvalue=""))


def _pixel_hash(pixels: np.ndarray) -> str:
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:24]
