"""A camera's or a PACS's export as a long sheet, from the tags alone. docs/dicom.md has the rules."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from natsort import natsorted

from mrdf.core.errors import InputError
from mrdf.core.files import digest_of, file_digest
from mrdf.data.names import header_key
from mrdf.data.sheets.dicom_modality import modality_of
from mrdf.data.sheets.dicom_tags import (
    INDEX,
    acquired_at,
    eye_of,
    frame_groups,
    is_dicom,
    read_file_header,
    tag_number,
    tag_text,
)
from mrdf.data.sheets.table_files import Table
from mrdf.data.views import natural, sampled

if TYPE_CHECKING:
    from pydicom import Dataset

COLUMNS = ["case_id", "patient_id", "eye", "modality", "path", "view", "label"]
ACCESSION = "accession_number"
MIDNIGHT_GAP_HOURS = 18


@dataclass(slots=True)
class Instance:
    """A file, or one frame of a file whose frames differ in eye or are out of time order."""

    path: Path
    uid: str
    patient_id: str
    issuer: str
    patient_name: str
    birth_date: str
    study: str
    study_date: str
    accession: str
    modality: str
    eye: str
    numbers: tuple[float, float]
    """Of the series and of the instance."""
    acquired: tuple[str, float] | None
    """The date, which may be blank, and the hour of the day."""
    frame: int = 0

    @property
    def image_key(self) -> tuple[object, ...]:
        return self.uid, self.modality, self.numbers, self.acquired


@dataclass
class Export:
    table: Table
    """`COLUMNS`, then the accession number."""
    skipped: dict[str, list[str]]
    """Files, by the reason."""
    warnings: list[str]

    def notes(self, max_files: int | None = None) -> Iterator[str]:
        for reason, names in self.skipped.items():
            if names:
                yield f"Skipped {len(names):,} ({reason}):"
            yield from (f"  {name}" for name in names[:max_files])
            if max_files and len(names) > max_files:
                yield "  ... `mrdf sheet` lists them all"
        yield from (f"Warning: {warning}" for warning in self.warnings)


def read_export(folder: Path, start: Path) -> Export:
    """The table's paths lead from `start`."""
    root, skipped = folder.resolve(), dict[Path, str]()
    prefix = Path(os.path.relpath(root, start.resolve()))
    instances: list[Instance] = []
    for path in _files(root):
        try:
            instances += _instances(path, read_file_header(path))
        except InputError as error:
            skipped[path] = str(error)
        # pydicom parses a tag when it is first used, and raises errors of every type.
        except Exception as error:
            skipped[path] = getattr(error, "strerror", None) or "a damaged DICOM file"
    cases = dict(_cases(_without_repeats(instances, skipped), skipped))
    kept = [instance for case in cases.values() for instance in case]
    issuers, rows = _values_by_patient(kept, lambda instance: instance.issuer), []
    for case_id in natsorted(sorted(cases)):
        case = sorted(cases[case_id], key=lambda instance: instance.modality)
        patient, issuer = case[0].patient_id, max(instance.issuer for instance in case)
        patient += f"@{issuer}" if issuer and len(issuers[patient]) > 1 else ""
        accession = ";".join(sorted({instance.accession for instance in case} - {""}))
        for sequence in _grouped(case, lambda instance: instance.modality):
            for view, instance in enumerate(_in_time_order(sequence), start=1):
                cell = (prefix / instance.path.relative_to(root)).as_posix() + (
                    f"#{instance.frame}" if instance.frame else ""
                )
                rows.append([case_id, patient, instance.eye, instance.modality, cell, str(view), "", accession])
    names = defaultdict(list)
    for path, reason in skipped.items():
        names[reason].append(path.relative_to(root).as_posix().encode(errors="backslashreplace").decode())
    table = Table(str(folder), [*COLUMNS, ACCESSION], list(enumerate(rows, start=2)))
    return Export(table, dict(names), list(_warnings(kept, issuers, root, prefix)))


def export_folder(path: Path) -> Path:
    """A DICOMDIR stands for the folder that it is in."""
    return path.parent if path.name.upper() == INDEX and path.is_file() else path


