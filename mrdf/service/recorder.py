"""Which answers and decisions are kept, and in what form."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, field_validator

from mrdf.core.errors import InputError, did_you_mean
from mrdf.core.files import digest_of
from mrdf.data.case import Case
from mrdf.data.forgotten import Forgotten
from mrdf.data.records import Records, content_digest
from mrdf.data.review import Answer, Decision, ImageSpread, Review, ServedModel
from mrdf.data.schema import Schema
from mrdf.inference.predictor import BundlePredictor, EncodedCase
from mrdf.inference.results import Prediction
from mrdf.service.guard import Refusal


class DecisionRequest(BaseModel):
    reviewer: str = Field(max_length=200)
    model: str = Field(description="The version whose answer the reviewer saw.")
    labels: dict[str, list[str]] = Field({}, description="The classes of each target. Leave out one that is unknown.")
    report: str = Field("", max_length=20_000)
    ungradable: bool = False
    replaces: int = Field(0, description="The number of the decision that the reviewer saw, if there was one.")

    @field_validator("reviewer")
    @classmethod
    def _named(cls, reviewer: str) -> str:
        if not reviewer.strip():
            raise ValueError("must name who decided")
        return reviewer.strip()

    def checked(self, schema: Schema) -> Decision:
        targets = {target.name: target for target in schema.targets}
        for name, classes in self.labels.items():
            if name not in targets:
                raise InputError(f"This model has no target {name!r}. {did_you_mean(name, targets)}")
            if unknown := [each for each in classes if each not in targets[name].classes]:
                raise InputError(
                    f"{name} has no class {unknown[0]!r}. {did_you_mean(unknown[0], targets[name].classes)}"
                )
            if len(classes) != 1 and not targets[name].multi_label:
                raise InputError(f"{name} takes one class, not {len(classes)}.")
        if self.ungradable and self.labels:
            raise InputError("An ungradable case takes no labels.")
        if not self.ungradable and schema.diagnosis.name not in self.labels:
            raise InputError(f"Give the labels of {schema.diagnosis.name!r}, or mark the case ungradable.")
        labels = {
            name: [each for each in target.classes if each in self.labels[name]]
            for name, target in targets.items()
            if name in self.labels
        }
        return Decision(reviewer=self.reviewer, labels=labels, report=self.report, ungradable=self.ungradable)


class Recorder:
    """With no `records`, and for a patient who has withdrawn, nothing reaches the disk."""

    def __init__(self, records: Records | None = None) -> None:
        self.records, self._in_memory = records, Records()
        self._models: dict[str, ServedModel] = {}

    def keeps(self, case: Case) -> bool:
        digests = [view.digest for view in case.images]
        return self.records is not None and not Forgotten.read().has(case.patient_id or case.id, digests)

    def store_for(self, case: Case) -> Records:
        return self.records if self.records and self.keeps(case) else self._in_memory

    def describe(self, predictor: BundlePredictor, result: Prediction, encoded: EncodedCase | None) -> Answer:
        self.remember(predictor)
        descriptions: dict[str, list[np.ndarray]] = {}
        for view, image in encoded.images.values() if encoded else ():
            if detector := predictor.manifest.ood_detectors.get(view.modality):
                descriptions.setdefault(view.modality, []).append(detector.describe(image.pixels))
        answers = {
            target.name: answer
            for target, answer in zip(predictor.schema.targets, result.answers(predictor.schema), strict=True)
        }
        return Answer(
            bundle=predictor.manifest.id,
            labels={name: answer.diagnoses for name, answer in answers.items()},
            probabilities={name: answer.probabilities for name, answer in answers.items()},
            images={name: np.mean(rows, 0, float).round(5).tolist() for name, rows in descriptions.items()},
            **{
                name: getattr(result, name)
                for name in ("model", "report", "gradable", "refer", "review_reasons", "error")
            },
        )

    def remember(self, predictor: BundlePredictor) -> None:
        """A doctor may decide on a model's answer after another model has taken over."""
        manifest = predictor.manifest
        if predictor.version not in self._models:
            self._models[predictor.version] = ServedModel(
                bundle=manifest.id,
                layout=manifest.layout,
                synthetic=manifest.synthetic,
                preparation=digest_of(manifest.images, [each.stride for each in manifest.ood_detectors.values()][:1]),
                training_images={name: ImageSpread(**vars(each)) for name, each in manifest.ood_detectors.items()},
            )

    def keep_upload(
        self, predictor: BundlePredictor, result: Prediction, encoded: EncodedCase, client: str
    ) -> tuple[str | None, Decision | None]:
        """The case's key, and any earlier decision on it."""
        if not self.records:
            return None, None
        for view in encoded.case.images:
            view.digest = content_digest(view)
        if not self.keeps(encoded.case):
            return None, None
        answer = self.describe(predictor, result, encoded).model_copy(update={"asked_by": client})
        key = self.records.add_answer(encoded.case, answer, self._models[answer.model])
        return key, self.records.decision(key)

    def keep_answer(self, case: Case, answer: Answer) -> None:
        views = {name: [view if view and view.digest else None for view in slots] for name, slots in case.views.items()}
        self.store_for(case).add_answer(replace(case, views=views), answer, self._models[answer.model])

    def decide(self, key: str, request: DecisionRequest, listed: Case | None) -> Review:
        """`listed` is the case if it is the worklist's, whose files are copied now."""
        store = self.store_for(listed) if listed else self.records
        # The service may have been started again since, with another model.
        model = self._models.get(request.model) or (store.model_named(request.model) if store else None)
        if not store or not model or not (served := store.answered(key, model.bundle)):
            raise Refusal(404, f"There is no answer of {request.model} to this case. Open the case again.")
        files = [view for view in listed.images if view.digest] if listed else []
        decision = store.add_decision(key, model.bundle, request.checked(model.layout), request.replaces, files)
        return Review(*served, decision)

    def has_images(self, key: str) -> bool:
        """Whether the records alone are enough for a decision on this case, as they are for an upload."""
        served = self.records.answered(key) if self.records else None
        return served is not None and all(Path(view.path).exists() for view in served[0].images)
