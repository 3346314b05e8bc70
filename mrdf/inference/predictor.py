"""Prediction from a bundle. Cases run one at a time, so that none depends on its neighbours."""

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
from mrdf.data.sheets.reader import images_folder
from mrdf.inference.bundle import TYPICAL_TOKENS, read_manifest
from mrdf.inference.case_doubts import case_doubts, eye_slots
from mrdf.inference.drafting import BundleDrafter
from mrdf.inference.graphs import Graphs
from mrdf.inference.heatmaps import Explanation, Occlusion, ViewEvidence
from mrdf.inference.inputs import cases_from_sheet, cases_from_table, is_data_frame, table_from_frame
from mrdf.inference.quality import POOR, spoils_case, why_ungradable
from mrdf.inference.results import IDENTIFIERS, LOW_CONFIDENCE, Prediction, TargetAnswer
from mrdf.inference.single_case import Images, case_from_files

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass
class EncodedCase:
    case: Case
    images: dict[str, tuple[View, Prepared]]
    """Those that the model saw, by the slot's name, in the order of `present`."""
    tokens: list[np.ndarray]
    present: list[np.ndarray]
    faults: dict[str, str]
    """Why an image cannot be graded, by slot. It is set aside, unless the whole case is refused."""
    gradable: bool


class BundlePredictor:
    def __init__(self, folder: Path, version: str | None = None) -> None:
        self.folder, self.manifest = folder, read_manifest(folder)
        self.version = f"{self.manifest.name}/{version or self.manifest.id[:12]}"
        self.schema, self.classes = self.manifest.layout, self.manifest.layout.diagnosis.classes
        self.graphs = Graphs.for_serving(folder)
        self.drafter = BundleDrafter(folder, self.manifest, self.graphs)
        self.typical_tokens = np.load(folder / TYPICAL_TOKENS)

    @overload
    def predict(self, images: Images, case_id: str = "") -> Prediction: ...

    @overload
    def predict(self, images: DataFrame) -> DataFrame: ...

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
        self, sheet: str | Path | DataFrame, images: str | Path | None = None, encoding: str = "utf-8"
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

    def predict_frame(self, frame: Any) -> DataFrame:
        """A pandas frame laid out as a sheet, with paths absolute or from the working folder -> a frame of results."""
        import pandas as pd

        try:
            frame = pd.DataFrame(frame)
        except TypeError, ValueError:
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
        manifest, size = self.manifest, self.manifest.images.size
        images = {
            name: (view, image)
            for modality, views in case.views.items()
            for name, view in zip(manifest.view_names(modality), views, strict=True)
            if view and (image := self._prepare(view))
        }
        if not images:
            raise InputError(f"the case has no image of {' or '.join(case.views)}")
        faults = {
            name: fault
            for name, (view, image) in images.items()
            if (fault := why_ungradable(image, view.modality, manifest.quality_limits))
        }
        if gradable := not spoils_case(faults.values(), len(images)):
            images = {name: pair for name, pair in images.items() if name not in faults}
        slots, absent = list(map(manifest.view_names, case.views)), np.zeros((size, size, 3), np.uint8)
        pixels = [np.stack([images[n][1].pixels if n in images else absent for n in names])[None] for names in slots]
        present = [np.array([[name in images for name in names]]) for names in slots]
        return EncodedCase(case, images, self.graphs.encode(pixels, present), present, faults, gradable)

    def diagnose(self, encoded: EncodedCase) -> Prediction:
        manifest, case = self.manifest, encoded.case
        logits = self.graphs.fuse(encoded.tokens, encoded.present)[0]
        row = manifest.decision.predictions(self.schema, [case.id], logits)
        (probabilities,), (decisions,) = row.probabilities, row.decisions
        gradable = encoded.gradable and bool(row.gradable[0])
        # Of an ungradable case, only the answer that says so is given.
        given = decisions & (gradable | np.isin(np.arange(len(decisions)), manifest.decision.ungradable))
        given[: len(self.classes)] &= gradable
        answers = {
            target.name: TargetAnswer(
                target.named(given[columns]), dict(zip(target.classes, probabilities[columns].tolist(), strict=True))
            )
            for target, columns in self.schema.target_columns()
        }
        first = answers.pop(self.schema.diagnosis.name)
        result = Prediction(
            case.id,
            self.version,
            first.diagnoses,
            first.probabilities,
            answers,
            views_used=list(encoded.images),
            review_reasons=self._review_reasons(encoded, row, logits),
            gradable=gradable,
            views_set_aside=encoded.faults,
            risk=round(float(row.risk[0]), 7),
            withheld=list(compress(self.schema.class_names, decisions & ~given)),
            **_identifiers(case),
        )
        if manifest.decision.referral:
            eye_unseen = not gradable or bool(encoded.faults and encoded.faults.keys() & eye_slots(manifest))
            result.refer, result.p_refer = bool(row.refer[0]) or eye_unseen, float(row.p_refer[0])
        if gradable:
            result.report, result.reading = self.drafter(
                encoded.tokens, encoded.present, probabilities, decisions, case.eye
            )
            result.review_reasons += result.reading.reasons if result.reading else []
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
        if target.kind == "graded" and number > columns.start:
            rivals = rivals[: number - columns.start]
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
        if image.blank and self.manifest.skips_blank_images:
            return None
        if image.blank and not self.manifest.quality_limits:
            raise InputError(f"{view.name} is blank")
        return image

    def _review_reasons(self, encoded: EncodedCase, row: Predictions, logits: np.ndarray) -> list[str]:
        note = ", set aside" if encoded.gradable else ""
        faults = [f"{fault} ({name}{note})" for name, fault in encoded.faults.items()]
        if not encoded.gradable:
            return faults
        if not row.gradable[0]:
            return [POOR, *faults]
        doubts = {LOW_CONFIDENCE: self._doubted(row, logits)}
        doubts |= case_doubts(self.manifest, encoded.case, encoded.images, encoded.faults)
        return faults + [f"{reason}: {', '.join(names)}" for reason, names in doubts.items() if names]

    def _doubted(self, row: Predictions, logits: np.ndarray) -> list[str]:
        """The classes whose decisions hold most of a flagged case's risk, or lack the confidence that is asked."""
        if not row.needs_review[0]:
            return []
        if not (row.decisions[0, : len(self.classes)].any() or self.manifest.decision.targets[0].allows_no_label):
            return ["no class reached its threshold"]
        if limit := self.manifest.decision.min_confidence:
            confidence = self.manifest.decision.apply(logits)[2][0]
            return list(compress(self.schema.class_names, confidence < limit))
        risks = self.manifest.decision.risks(row.probabilities, row.decisions)[0]
        return list(compress(self.schema.class_names, risks >= risks.max() / 2))


def _identifiers(case: Case) -> dict[str, Any]:
    return {name: case.groups.get(name) for name in IDENTIFIERS}
