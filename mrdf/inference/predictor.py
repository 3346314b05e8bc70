"""Prediction from a bundle. Cases run one at a time, so that none depends on its neighbours."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mrdf.core.errors import InputError, did_you_mean
from mrdf.core.parallel import ahead
from mrdf.data.images.prepare import Prepared, prepare
from mrdf.inference.bundle import TYPICAL_TOKENS, read_manifest, served_graphs
from mrdf.inference.drafting import Drafter
from mrdf.inference.heatmaps import Explanation, Occlusion, ViewEvidence
from mrdf.inference.inputs import Files, NewCase, case_from_files, cases_from_sheet
from mrdf.inference.results import Prediction
from mrdf.registry.lookup import fetch_bundle

MIN_CONFIDENCE = 0.7


@dataclass
class Seen:
    """A case as the model sees it."""

    case: NewCase
    images: dict[str, list[Prepared | None]]
    tokens: list[np.ndarray]
    present: list[np.ndarray]


class Predictor:
    """`model` is a bundle's folder or an MLflow URI; by default, the champion of the workspace here."""

    def __init__(self, model: str | Path | None = None, min_confidence: float = MIN_CONFIDENCE) -> None:
        self.folder, version = locate_bundle(model)
        self.manifest = read_manifest(self.folder)
        self.version = f"{self.manifest.name}/{version or self.manifest.id[:12]}"
        self.classes = self.manifest.layout.classes
        self.min_confidence = min_confidence
        self.graphs = served_graphs(self.folder)
        self.typical = np.load(self.folder / TYPICAL_TOKENS)

    def predict(self, images: Files, case_id: str = "") -> Prediction:
        """`images` is like {"cfp": "a.jpg", "ffa": ["1.jpg", None, "3.jpg"]}. Bad input raises InputError."""
        return self.diagnose(self.see(case_from_files(self.manifest, images, case_id)))

    def explain(self, images: Files, class_name: str | None = None) -> Explanation:
        """The evidence for a class; by default, for the leading diagnosis."""
        return self.evidence(self.see(case_from_files(self.manifest, images, "")), class_name)

    def predict_sheet(
        self, sheet: str | Path, images: str | Path | None = None, encoding: str = "utf-8"
    ) -> Iterator[Prediction]:
        """A case that cannot be read gets an `error`, and the others go on."""
        cases = cases_from_sheet(self.manifest, Path(sheet), Path(images) if images else None, encoding)
        return (prediction for prediction, _ in self.predict_cases(cases))

    def predict_cases(self, cases: Iterable[NewCase]) -> Iterator[tuple[Prediction, Seen | None]]:
        def attempt(case: NewCase) -> tuple[Prediction, Seen | None]:
            try:
                seen = self.see(case)
            except InputError as error:
                return Prediction(case.id, self.version, error=str(error)), None
            return self.diagnose(seen), seen

        return ahead(attempt, cases, threads=2)

    def see(self, case: NewCase) -> Seen:
        if case.error:
            raise InputError(case.error)
        manifest, size = self.manifest, self.manifest.images.size
        seen = Seen(case, {}, [], [])
        for number, (modality, views) in enumerate(case.views.items()):
            images = seen.images[modality] = [None] * len(views)
            pixels = np.zeros((1, len(views), size, size, 3), np.uint8)
            for slot, view in enumerate(views):
                if view is None:
                    continue
                try:
                    image = prepare(view.source, modality, manifest.images, view.frame)
                except InputError as error:
                    raise InputError(f"{view.name} {error}") from None
                if image.blank and not manifest.skips_blank_images:
                    raise InputError(f"{view.name} is blank")
                if not image.blank:
                    images[slot], pixels[0, slot] = image, image.pixels
            seen.present.append(np.array([[image is not None for image in images]]))
            seen.tokens.append(self.graphs.encode(number, pixels, seen.present[-1]))
        if not any(mask.any() for mask in seen.present):
            raise InputError(f"the case has no image of {' or '.join(case.views)}")
        return seen

    def diagnose(self, seen: Seen) -> Prediction:
        manifest = self.manifest
        logits, visual = self.graphs.fuse(seen.tokens, seen.present)
        probabilities = manifest.decision.probabilities(logits[0])
        found = manifest.decision.diagnoses(probabilities)
        result = Prediction(seen.case.id, self.version)
        result.diagnoses = [name for name, flag in zip(self.classes, found, strict=True) if flag]
        result.probabilities = dict(zip(self.classes, probabilities.round(7).tolist(), strict=True))
        if manifest.vocabulary:
            topics, stops = self.graphs.run("sentences", visual, found[None].astype(np.float32))
            drafter = Drafter(manifest.vocabulary, manifest.max_words, manifest.draft_samples)
            result.report = drafter(topics, stops, self.graphs.word_step)[0]
        missing, unfamiliar = [], []
        for modality, images in seen.images.items():
            named = list(zip(manifest.view_names(modality), images, strict=True))
            result.views_used += [name for name, image in named if image]
            familiar = manifest.familiar.get(modality)
            unfamiliar += [name for name, image in named if image and not (familiar and familiar.knows(image.pixels))]
            if not any(images):
                missing.append(modality)
            elif not manifest.is_sequence(modality):
                missing += [name for name, image in named if not image]
        reasons = {"low confidence": self._doubts(probabilities, found), "views missing": missing}
        reasons["unlike the training images"] = unfamiliar
        result.review_reasons = [f"{reason}: {', '.join(names)}" for reason, names in reasons.items() if names]
        return result

    def _doubts(self, probabilities: np.ndarray, found: np.ndarray) -> list[str]:
        if not found.any():
            return ["no class reached its threshold"]
        if self.manifest.decision.thresholds is None:
            confidence = np.where(found, probabilities, 1)
        else:
            # The probability, rescaled so that the class's threshold stands at one half.
            thresholds = np.array(self.manifest.decision.thresholds)
            above, below = probabilities * (1 - thresholds), (1 - probabilities) * thresholds
            confidence = np.maximum(above, below) / (above + below)
        return [self.classes[k] for k in np.flatnonzero(confidence < self.min_confidence)]

    def class_number(self, class_name: str) -> int:
        if class_name not in self.classes:
            raise InputError(f"This model has no class {class_name!r}. {did_you_mean(class_name, self.classes)}")
        return self.classes.index(class_name)

    def evidence(self, seen: Seen, class_name: str | None) -> Explanation:
        if not class_name:
            result = self.diagnose(seen)
            class_name = max(result.diagnoses or self.classes, key=result.probabilities.__getitem__)
        target, multi_label = self.class_number(class_name), self.manifest.layout.multi_label
        occlusion = Occlusion(self.graphs, seen.tokens, seen.present, self.typical, target, multi_label)
        modalities, views = list(seen.images), []
        for (number, slot), share, heat in zip(occlusion.views, occlusion.shares(), occlusion.heat(), strict=True):
            modality = modalities[number]
            image, view = seen.images[modality][slot], seen.case.views[modality][slot]
            assert image and view
            frame = self.manifest.images.frame if view.frame is None else view.frame
            name = self.manifest.view_names(modality)[slot]
            views.append(ViewEvidence(name, modality, float(share), heat, image, view.source, frame))
        return Explanation(class_name, views)


def locate_bundle(model: str | Path | None) -> tuple[Path, str | None]:
    """The bundle's folder, and its version if it comes from the registry."""
    if model is not None and not str(model).startswith("models:/"):
        return Path(model), None
    return fetch_bundle(None if model is None else str(model))
