"""Prediction from a bundle. Cases run one at a time, so that none depends on its neighbours."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from mrdf.core.errors import InputError, did_you_mean
from mrdf.core.parallel import parallel_map
from mrdf.data.case import Case, View
from mrdf.data.images.prepare import Prepared, prepare
from mrdf.data.predictions import Predictions
from mrdf.data.sheets.eyes import SIDES, eye_pairs
from mrdf.data.sheets.reader import images_folder
from mrdf.inference.bundle import TYPICAL_TOKENS, read_manifest
from mrdf.inference.graphs import Graphs
from mrdf.inference.heatmaps import Explanation, Occlusion, ViewEvidence
from mrdf.inference.inputs import cases_from_sheet, cases_from_table, is_data_frame, table_from_frame
from mrdf.inference.results import IDENTIFIERS, LOW_CONFIDENCE, Prediction, TargetAnswer
from mrdf.inference.single_case import Images, case_from_files
from mrdf.inference.word_drafts import Drafter

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass
class EncodedCase:
    case: Case
    images: dict[str, tuple[View, Prepared]]
    """Those that the model saw, by the slot's name, in the order of `present`."""
    tokens: list[np.ndarray]
    present: list[np.ndarray]


class BundlePredictor:
    def __init__(self, folder: Path, version: str | None = None) -> None:
        self.folder, self.manifest = folder, read_manifest(folder)
        self.version = f"{self.manifest.name}/{version or self.manifest.id[:12]}"
        self.schema, self.classes = self.manifest.layout, self.manifest.layout.diagnosis.classes
        self.graphs = Graphs.for_serving(folder)
        self.typical_tokens = np.load(folder / TYPICAL_TOKENS)

    @overload
    def predict(self, images: Images, case_id: str = "") -> Prediction: ...

    @overload
    def predict(self, images: "DataFrame") -> "DataFrame": ...

    def predict(self, images: Any, case_id: str = "") -> Any:
        """`images` is like {"cfp": "a.jpg", "ffa": ["1.jpg", None, "3.jpg"]}. Bad input raises InputError.

        An image is a path, bytes, an open file, a PIL image or a numpy array. A pandas frame goes to `predict_frame`.
        """
        if is_data_frame(images):
            return self.predict_frame(images)
        return self.diagnose(self.encode(case_from_files(self.manifest, images, case_id)))

    def explain(self, images: Images, class_name: str | None = None) -> Explanation:
        """The evidence for a class; by default, for the leading diagnosis."""
        if not isinstance(class_name, str | None):
            raise InputError(f"The class must be given by its name, as a str, not as {type(class_name).__name__}.")
        return self.evidence(self.encode(case_from_files(self.manifest, images, "")), class_name)

    def predict_sheet(
        self, sheet: "str | Path | DataFrame", images: str | Path | None = None, encoding: str = "utf-8"
    ) -> Iterator[Prediction]:
        """Of a sheet, a folder or a pandas frame. A case that cannot be read gets an `error`, and the others go on."""
        if not isinstance(images, str | PathLike | None):
            raise InputError(f"`images` must be the path of a folder, not {type(images).__name__}.")
        if isinstance(sheet, str | PathLike):
            cases = cases_from_sheet(self.manifest, Path(sheet), Path(images) if images else None, encoding)
        elif is_data_frame(sheet):
            cases = cases_from_table(self.manifest, table_from_frame(sheet), images_folder(images, Path.cwd()))
        else:
            raise InputError(f"A sheet must be a path or a pandas DataFrame, not {type(sheet).__name__}.")
        return (prediction for prediction, _ in self.predict_cases(cases))

    def predict_frame(self, frame: Any) -> "DataFrame":
        """A pandas frame laid out as a sheet, with paths absolute or from the working folder -> a frame of results."""
        import pandas as pd

        try:
            frame = pd.DataFrame(frame)
        except (TypeError, ValueError):
            raise InputError(f"This {type(frame).__name__} cannot be read as a pandas DataFrame.") from None
        rows = [prediction.as_row(self.schema) for prediction in self.predict_sheet(frame)]
        # As floats, a failed row's probabilities would be NaN, which is not JSON.
        return pd.DataFrame(rows, dtype=object if any(row["error"] for row in rows) else None)

    def predict_cases(self, cases: Iterable[Case]) -> Iterator[tuple[Prediction, EncodedCase | None]]:
        return parallel_map(self.try_predict, cases, threads=2)

    def try_predict(self, case: Case) -> tuple[Prediction, EncodedCase | None]:
        try:
            encoded = self.encode(case)
        except InputError as error:
            refer = True if self.schema.diagnosis.referable else None
            failed = Prediction(
                case.id, self.version, error=str(error), gradable=False, refer=refer, **_identifiers(case)
            )
            return failed, None
        return self.diagnose(encoded), encoded

    def encode(self, case: Case) -> EncodedCase:
        """`case` has its views in this model's slots."""
        if case.fault:
            raise InputError(case.fault)
        size, images, pixels, present = self.manifest.images.size, {}, [], []
        for modality, views in case.views.items():
            pixels.append(np.zeros((1, len(views), size, size, 3), np.uint8))
            present.append(np.zeros((1, len(views)), bool))
            for slot, (name, view) in enumerate(zip(self.manifest.view_names(modality), views, strict=True)):
                if view and (image := self._prepare(view)):
                    images[name], pixels[-1][0, slot], present[-1][0, slot] = (view, image), image.pixels, True
        if not images:
            raise InputError(f"the case has no image of {' or '.join(case.views)}")
        return EncodedCase(case, images, self.graphs.encode(pixels, present), present)

    def diagnose(self, encoded: EncodedCase) -> Prediction:
        manifest = self.manifest
        logits, visual = self.graphs.fuse(encoded.tokens, encoded.present)
        row = manifest.decision.predictions(self.schema, [encoded.case.id], logits)
        (probabilities,), (decisions,) = row.probabilities, row.decisions
        answers = {
            target.name: TargetAnswer(
                target.named(decisions[columns]),
                dict(zip(target.classes, probabilities[columns].tolist(), strict=True)),
            )
            for target, columns in self.schema.target_columns()
        }
        first = answers.pop(self.schema.diagnosis.name)
        result = Prediction(
            encoded.case.id,
            self.version,
            first.diagnoses,
            first.probabilities,
            answers,
            views_used=list(encoded.images),
            risk=round(float(row.risk[0]), 7),
            **_identifiers(encoded.case),
        )
        if manifest.decision.referral:
            result.refer, result.p_refer = bool(row.refer[0]), float(row.p_refer[0])
        if manifest.vocabulary:
            topics, stops = self.graphs.run(
                "sentences", visual, decisions[None, : len(self.classes)].astype(np.float32)
            )
            drafter = Drafter(manifest.vocabulary, manifest.max_words, manifest.draft_samples)
            result.report = drafter(topics, stops, self.graphs.word_step)[0]
        reasons = {LOW_CONFIDENCE: self._doubted(row)} | self._image_doubts(encoded)
        result.review_reasons = [f"{reason}: {', '.join(names)}" for reason, names in reasons.items() if names]
        return result

    def class_number(self, class_name: str) -> int:
        names = self.schema.class_names
        if class_name not in names:
            raise InputError(f"This model has no class {class_name!r}. {did_you_mean(class_name, names)}")
        return names.index(class_name)

    def evidence(self, encoded: EncodedCase, class_name: str | None) -> Explanation:
        if not class_name:
            result = self.diagnose(encoded)
            class_name = max(result.diagnoses or self.classes, key=result.probabilities.__getitem__)
        number = self.class_number(class_name)
        target, columns = next(pair for pair in self.schema.target_columns() if number < pair[1].stop)
        rivals = [] if target.multi_label else [k for k in range(columns.start, columns.stop) if k != number]
        occlusion = Occlusion(self.graphs, encoded.tokens, encoded.present, self.typical_tokens, number, rivals)
        views = []
        for (name, (view, image)), share, heat in zip(
            encoded.images.items(), occlusion.shares(), occlusion.heat(), strict=True
        ):
            frame = self.manifest.images.frame if view.frame is None else view.frame
            views.append(ViewEvidence(name, view.modality, float(share), heat, image, view.source, frame))
        return Explanation(class_name, views)

    def _prepare(self, view: View) -> Prepared | None:
        try:
            image = prepare(view.source, view.modality, self.manifest.images, view.frame)
        except InputError as error:
            raise InputError(f"{view.name} {error}") from None
        if image.blank and not self.manifest.skips_blank_images:
            raise InputError(f"{view.name} is blank")
        return None if image.blank else image

    def _doubted(self, row: Predictions) -> list[str]:
        """The classes whose decisions hold most of a flagged case's risk."""
        if not row.needs_review[0]:
            return []
        if not (row.decisions[0, : len(self.classes)].any() or self.manifest.decision.targets[0].allows_no_label):
            return ["no class reached its threshold"]
        risks = self.manifest.decision.risks(row.probabilities, row.decisions)[0]
        return list(compress(self.schema.class_names, risks >= risks.max() / 2))

    def _image_doubts(self, encoded: EncodedCase) -> dict[str, list[str]]:
        manifest, missing, unusual, by_pixels = self.manifest, [], [], defaultdict(list)
        for modality, mask in zip(self.schema.views, encoded.present, strict=True):
            if not mask.any():
                missing.append(modality)
            elif not manifest.is_sequence(modality):
                missing += [name for name in manifest.view_names(modality) if name not in encoded.images]
        for name, (view, image) in encoded.images.items():
            by_pixels[image.pixels.tobytes()].append(name)
            if not (detector := manifest.ood_detectors.get(view.modality)) or detector.is_outlier(image.pixels):
                unusual.append(name)
        repeated = [name for names in by_pixels.values() if len(names) > 1 for name in names]
        takes_both_eyes = any(eye_pairs(manifest.view_names(modality)) for modality in self.schema.views)
        mixes_eyes = encoded.case.groups.get("eye") == "both" and not takes_both_eyes
        return {
            "views missing": missing,
            "unlike the training images": unusual,
            "the same image in several slots": repeated,
            "both eyes in one case": list(SIDES) if mixes_eyes else [],
        }


def _identifiers(case: Case) -> dict[str, Any]:
    return {name: case.groups.get(name) for name in IDENTIFIERS}
