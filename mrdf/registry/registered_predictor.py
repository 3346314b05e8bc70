"""`mrdf.Predictor`: a bundle's predictor that can also find its bundle in the registry."""

from pathlib import Path

from mrdf.core.terminal import say
from mrdf.data.forgotten import Forgotten
from mrdf.inference.bundle import Manifest
from mrdf.inference.predictor import BundlePredictor
from mrdf.registry.lookup import fetch_bundle


class Predictor(BundlePredictor):
    """`model` is a bundle's folder or an MLflow URI; by default, the champion of the workspace here."""

    def __init__(self, model: str | Path | None = None, min_confidence: float | None = None) -> None:
        super().__init__(*locate_bundle(model))
        warn_if_marked(self.manifest)
        if min_confidence is not None:
            self.manifest.decision.min_confidence = min_confidence


def warn_if_marked(manifest: Manifest) -> None:
    if manifest.id in Forgotten.read().bundles:
        say("Warning: this model was trained on a patient who has been forgotten. `mrdf run` trains one without them.")


def locate_bundle(model: str | Path | None) -> tuple[Path, str | None]:
    """The bundle's folder, and its version if it comes from the registry."""
    if model is not None and not str(model).startswith("models:/"):
        return Path(model), None
    return fetch_bundle(None if model is None else str(model))
