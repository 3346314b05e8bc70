"""What `mrdf init` and `mrdf check` can say of the data before anything is trained."""

from collections import Counter, defaultdict
from dataclasses import replace

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.terminal import say
from mrdf.data.case import Case
from mrdf.data.checks.findings import NO_PATIENT_COLUMN, Summary, patient_notes
from mrdf.data.dataset import Dataset
from mrdf.data.names import class_key, header_key
from mrdf.data.schema import Schema
from mrdf.data.screening import check_screening, describe_screening
from mrdf.data.sheets.join import join_cases, with_sequences
from mrdf.data.sheets.layout import layout_of, require_learnable
from mrdf.data.sheets.reader import Sheet
from mrdf.data.splits import TooFewCases
from mrdf.workflow.stages.split import split_dataset

SHOWN_CLASSES = 30
# A split that can be made of this many patients from each side and site can be made of all of them.
TRIAL_PATIENTS = 200


def check_workspace(params: Params) -> Summary:
    """Refuses whatever the stages up to `split` would. Writes only results/checks.html and caches."""
    # `init` does without Great Expectations, which takes seconds to load.
    from mrdf.data.checks.inspection import Inspection
    from mrdf.data.images.image_store import ImageStore
    from mrdf.workflow.stages.ingest import read_data
    from mrdf.workflow.stages.validate import accept

    inspection = Inspection(read_data(params), params, ImageStore(paths.CACHE, params.images))
    checked = accept(inspection, params)
    inspection.store.identify([view for case in checked.cases for view in case.images])
    _require_trainable(checked.cases, checked.layout, params)
    return inspection.summary


def describe_sheet(sheet: Sheet, params: Params) -> list[str]:
    """What was understood. Refuses settings that do not fit the sheet; faults in its rows are left to `check`."""
    cases, columns = join_cases(sheet, params.data.max_views, params.images.frame), sheet.columns
    kept = _without_lone_classes(cases) if params.data.on_problem.lone_class == "skip_case" else cases
    layout = layout_of(sheet, kept, params.evaluation.grades)
    require_learnable(sheet, layout, params.evaluation.grades)
    check_screening(layout, params.evaluation)
    if not columns.split or all(case.split for case in kept):
        _require_trainable(_trial_cases(kept, params.split.leave_out), layout, params)

    views = [view for row in sheet.rows for view in row.images]
    lines = [f"{len(cases):,} cases of {len({case.patient for case in cases}):,} patients, with {len(views):,} images"]
    fixed = with_sequences(columns, cases).modalities
    for modality, slots in cases[0].views.items():
        source = ", ".join(fixed.get(modality, ())) or f"a sequence of up to {len(slots)}"
        lines.append(f"Modality {modality}: {source}")
    roles = columns.model_dump(exclude={"modalities", "templates", "by_eye"}).items()
    if named := [f"{role} = {name if isinstance(name, str) else ', '.join(name)}" for role, name in roles if name]:
        lines.append("Columns: " + "; ".join(named))
    if columns.by_eye:
        eyes = Counter(case.eye or "unknown" for case in cases)
        lines.append("A case is one eye: " + ", ".join(f"{eye} {count:,}" for eye, count in sorted(eyes.items())))
    if ignored := dict.fromkeys(name for source in sheet.sources for name in source.ignored):
        lines.append("Ignored columns: " + ", ".join(ignored))
    lines += [f"Warning: {name}: {warning}" for warning, name in sheet.warnings.items()]
    for target in layout.targets:
        title = target.kind.capitalize() + ("" if target is layout.diagnosis else f" {target.name}")
        listed = "; ".join(target.classes[:SHOWN_CLASSES]) + ("; ..." if target.classes[SHOWN_CLASSES:] else "")
        lines.append(f"{title}, {len(target.classes)} classes: {listed}")
    lines += describe_screening(layout, params.evaluation)
    numbered = layout.diagnosis.classes
    if layout.diagnosis.kind == "single-label" and len(numbered) > 2 and all(map(str.isdigit, numbered)):
        lines.append(f"If these are grades, add --grades {','.join(numbered)}: the model then learns their order.")
    lines.append(f"Reports: {sum(bool(case.report) for case in cases):,}")
    if missing := sum(not view.path for view in views):
        lines.append(f"{missing:,} images were not found. `mrdf check` lists them, and says how to go on.")
    notes = patient_notes(bool(columns.patient), len(sheet.linked), len(cases))
    return lines + [f"{note} Name one with --patient." if note == NO_PATIENT_COLUMN else note for note in notes]


def _require_trainable(cases: list[Case], layout: Schema, params: Params) -> None:
    for name in params.candidates | params.ablations:
        layout.restricted_to(params.recipe(name).model.modalities)
    dataset = Dataset(synthetic=params.synthetic, layout=layout, images=params.images, cases=cases)
    try:
        split_dataset(dataset, {case.id: case.groups for case in cases}, params)
    # A workspace may be set up on a first few cases.
    except TooFewCases as error:
        say(f"Warning: `dvc repro` will stop before training. {error}")


def _without_lone_classes(cases: list[Case]) -> list[Case]:
    def classes(case: Case) -> list[tuple[str, str]]:
        return [(target, class_key(label)) for target, labels in case.labels.items() for label in labels]

    patients = defaultdict(set)
    for case in cases:
        for key in classes(case):
            patients[key].add(case.patient)
    return [case for case in cases if all(len(patients[key]) > 1 for key in classes(case))]


def _trial_cases(cases: list[Case], leave_out: str | None) -> list[Case]:
    """Enough cases to try the split on, without their images, which have no identities yet."""
    patients: dict[tuple[str, ...], set[str]] = defaultdict(set)
    trial = []
    for case in cases:
        site = [cell for name, cell in case.groups.items() if leave_out and header_key(name) == header_key(leave_out)]
        if len(seen := patients[case.split, *site]) < TRIAL_PATIENTS:
            trial.append(replace(case, views={}, patient_id=case.patient_id or case.id))
            seen.add(trial[-1].patient)
    return trial
