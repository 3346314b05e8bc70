"""Two versions' predictions, made to answer the same questions, so that they can be scored alike."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from mrdf.config.data_params import Renames
from mrdf.data.names import class_key
from mrdf.data.predictions import Predictions
from mrdf.data.renaming import renamed, renames_by_target
from mrdf.data.schema import Schema
from mrdf.data.text.reading import Reading

ClassKey = tuple[str, str]
"""A target's name, and the key of one of its classes."""


@dataclass
class Aligned:
    """Unless something was `lost`, both have the older one's classes, in the newer one's order of grades."""

    new: Predictions
    old: Predictions
    lost: list[str] = field(default_factory=list)
    added_classes: list[str] = field(default_factory=list)
    gains: list[str] = field(default_factory=list)
    """What the new one does and the old one does not, which no score on the old one's classes shows."""


def align(new: Predictions, old: Predictions, renames: Renames) -> Aligned:
    named_new, named_old = _with_new_names(new, renames), _with_new_names(old, renames)
    new_classes, old_classes = _classes(named_new.schema), _classes(named_old.schema)
    result = Aligned(new, old)
    if lost := [name for key, name in old_classes.items() if key not in new_classes]:
        result.lost.append(
            f"it has lost the classes {', '.join(lost)}. If they were renamed or merged, say so in data.rename_classes"
        )
    if new.schema.diagnosis.multi_label != old.schema.diagnosis.multi_label:
        result.lost.append("one model is single-label and the other multi-label")
    if result.lost:
        return result
    result.added_classes = [name for key, name in new_classes.items() if key not in old_classes]
    shared = _restricted(named_new.schema, old_classes.keys())
    result.new, result.old = _answering(named_new, shared), _answering(named_old, shared)
    referable, was_referable = (
        set(map(class_key, schema.diagnosis.referable)) for schema in (shared, named_old.schema)
    )
    if screens_anew := bool(referable) and referable != was_referable:
        result.old.refer = shared.diagnosis.needs_referral(result.old.decisions[:, : len(shared.diagnosis.classes)])
    has_new_names = _classes(new.schema).keys() == new_classes.keys()
    gains = {
        "adds a class": result.added_classes,
        "has the classes' new names": has_new_names and _classes(old.schema).keys() != old_classes.keys(),
        "drafts reports": new.schema.reports and not old.schema.reports,
        "screens for other classes": screens_anew,
    }
    result.gains = [gain for gain, holds in gains.items() if holds]
    return result


def _restricted(schema: Schema, kept: Collection[ClassKey]) -> Schema:
    schema = schema.model_copy(deep=True)
    for target in schema.targets:
        target.classes = [name for name in target.classes if (target.name, class_key(name)) in kept]
        target.referable = [name for name in target.referable if name in target.classes]
    schema.targets = [target for target in schema.targets if target.classes]
    return schema


def _answering(predictions: Predictions, schema: Schema) -> Predictions:
    """With just the classes of `schema`, in its order."""
    own = list(_classes(predictions.schema))
    columns = [own.index(key) for key in _classes(schema)]
    probabilities = predictions.probabilities[:, columns]
    for target, part in schema.target_columns() if len(columns) < len(own) else ():
        # What an added class took is shared out again.
        if not target.multi_label:
            probabilities[:, part] /= probabilities[:, part].sum(1, keepdims=True).clip(min=1e-9)
    return replace(
        predictions,
        schema=schema.model_copy(update={"reports": predictions.schema.reports}),
        probabilities=probabilities,
        decisions=predictions.decisions[:, columns],
    )


def _with_new_names(predictions: Predictions, renames: Renames) -> Predictions:
    """A merged class is given where any of its parts was."""
    schema, probabilities, decisions = predictions.schema.model_copy(deep=True), [], []
    by_target = renames_by_target([target.name for target in schema.targets], renames)
    for target, columns in list(schema.target_columns()):
        names = by_target[target.name]
        keys = np.array([class_key(names.get(class_key(name), name)) for name in target.classes])
        target.classes, target.referable = renamed(target.classes, names), renamed(target.referable, names)
        for parts in (keys == class_key(name) for name in target.classes):
            chances = predictions.probabilities[:, columns][:, parts]
            probabilities.append(chances.max(1) if target.multi_label else chances.sum(1))
            decisions.append(predictions.decisions[:, columns][:, parts].any(1))
    readings = [text and _renamed_reading(text, by_target[schema.diagnosis.name]) for text in predictions.readings]
    return replace(
        predictions,
        schema=schema,
        probabilities=np.column_stack(probabilities),
        decisions=np.column_stack(decisions),
        readings=np.array(readings, str),
    )


def _renamed_reading(text: str, names: dict[str, str]) -> str:
    reading = Reading.model_validate_json(text)
    return reading.model_copy(update={"labels": renamed(reading.labels, names)}).model_dump_json()


def _classes(schema: Schema) -> dict[ClassKey, str]:
    return {
        (target.name, class_key(name)): schema.class_name(target, name)
        for target in schema.targets
        for name in target.classes
    }
