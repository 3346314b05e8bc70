"""A bundle: one folder with the ONNX graphs and all that is needed to predict with them."""

from pathlib import Path
from typing import Any

from mrdf.config.data_params import Columns
from mrdf.config.preparation_params import ImageParams
from mrdf.core.errors import InputError
from mrdf.core.files import Record, file_digest
from mrdf.core.parallel import parallel_map
from mrdf.data.schema import Schema
from mrdf.inference.decision import DecisionRule
from mrdf.inference.ood import OodDetector
from mrdf.inference.quality import QualityLimits

MANIFEST = "bundle.json"
FIGURES = "figures.json"
MODEL_CARD = "model_card.md"
TYPICAL_TOKENS = "typical_tokens.npy"


class Manifest(Record):
    format: int = 2
    id: str
    """A hash of the weights and of every setting that affects a prediction."""
    name: str
    synthetic: bool
    layout: Schema
    images: ImageParams
    columns: Columns
    skips_blank_images: bool
    decision: DecisionRule
    vocabulary: list[str]
    max_words: int
    draft_samples: int
    ood_detectors: dict[str, OodDetector]
    quality_limits: dict[str, QualityLimits] = {}
    """By modality. Format 1 has none, and grades every image."""
    optional_views: list[str] = []
    """Slots and modalities that training cases often lacked, so that their absence is no reason to review."""
    files: dict[str, str]

    @classmethod
    def migrate(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Format 1 had one target."""
        layout, rule = values["layout"], values["decision"]
        name, kind = (
            ("labels", "multi-label")
            if layout["multi_label"]
            else (values["columns"]["label"] or "label", "single-label")
        )
        return values | {
            "layout": layout | {"targets": [{"name": name, "kind": kind, "classes": layout["classes"]}]},
            "decision": {
                "targets": [rule | {"offsets": rule["offsets"] or [0] * len(layout["classes"])}],
                "min_confidence": 0.7,
            },
            "ood_detectors": values["familiar"],
        }

    def view_names(self, modality: str) -> list[str]:
        slots = range(1, self.layout.views[modality] + 1)
        return self.columns.modalities.get(modality) or [f"{modality}_{slot}" for slot in slots]

    def is_sequence(self, modality: str) -> bool:
        return modality not in self.columns.modalities


def read_manifest(folder: Path) -> Manifest:
    """After checking every file that it lists."""
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is not a model bundle: it has no {MANIFEST}. Make one with `mrdf export`.")
    manifest = Manifest.load(folder / MANIFEST)
    digests = parallel_map(lambda name: (folder / name).is_file() and file_digest(folder / name), manifest.files)
    for (name, expected), digest in zip(manifest.files.items(), digests, strict=True):
        if digest != expected:
            raise InputError(f"{folder / name} is missing or damaged. Copy or export the bundle again.")
    return manifest