def holds_dicom(folder: Path) -> bool:
    return any(map(is_dicom, _files(folder)))


def require_class_folders(folder: Path) -> None:
    """Refuse an export, whose folders are patients or visits. Only a sample of the headers is read."""
    subfolders = [path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith(".")]
    samples = {path.name: _sampled_headers(path) for path in sampled(subfolders, 12) if path}
    samples = {name: headers for name, headers in samples.items() if headers}
    patients = [{tag_text(header, "PatientID") for header in headers} for headers in samples.values()]
    tags = ("PatientID", "AccessionNumber", "StudyDate", "StudyInstanceUID", "SeriesInstanceUID")
    not_classes = sum(
        (len(ids) == 1 and ids != {""} and any(other != ids for other in patients))
        or all(header_key(name) in {header_key(tag_text(header, tag)) for tag in tags} for header in headers)
        for (name, headers), ids in zip(samples.items(), patients, strict=True)
    )
    if (folder / INDEX).is_file() or not_classes > len(samples) / 2 or (len(subfolders) < 2 and holds_dicom(folder)):
        raise InputError(
            f"{folder} is a DICOM export: its folders are patients or visits, not classes. "
            f"Run `mrdf sheet {folder} --out cases.csv`, fill in the labels, and give that sheet."
        )


