"""Whom a version was trained on. It stays in the workspace, for the gate, and never goes to MLflow."""

from pathlib import Path

from mrdf.core import paths
from mrdf.core.files import Record


class Cohort(Record):
    patients: list[str]
    pixel_hashes: list[str]


def cohort_path(bundle_id: str) -> Path:
    return paths.REGISTRY / f"{bundle_id}.json"
