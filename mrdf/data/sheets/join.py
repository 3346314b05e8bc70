"""Rows joined into cases, with their images in view slots."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from mrdf.config.data_params import Columns
from mrdf.core.errors import InputError
from mrdf.data.case import Case
from mrdf.data.images.decode import Frame
from mrdf.data.names import class_key
from mrdf.data.sheets.eyes import agreed, patients_by_name
from mrdf.data.sheets.locate import WITH_FRAME
from mrdf.data.sheets.reader import Sheet, group_by_id
from mrdf.data.views import in_order, sampled, with_frames

MAX_MODALITIES = 12
USUAL_CASES_A_PATIENT = 16


def join_cases(sheet: Sheet, max_views: int, frame: Frame = None) -> list[Case]:
    """Sorted by id, so that the order of the rows changes nothing. `frame` is images.frame."""
    _link_eyes(sheet)
    wide, cases, slots = sheet.columns.modalities, [], dict[str, int]()
    for _, rows in sorted(sheet.rows_by_case.items()):
        if wide:
            case = rows[0] if len(rows) == 1 else replace(join_rows(rows), views=rows[0].views)
        else:
            case = join_rows(rows)
        cases.append(case := with_frames(case, frame))
        for modality, views in case.views.items():
            if modality and len(views) > len(wide.get(modality, ())):
                frames = [view for view in views if view]
                # Only the frames that will be seen are kept, or volumes would fill the memory.
                case.views[modality] = sampled(frames, min(max_views, len(frames)))
                slots[modality] = max(slots.get(modality, 0), min(max_views, len(views)))
    if len(slots) > MAX_MODALITIES:
        raise InputError(
            f"{sheet.rows[0].sheet}, column {sheet.columns.modality}: {len(slots)} modalities, over the limit "
            f"of {MAX_MODALITIES}. Is this the right column? It holds {', '.join(list(slots)[:3])}..."
        )
    for case in cases if slots else ():
        for modality in slots:
            case.views[modality] = sampled([view for view in case.views.get(modality, ()) if view], slots[modality])
        case.views = {modality: case.views[modality] for modality in wide or sorted(slots)}
    return cases


def with_all_patient_ids(sheet: Sheet) -> list[tuple[Case, set[str]]]:
    """Each row, with the ids that its patient goes by: the sheet's, and the one that linking the eyes gives."""
    cases = group_by_id(sheet.rows)
    patients, crowded, _ = _links(cases, sheet.columns.eye_pattern)

    def ids(row: Case) -> set[str]:
        # A long sheet may name the patient on one row of a case.
        naming = [row] if row.patient_id or not row.id else cases[row.id]
        return (
            {each.patient_id for each in naming} | {patients.get(each.patient, "") for each in naming} - crowded
        ) - {""}

    return [(row, ids(row)) for row in sheet.rows]


def _links(cases: dict[str, list[Case]], eye_pattern: str | None) -> tuple[dict[str, str], set[str], int]:
    """The patients that names give; those with too many cases to be a patient; and that number."""
    patients = patients_by_name(cases, eye_pattern)
    # In P1/img1_left.jpg and P2/img1_left.jpg, img1 is nobody.
    most = max(USUAL_CASES_A_PATIENT, len(cases) // 10)
    return patients, {patient for patient, count in Counter(patients.values()).items() if count > most}, most


def _link_eyes(sheet: Sheet) -> None:
    """Not done while reading, which `ingest` does on every run."""
    patients, crowded, most = _links(sheet.rows_by_case, sheet.columns.eye_pattern)
    if crowded:
        warning = (
            f"names would make {min(crowded)!r} a patient of over {most} cases, and are not linked: see eye_pattern"
        )
        sheet.warnings[warning] = sheet.sources[0].name
    for row in sheet.rows if patients else ():
        if (patient := patients.get(row.patient)) and patient not in crowded:
            row.patient_id = patient
            sheet.linked.add(row.id)


def with_sequences(columns: Columns, cases: Sequence[Case]) -> Columns:
    """For a model: a wide sheet's modality that holds multi-frame files has no fixed slots."""
    views = (view for case in cases for view in case.images)
    unfolded = {view.modality for view in views if view.frame is not None and not WITH_FRAME.fullmatch(view.cell)}
    unfolded |= {name for name, names in columns.modalities.items() if len(cases[0].views[name]) != len(names)}
    sequences = {name: names for name, names in columns.modalities.items() if name in unfolded}
    modalities = {name: names for name, names in columns.modalities.items() if name not in unfolded}
    return columns.model_copy(update={"modalities": modalities, "sequences": sequences})


def join_rows(rows: Sequence[Case]) -> Case:
    """A case's values may stand on any of its rows. Each modality's views become a whole sequence."""
    views = {(view.modality, view.cell, view.path): view for row in rows for view in row.images}.values()
    modalities = dict.fromkeys(view.modality for view in views)
    labels = {}
    for target in dict.fromkeys(target for row in rows for target in row.labels):
        answers = [row.labels[target] for row in rows if target in row.labels]
        # The checks say whether rows may disagree. If they do, no row is believed.
        if len({frozenset(map(class_key, names)) for names in answers}) == 1:
            labels[target] = max(answers)
    return Case(
        rows[0].id,
        {name: [*in_order(view for view in views if view.modality == name)] for name in modalities},
        patient_id=max(row.patient_id for row in rows),
        eye=agreed({row.eye for row in rows} - {""}),
        labels=labels,
        report=max(row.report for row in rows),
        split=max(row.split for row in rows),
        groups={name: max(row.groups[name] for row in rows) for name in rows[0].groups},
        sheet=rows[0].sheet,
        row=rows[0].row,
        fault=max(row.fault for row in rows),
        from_review=rows[0].from_review,
    )
