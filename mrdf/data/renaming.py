"""Classes that were renamed or merged: data.rename_classes, applied to labels."""

from collections.abc import Iterable, Sequence

from mrdf.config.data_params import Renames
from mrdf.core.errors import InputError, did_you_mean
from mrdf.data.case import Case
from mrdf.data.names import class_key


def renames_by_target(targets: Sequence[str], renames: Renames) -> dict[str, dict[str, str]]:
    """The new name of each old class's key. The first of `targets` is the diagnosis."""
    given = {targets[0]: {old: new for old, new in renames.items() if isinstance(new, str)}}
    for target, names in renames.items():
        if isinstance(names, dict):
            given[target] = given.get(target, {}) | names
    return {target: {class_key(old): new for old, new in given.get(target, {}).items()} for target in targets}


def require_valid(targets: Sequence[str], renames: Renames) -> None:
    for name, value in renames.items():
        if isinstance(value, dict) and name not in targets:
            raise InputError(f"params.yaml: data.rename_classes has no target {name!r}. {did_you_mean(name, targets)}")
    for new_names in renames_by_target(targets, renames).values():
        for new in new_names.values():
            if not class_key(new):
                raise InputError("params.yaml: data.rename_classes gives a class a blank name.")
            if class_key(new_names.get(class_key(new), new)) != class_key(new):
                raise InputError(
                    f"params.yaml: in data.rename_classes {new!r} is both an old name and a new one, so a label or a "
                    "version that has it could mean either. Give each old class its final name, and reuse none."
                )


def renamed(classes: Iterable[str], new_names: dict[str, str]) -> list[str]:
    """Classes that merge are listed once."""
    names = (new_names.get(class_key(name), name) for name in classes)
    return list({class_key(name): name for name in names}.values())


def rename_labels(cases: Iterable[Case], targets: Sequence[str], renames: Renames) -> None:
    by_target = {target: names for target, names in renames_by_target(targets, renames).items() if names}
    for case in cases if by_target else ():
        for target in by_target.keys() & case.labels.keys():
            case.labels[target] = renamed(case.labels[target], by_target[target])
