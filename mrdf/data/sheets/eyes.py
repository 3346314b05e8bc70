"""Eyes and patients from ids and file names, and columns that come in a left and a right."""

import os
import re
from collections.abc import Iterable, Sequence

import numpy as np

from mrdf.data.case import Case
from mrdf.data.names import eye_key, header_key, patient_key
from mrdf.data.sheets.locate import IMAGE_SUFFIXES

SIDES = ("left", "right")
_WORD = r"(?:left|right|o[dsig]|左|右)(?:[ _-]?eye|眼)?"
_NUMBERED = r"(?:.*/)?(?P<patient>[^/\d]*\d[^/]*?)"
# The first that fits is taken. Only after a number is a lone letter, or a word in mid-name, surely an eye.
NAMINGS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_NUMBERED}(?:[ _.(-]+|(?<=\d)|(?=[左右]))(?P<eye>{_WORD})(?:[ _.)\d-][^/]*)?",
        rf"{_NUMBERED}(?<=\d)(?:(?=[lr](?!\d))|[ _.-])(?P<eye>[lr])\d?(?:[ _.-][^/]*)?",
        rf"(?P<patient>.+?)(?:[ _./-]|(?=[左右]))(?P<eye>{_WORD}|[lr])",
    )
]
# Most names fail this, which is far quicker to try.
_MAY_NAME_AN_EYE = re.compile(r"(?:(?<![a-z])(?:left|right|o[dsig]|[lr](?![a-z]))|[左右])[^/]*$", re.IGNORECASE)
_EYE_IN_HEADER = re.compile(
    r"(?i:(?<![a-z])(?:left|right|o[dsig]|[lr]e?)(?:[ _-]?eye)?(?![a-z]))"
    r"|(?:Left|Right|^left|^right)(?:Eye)?(?![a-z])|[左右]眼?"
)


def patient_and_eye(name: str, pattern: str | None) -> tuple[str, str]:
    """Of an id or a path such as 10_left.jpg. Both are empty if it does not fit. `pattern` is columns.eye_pattern."""
    name = name.replace("\\", "/")
    if name.lower().endswith(IMAGE_SUFFIXES):
        name = os.path.splitext(name)[0]  # noqa: PTH122
    if pattern is not None:
        match = re.search(pattern, name) if pattern else None
    elif _MAY_NAME_AN_EYE.search(name):
        match = next(filter(None, (naming.fullmatch(name) for naming in NAMINGS)), None)
    else:
        match = None
    return (match["patient"] or "", eye_key(match.groupdict().get("eye") or "")) if match else ("", "")


def named_by(case_id: str, files: Iterable[str], pattern: str | None) -> tuple[str, str]:
    """The patient and the eye that the id gives, or else those that all the files agree on."""
    if any(by_id := patient_and_eye(case_id, pattern)):
        return by_id
    names = [patient_and_eye(file, pattern) for file in files]
    return agreed({patient for patient, _ in names}), agreed({eye for _, eye in names})


def agreed(values: set[str]) -> str:
    return next(iter(values)) if len(values) == 1 else ""


def patients_by_name(rows_by_case: dict[str, list[Case]], pattern: str | None) -> dict[str, str]:
    """By patient key, the patient that the names give, wherever the sheet gave no more than the case's id."""
    patients: dict[str, str] = {}
    for case_id, rows in rows_by_case.items():
        if {row.patient_id for row in rows} - {""} == {case_id}:
            patient, _ = named_by(case_id, (view.cell for row in rows for view in row.images), pattern)
            if patient and patient_key(patient) != (key := patient_key(case_id)):
                patients[key] = min(patient, patients.get(key, patient))
    return patients


def patient_names(case: Case, pattern: str | None) -> set[str]:
    """Its patient's id; and where that is missing or only the case's id, the patient whom its names give."""
    if case.patient_id not in ("", case.id):
        return {case.patient_id}
    return {case.id, named_by(case.id, (view.cell for view in case.images), pattern)[0]} - {""}


def with_linked_patients(patients: Iterable[str], cases: Iterable[Case], pattern: str | None) -> set[str]:
    """Patient keys that may date from before eyes were linked, and the keys that they have in `cases` now."""
    keys = set(patients)
    by_name = {patient_key(patient_and_eye(key, pattern)[0]) for key in keys} - {""}
    return keys | by_name | {case.patient for case in cases if patient_key(case.id) in keys}


def eye_of_column(column: str) -> str:
    return eye_key(match[0]) if (match := _EYE_IN_HEADER.search(column)) else ""


def eye_pairs(header: Iterable[str]) -> dict[str, tuple[str, str]]:
    """The left and the right column, by their name without the eye: grade_os and grade_od are `grade`."""
    names: dict[str, str] = {}
    sides: dict[tuple[str, str], str] = {}
    for column in header:
        if match := _EYE_IN_HEADER.search(column):
            before, after = column[: match.start()].rstrip(" _-.(（"), column[match.end() :].lstrip(")）")
            name = (before + after).strip(" _-.") or "each eye"
            sides[names.setdefault(header_key(name), name), eye_key(match[0])] = column
    paired = (name for name in names.values() if all((name, side) in sides for side in SIDES))
    return {name: (sides[name, "left"], sides[name, "right"]) for name in paired}


def report_of_both(left: str, right: str) -> str:
    """One report that keeps each text with its eye."""
    chinese = re.search("[\u4e00-\u9fff]", left + right)
    titles, stop, gap = (("左眼：", "右眼："), "。", "") if chinese else (("Left eye: ", "Right eye: "), ".", " ")
    parts = (title + text for title, text in zip(titles, (left, right), strict=True) if text)
    return gap.join(part if part[-1] in ".!?。！？" else part + stop for part in parts)


def among_patients(patients: Iterable[str], cases: Sequence[Case], pattern: str | None) -> np.ndarray:
    """For each case, whether it is of one of these patients, by either eye."""
    linked = with_linked_patients(patients, cases, pattern)
    return np.array([case.patient in linked for case in cases], bool)
