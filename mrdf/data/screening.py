"""What classes mean in a clinic: which are healthy, which call for a referral, and which say that an image is poor."""

from collections.abc import Sequence

import numpy as np

from mrdf.config.evaluation_params import EvaluationParams
from mrdf.core.errors import InputError, did_you_mean
from mrdf.data.names import class_key, header_key
from mrdf.data.schema import Schema, Target

GRADABLE = "gradable"
HEALTHY_NAMES = {
    *("0", "n", "no", "none", "false", "negative", "absent", "normal", "normalfundus", "healthy", "control"),
    *("nodr", "nofinding", "nodisease", "正常", "正常眼底", "无", "阴性", "健康"),
}


def healthy_class(target: Target) -> str | None:
    """The class whose name says that nothing was found; else the first grade, if there are grades."""
    named = [name for name in target.classes if header_key(class_key(name)) in HEALTHY_NAMES]
    return named[0] if named else target.classes[0] if target.kind == "graded" else None


def referral_probability(target: Target, probabilities: np.ndarray) -> np.ndarray:
    """[cases, the target's classes] -> [cases], of having any referable class."""
    referable = probabilities[:, np.isin(target.classes, target.referable)]
    return (1 - (1 - referable).prod(1) if target.multi_label else referable.sum(1)).round(7).clip(max=1)


def check_screening(layout: Schema, settings: EvaluationParams) -> None:
    with_referable(layout, settings.refer)
    ungradable_columns(layout, settings.ungradable)
    for target in layout.targets[1:]:
        if is_called_gradable(target) and GRADABLE not in map(header_key, settings.ungradable):
            raise InputError(
                f"The predictions have a column {GRADABLE!r} of their own. Rename it in the sheet, or learn image "
                f"quality from it with --ungradable {target.name}=VALUE."
            )


def describe_screening(layout: Schema, settings: EvaluationParams) -> list[str]:
    lines = []
    if referable := with_referable(layout, settings.refer).diagnosis.referable:
        lines.append(f"Screening: refers {', '.join(referable)}, at a sensitivity of {100 * settings.sensitivity:g}%")
    if poor := ungradable_columns(layout, settings.ungradable):
        lines.append(f"Ungradable: {', '.join(layout.class_names[number] for number in poor)}")
    return lines


def is_called_gradable(target: Target) -> bool:
    return target.name.strip().casefold() == GRADABLE


def with_referable(layout: Schema, refer: Sequence[str]) -> Schema:
    """A copy whose diagnosis names its referable classes."""
    layout = layout.model_copy(deep=True)
    layout.diagnosis.referable = _classes_named(layout.diagnosis, refer, "evaluation.refer (--refer)")
    if refer and "refer" in layout.diagnosis.classes:
        raise InputError("The predictions would have two columns called 'p_refer'. Rename the class 'refer'.")
    return layout


def ungradable_columns(layout: Schema, ungradable: dict[str, list[str]]) -> list[int]:
    """Among the classes of all targets, those that mean a poor image."""
    setting, numbers = "evaluation.ungradable (--ungradable)", []
    targets = {header_key(target.name): (target, columns) for target, columns in layout.target_columns()}
    for name, values in ungradable.items():
        if header_key(name) not in targets:
            raise InputError(f"{setting} names {name!r}, which is no target. Add it to data.columns.other_labels.")
        target, columns = targets[header_key(name)]
        numbers += [columns.start + target.classes.index(value) for value in _classes_named(target, values, setting)]
    return numbers


def _classes_named(target: Target, names: Sequence[str], setting: str) -> list[str]:
    """As the target spells and orders them."""
    for name in names:
        if class_key(name) not in map(class_key, target.classes):
            raise InputError(
                f"{setting} names {name!r}, which no case has in {target.name!r}. {did_you_mean(name, target.classes)}"
            )
    chosen = [name for name in target.classes if class_key(name) in map(class_key, names)]
    if chosen == target.classes and not target.multi_label:
        raise InputError(f"{setting} names every class of {target.name!r}. Leave out those that it does not apply to.")
    return chosen
