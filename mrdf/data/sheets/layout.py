"""The view slots, targets and classes that a sheet's cases give a model."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from natsort import natsorted

from mrdf.core.errors import InputError
from mrdf.data.case import Case
from mrdf.data.names import class_key
from mrdf.data.schema import Schema, Target
from mrdf.data.sheets.eyes import eye_pairs
from mrdf.data.sheets.reader import Sheet


def class_names(cases: Iterable[Case], target: str) -> dict[str, str]:
    """Each class's key and its most common spelling, in natural order."""
    spellings = Counter(label for case in cases for label in case.labels.get(target, ()))
    names: dict[str, str] = {}
    for spelling in sorted(spellings, key=lambda spelling: (-spellings[spelling], spelling)):
        key = class_key(spelling)
        names.setdefault(key, key if key.isdigit() else " ".join(spelling.split()))
    return {key: names[key] for key in natsorted(names)}


def layout_of(sheet: Sheet, cases: Sequence[Case], grades: Sequence[str]) -> Schema:
    """`cases` are those of the sheet that are kept. A modality that none of them has gets no slots."""
    targets = [Target(name=name, classes=[*class_names(cases, name).values()]) for name in sheet.columns.target_names]
    diagnosis = targets[0]
    if sheet.columns.labels:
        diagnosis.kind = "multi-label"
    elif grades:
        ranks = {class_key(grade): rank for rank, grade in enumerate(grades)}
        diagnosis.kind = "graded"
        diagnosis.classes.sort(key=lambda name: ranks.get(class_key(name), len(grades)))
    present = {view.modality for case in cases for view in case.images}
    views = {name: len(slots) for case in cases[:1] for name, slots in case.views.items() if name in present}
    return Schema(views=views, targets=targets, reports=any(case.report for case in cases))


def require_learnable(sheet: Sheet, layout: Schema, grades: Sequence[str]) -> None:
    diagnosis, *others = layout.targets
    for target in layout.targets:
        if len(target.classes) < (1 if target.multi_label else 2):
            hints: Iterator[str] = (
                f" Row {row.row}'s label cannot be read ({row.label_fault[1]}): see --labels and --eye."
                for row in sheet.rows
                if row.label_fault
            )
            if len(sheet.columns.labels) == 2 and eye_pairs(sheet.columns.labels):
                hints = iter([f" For a grade of each eye, use --label {','.join(sheet.columns.labels)}."])
            held = f"only {target.classes[0]!r}" if target.classes else "no label in any row"
            raise InputError(
                f"Training needs {'a class' if target.multi_label else 'two classes'} or more, and "
                f"{target.name!r} has {held}.{next(hints, '')}"
            )
    if grades and diagnosis.multi_label:
        raise InputError("evaluation.grades (--grades) orders one class a case, but these cases have several labels.")
    # A grade may lose all its cases to the checks, but it must be in the sheet.
    listed, known = set(map(class_key, grades)), class_names(sheet.rows, diagnosis.name).keys()
    if grades and not (len(listed) == len(grades) and set(map(class_key, diagnosis.classes)) <= listed <= known):
        raise InputError(
            f"evaluation.grades (--grades) must list each class once, in order. It lists {', '.join(grades)}, "
            f"and the classes are {', '.join(diagnosis.classes)}."
        )
    headers = [f"p_{name}" for name in diagnosis.classes]
    headers += [name for target in others for name in (target.name, *(f"p_{target.name}_{c}" for c in target.classes))]
    if repeated := [name for name, count in Counter(headers).items() if count > 1]:
        raise InputError(f"The predictions would have two columns called {repeated[0]!r}. Rename a target or a class.")
