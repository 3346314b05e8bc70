"""Whom a version was trained on. It stays in the workspace, for the gate, and never goes to MLflow."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from mrdf.config.preparation_params import ImageParams
from mrdf.core import paths
from mrdf.core.files import Record
from mrdf.data.case import Case
from mrdf.data.images.identity import group_copies
from mrdf.data.images.image_store import ImageStore


class Cohort(Record):
    format: int = 2
    patients: list[str]
    fingerprints: list[str] = []
    pixel_hashes: list[str] = []
    """In place of fingerprints in format 1: of the images as that version prepared them."""

    @classmethod
    def migrate(cls, values: dict[str, Any]) -> dict[str, Any]:
        return values

    @classmethod
    def of(cls, cases: Sequence[Case], store: ImageStore) -> "Cohort":
        fingerprints = store.fingerprints(view for case in cases for view in case.images)
        return cls(patients=sorted({case.patient for case in cases}), fingerprints=sorted(set(fingerprints)))

    def shares_images(self, cases: Sequence[Case], store: ImageStore, trained_with: ImageParams) -> np.ndarray:
        """For each case, whether the version trained on one of its images or on a copy. `store` holds them."""
        views = [view for case in cases for view in case.images]
        if self.pixel_hashes:
            store, known = ImageStore(paths.CACHE, trained_with), set(self.pixel_hashes)
            unreadable = store.add(views)
            seen = [
                store.key(view) not in unreadable and hashlib.sha256(store.pixels(view).data).hexdigest()[:24] in known
                for view in views
            ]
        else:
            groups = group_copies([*store.fingerprints(views), *self.fingerprints])
            seen = np.isin(groups[: len(views)], groups[len(views) :]).tolist()
        owners = [row for row, case in enumerate(cases) for _ in case.images]
        return np.bincount(owners, seen, len(cases)) > 0