def _files(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Without hidden files. A folder that cannot be listed is yielded, so that opening it says why."""
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        yield folder
        return
    ancestors |= {folder.resolve()}
    for entry in entries:
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if not entry.is_dir():
            yield Path(entry)
        elif Path(entry).resolve() not in ancestors:
            yield from _files(Path(entry), ancestors)


def _sampled_headers(folder: Path) -> list[Dataset]:
    headers = []
    for path in filter(None, sampled(list(islice(_files(folder), 5000)), 12)):
        with suppress(Exception):
            headers.append(read_file_header(path))
    return headers


def _instances(path: Path, header: Dataset) -> list[Instance]:
    modality, frames = modality_of(header), frame_groups(header)
    if re.search(r"[\ud800-\udfff\r\n]|\s$", str(path)) or "\\" in path.as_posix():
        raise InputError("a sheet cannot hold its path, which is not UTF-8 or has a backslash or a stray space")
    eyes = [eye_of(header, frame) for frame in frames]
    if "both" in eyes:
        raise InputError("it is marked as both eyes, or its tags disagree on the eye")
    # A volume's order is in space.
    times = [None if "oct" in modality else acquired_at(header, frame) for frame in frames]
    patient_id, uid = tag_text(header, "PatientID"), tag_text(header, "SOPInstanceUID") or file_digest(path)
    person = [tag_text(header, name) for name in ("IssuerOfPatientID", "PatientName", "PatientBirthDate")]
    date, accession = tag_text(header, "StudyDate"), tag_text(header, "AccessionNumber")
    visit = digest_of(date, accession, person) if date or accession else tag_text(header, "SeriesInstanceUID") or uid
    instance = Instance(
        path,
        uid,
        # Ids with bytes that could not be decoded may look alike.
        patient_id if patient_id.isprintable() and "\ufffd" not in patient_id else "",
        issuer=person[0],
        patient_name=person[1],
        birth_date=person[2],
        study=tag_text(header, "StudyInstanceUID") or visit,
        study_date=re.sub(r"\D", "", date),
        accession=accession,
        modality=modality,
        eye=eyes[0],
        numbers=(tag_number(header, "SeriesNumber", float("inf")), tag_number(header, "InstanceNumber", float("inf"))),
        acquired=times[0],
    )
    timed = list(filter(None, times))
    if len(set(eyes)) == 1 and timed == sorted(timed):
        return [instance]
    return [replace(instance, eye=eyes[k], acquired=times[k], frame=k + 1) for k in range(len(frames))]


def _grouped(instances: Iterable[Instance], key: Callable[[Instance], Hashable]) -> Iterable[list[Instance]]:
    groups = defaultdict(list)
    for instance in instances:
        groups[key(instance)].append(instance)
    return groups.values()


def _without_repeats(instances: list[Instance], skipped: dict[Path, str]) -> Iterator[Instance]:
    for copies in _grouped(instances, lambda instance: (instance.uid, instance.frame)):
        if len({(instance.patient_id, instance.eye) for instance in copies}) > 1:
            skipped |= {
                instance.path: "another file has its instance UID, for another patient or eye" for instance in copies
            }
            continue
        # Some anonymisers give one UID to different images.
        for same in _grouped(copies, lambda instance: (instance.study, instance.image_key)):
            # The largest is the one that is neither cut short nor compressed again.
            largest = max(same, key=lambda instance: instance.path.stat().st_size)
            skipped |= {
                instance.path: "the same instance as another file" for instance in same if instance is not largest
            }
            yield largest


def _cases(instances: Iterable[Instance], skipped: dict[Path, str]) -> Iterator[tuple[str, list[Instance]]]:
    """Each with an id that no other study affects."""
    for study in _grouped(instances, lambda instance: (instance.patient_id or instance.path, instance.study)):
        if (
            len({instance.birth_date for instance in study} - {""}) > 1
            or len({instance.issuer for instance in study} - {""}) > 1
        ):
            skipped |= {instance.path: "the files of its study disagree on who the patient is" for instance in study}
            continue
        date = min(filter(None, (instance.study_date for instance in study)), default="")
        # A file that does not say whose it is, or of which eye, joins no other.
        for case in _grouped(study, lambda instance: instance.eye or instance.path):
            first = case[0]
            digest = digest_of(first.patient_id, first.study, "" if first.patient_id and first.eye else first.image_key)
            yield "_".join(filter(None, [first.patient_id, date, digest[:12], first.eye])), case


def _in_time_order(sequence: list[Instance]) -> list[Instance]:
    """An image with no time keeps the place that its numbers give it."""
    sequence = sorted(
        sequence, key=lambda instance: (instance.numbers, natural(instance.path.as_posix()), instance.frame)
    )
    times = {place: instance.acquired for place, instance in enumerate(sequence) if instance.acquired}
    dates = {date for date, _ in times.values()}
    if len(dates) == 1 or "" in dates:
        # Dates that are missing, or are the study's, do not show midnight. A gap of most of a day does.
        gaps = pairwise(sorted(hour for _, hour in times.values()))
        start = next((later for earlier, later in gaps if later - earlier > MIDNIGHT_GAP_HOURS), 0)
        times = {place: ("", (hour - start) % 24) for place, (_, hour) in times.items()}
    by_time = iter(sorted(times, key=times.__getitem__))
    return [sequence[next(by_time) if place in times else place] for place in range(len(sequence))]


def _values_by_patient(instances: list[Instance], value: Callable[[Instance], str]) -> dict[str, set[str]]:
    patients = _grouped(instances, lambda instance: instance.patient_id)
    return {
        members[0].patient_id: set(map(value, members)) - {""} if members[0].patient_id else set()
        for members in patients
    }


def _warnings(instances: list[Instance], issuers: dict[str, set[str]], root: Path, prefix: Path) -> Iterator[str]:
    def shows_name(instance: Instance) -> bool:
        # A name with a digit is a pseudonym.
        parts = [part for part in re.split(r"[\^=\s]+", instance.patient_name.upper()) if part.isalpha()]
        text = f"{instance.patient_id}/{prefix}/{instance.path.relative_to(root)}".upper()
        return bool(parts) and all(part in text for part in parts[:2]) and len("".join(parts)) > 1

    for count, what in (
        (sum(not instance.patient_id for instance in instances), "have no patient id, so each is a case of its own"),
        (sum(not instance.eye for instance in instances), "do not say which eye, so each is a case of its own"),
        (sum(map(shows_name, instances)), "have the patient's name in their path or id. Rename them before sharing"),
    ):
        if count:
            yield f"{count:,} of the images {what}."
    births = _values_by_patient(instances, lambda instance: instance.birth_date)
    if shared := [patient for patient, names in issuers.items() if len(names) > 1]:
        yield f"patient ids from several issuers are written as ID@ISSUER: {', '.join(shared[:10])}."
    if shared := [patient for patient, dates in births.items() if len(dates) > 1 and len(issuers[patient]) < 2]:
        yield f"patient ids with several birth dates may each stand for several people: {', '.join(shared[:10])}."
