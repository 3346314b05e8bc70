"""A camera's or a PACS's export as a long sheet, from the tags alone. docs/dicom.md has the rules."""

import io
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from natsort import natsorted

from mrdf.core.errors import InputError
from mrdf.core.files import digest_of, file_digest
from mrdf.data.images.decode import _DICOM
from mrdf.data.names import header_key
from mrdf.data.sheets.table_files import Table
from mrdf.data.views import natural, sampled

if TYPE_CHECKING:
    from pydicom import Dataset

COLUMNS = ["case_id", "patient_id", "eye", "modality", "path", "view", "label"]
ACCESSION = "accession_number"
INDEX = "DICOMDIR"
NOT_DICOM = "not DICOM"
EYES = {"L": "left", "OS": "left", "LEFT": "left", "R": "right", "OD": "right", "RIGHT": "right", "B": "both"}

STORAGE = "1.2.840.10008.5.1.4.1.1."
SOP_CLASSES = {
    "77.1.5.1": "cfp",
    "77.1.5.2": "cfp",
    "77.1.5.4": "oct",
    "77.1.5.5": "uwf",
    "77.1.5.6": "uwf",
    "77.1.5.7": "octa",
    "77.1.5.8": "octa_bscan",
}
VL_PHOTOGRAPH = "77.1.4"
# The standard's terms for a photograph's ImageType, and the makers' words for the same.
PHOTOGRAPH_WORDS = {
    "cfp": r"COLOU?R|CFP|彩照",
    "ffa": r"F?FA|FAG|FLUORESCEIN|FLUO|荧光素?造影",
    "icga": r"ICGA?|INDOCYANINE|吲哚菁绿",
    "faf": r"FAF[A-Z]*|[BG]?AF|AUTO ?FLUO[A-Z]*|自发荧光",
    "red_free": r"RED ?FREE|RF|无赤光",
    "ir": r"N?IR|INFRA ?RED|红外",
    "red": r"RED(?! ?FREE)",
    "blue": r"BLUE(?! (F?AF|AUTO))",
    "multicolor": r"MULTI ?COLOU?R|MCOLOR",
}
NOT_FUNDUS_WORDS = (
    r"LOCALI[SZ]ER|SCOUT|REPORT|SCREEN ?(SAVE|SHOT)|THUMBNAIL|MONTAGE|THICKNESS|EXTERNAL|ANTERIOR|CORNEA|SLIT ?LAMP"
)
# Codes of PS3.16's context groups 4200 to 4211, each in SNOMED CT and in the older SNOMED RT.
DYES = {"ffa": {"350086004", "C-B02CC"}, "icga": {"7292004", "C-B0156"}}
LIGHTS = {
    "red_free": {"445465004", "A-010E2", "405739002", "G-A132"},
    "ir": {"445169002", "A-010DC", "414497003", "R-102BE"},
}
FUNDUS_CAMERA = {"409898007", "R-1021A"}
SCANNING_LASER = {"392001008", "A-00E8A", "392004000", "A-00E8B"}
# Cameras for the outside of the eye, microscopes and corneal scanners; then the parts in front of the vitreous.
NOT_FUNDUS_CODES = {
    *("409903006", "R-1021B", "397247004", "A-2B201", "409899004", "R-1021C", "397522002", "A-00FCA"),
    *("420827006", "A-00FF4", "102321001", "A-2B210", "111626", "111945", "111946", "111947"),
    *("31636006", "T-AA050", "28726007", "T-AA200", "41296002", "T-AA500", "78076003", "T-AA700"),
    *("29445007", "T-AA860", "18619003", "T-AA110", "29534007", "T-AA400", "65431007", "T-AA260"),
    *("80243003", "T-AA810", "62736007", "T-AA830", "38934000", "T-AA820", "15775008", "T-AA220"),
}
# Context group 4271 alternates between flow and structure.
STRUCTURAL_EN_FACE = set(map(str, range(128258, 128279, 2)))
PER_FRAME_GROUPS = 0x52009230
WIDE_FIELD_DEGREES = 100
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
            instances += _instances(path, _read_header(path))
        except InputError as error:
            skipped[path] = str(error)
        # pydicom parses a tag when it is first used, and raises errors of every type.
        except Exception as error:
            skipped[path] = getattr(error, "strerror", None) or "a damaged DICOM file"
    cases = dict(_cases(_without_repeats(instances, skipped), skipped))
    kept = [item for case in cases.values() for item in case]
    issuers, rows = _values_by_patient(kept, lambda item: item.issuer), []
    for case_id in natsorted(sorted(cases)):
        case = sorted(cases[case_id], key=lambda item: item.modality)
        patient, issuer = case[0].patient_id, max(item.issuer for item in case)
        patient += f"@{issuer}" if issuer and len(issuers[patient]) > 1 else ""
        accession = ";".join(sorted({item.accession for item in case} - {""}))
        for sequence in _grouped(case, lambda item: item.modality):
            for view, item in enumerate(_in_time_order(sequence), start=1):
                cell = (prefix / item.path.relative_to(root)).as_posix() + (f"#{item.frame}" if item.frame else "")
                rows.append([case_id, patient, item.eye, item.modality, cell, str(view), "", accession])
    names = defaultdict(list)
    for path, reason in skipped.items():
        names[reason].append(path.relative_to(root).as_posix().encode(errors="backslashreplace").decode())
    table = Table(str(folder), [*COLUMNS, ACCESSION], list(enumerate(rows, start=2)))
    return Export(table, dict(names), list(_warnings(kept, issuers, root, prefix)))


def modality_named(name: str) -> str:
    """The modality that a model's name for one stands for, such as ffa for FA. Blank if it names none."""
    text = re.sub(r"[\s_-]+", " ", name.upper())
    # The narrower name comes first.
    words = {"octa_bscan": "OCTA B ?SCAN", "oct_enface": "EN ?FACE", "octa": "OCT ?A", "oct": "OCT", "slo": "SLO"}
    words |= {kind: pattern for kind, pattern in PHOTOGRAPH_WORDS.items() if kind != "cfp"}
    words |= {"uwf": "UWF", "cfp": PHOTOGRAPH_WORDS["cfp"]}
    return next((kind for kind, pattern in words.items() if _says(text, pattern)), "")


def export_folder(path: Path) -> Path:
    """A DICOMDIR stands for the folder that it is in."""
    return path.parent if path.name.upper() == INDEX and path.is_file() else path


def holds_dicom(folder: Path) -> bool:
    return any(map(_is_dicom, _files(folder)))


def require_class_folders(folder: Path) -> None:
    """Refuse an export, whose folders are patients or visits. Only a sample of the headers is read."""
    subfolders = [path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith(".")]
    samples = {path.name: _sampled_headers(path) for path in sampled(subfolders, 12) if path}
    samples = {name: headers for name, headers in samples.items() if headers}
    patients = [{_text(header, "PatientID") for header in headers} for headers in samples.values()]
    tags = ("PatientID", "AccessionNumber", "StudyDate", "StudyInstanceUID", "SeriesInstanceUID")
    not_classes = sum(
        (len(ids) == 1 and ids != {""} and any(other != ids for other in patients))
        or all(header_key(name) in {header_key(_text(header, tag)) for tag in tags} for header in headers)
        for (name, headers), ids in zip(samples.items(), patients, strict=True)
    )
    if (folder / INDEX).is_file() or not_classes > len(samples) / 2 or (len(subfolders) < 2 and holds_dicom(folder)):
        raise InputError(
            f"{folder} is a DICOM export: its folders are patients or visits, not classes. "
            f"Run `mrdf sheet {folder} --out cases.csv`, fill in the labels, and give that sheet."
        )


def patient_and_eyes(file: BinaryIO) -> tuple[str, set[str]]:
    header = _header(file)
    return _text(header, "PatientID"), {_eye(header, frame) for frame in _frame_groups(header)} - {""}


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


def _is_dicom(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return bool(_DICOM.match(file.read(132)))


def _header(file: BinaryIO) -> "Dataset":
    file.seek(0)
    if not _DICOM.match(start := file.read(132)):
        raise InputError(NOT_DICOM)
    from pydicom.filereader import dcmread, read_partial

    # pydicom's warnings quote the tags they are about.
    warnings.filterwarnings("ignore", module="pydicom")
    if start.startswith(b"DICM"):
        file = io.BytesIO(bytes(128) + start + file.read())
    tags = []

    def stop_when(tag: int, *_: object) -> bool:
        tags.append(tag)
        return tag >= PER_FRAME_GROUPS

    file.seek(0)
    header = read_partial(file, stop_when, force=True)
    if "Rows" not in header:
        raise InputError("no image: a report, a measurement, or a file that is cut short")
    # The frames' own tags are slow to parse, and of no use in a volume whose frames share their eye.
    shared = header.get("SharedFunctionalGroupsSequence") or ()
    is_volume_of_one_eye = _text(header, "Modality") == "OPT" and any("FrameAnatomySequence" in item for item in shared)
    if tags[-1] != PER_FRAME_GROUPS or is_volume_of_one_eye:
        return header
    file.seek(0)
    return dcmread(file, stop_before_pixels=True, force=True)


def _read_header(path: Path) -> "Dataset":
    if path.name.upper() == INDEX:
        raise InputError("an index; the files themselves are read")
    # Opening a pipe would wait for ever.
    if path.exists() and not path.is_file() and not path.is_dir():
        raise InputError(NOT_DICOM)
    with path.open("rb") as file:
        return _header(file)


def _sampled_headers(folder: Path) -> list["Dataset"]:
    headers = []
    for path in filter(None, sampled(list(islice(_files(folder), 5000)), 12)):
        with suppress(Exception):
            headers.append(_read_header(path))
    return headers


def _text(tags: "Dataset", name: str) -> str:
    if name not in tags:
        return ""
    raw = tags.get_item(name).value
    if isinstance(raw, bytes) and not raw.isascii() and "SpecificCharacterSet" not in tags:
        for encoding in ("utf-8", "gb18030"):
            with suppress(UnicodeError):
                return raw.decode(encoding).strip(" \0")
    element = tags[name]
    values = element.value if element.VM > 1 else [element.value] * element.VM
    # pydicom leaves the escape that switches to GB 2312 in the text.
    return "\\".join(map(str, values)).replace("\x1b$)A", "").replace("\x1b(B", "").strip()


def _number(tags: "Dataset", name: str, default: float) -> float:
    try:
        return float(_text(tags, name))
    except ValueError:
        return default


def _codes(tags: "Dataset", *sequences: str) -> set[str]:
    return {_text(item, "CodeValue") for name in sequences for item in tags.get(name) or ()}


def _words(tags: "Dataset", *names: str) -> str:
    return re.sub(r"[\s_-]+", " ", "\\".join(_text(tags, name) for name in names).upper())


def _says(text: str, words: str) -> bool:
    return bool(re.search(f"(?<![A-Z])({words})(?![A-Z])", text))


def _modality(header: "Dataset") -> str:
    sop_class = _text(header, "SOPClassUID") or _text(header.file_meta, "MediaStorageSOPClassUID")
    sop_class, stated = sop_class.removeprefix(STORAGE), _text(header, "Modality")
    device = _codes(header, "AcquisitionDeviceTypeCodeSequence")
    family = SOP_CLASSES.get(sop_class) if sop_class else {"OP": "cfp", "OPT": "oct"}.get(stated)
    if sop_class == VL_PHOTOGRAPH and (stated == "OP" or device & FUNDUS_CAMERA):
        family = "cfp"
    if sop_class.partition(".")[0] == "7":
        raise InputError("a secondary capture, which may be a screenshot or a report")
    if not family or stated in ("OPM", "OPV", "DOC") or (stated == "OPT" and family == "cfp"):
        raise InputError("a thickness map or another kind of image, not a fundus photograph or an OCT scan")
    image_type = _words(header, "ImageType", "Modality")
    description = _words(header, "SeriesDescription", "ProtocolName")
    # A scan's description often names what was computed from it.
    said = image_type if "oct" in family else f"{image_type}\\{description}"
    if _says(said, NOT_FUNDUS_WORDS) or _says(description, "ANTERIOR|CORNEA"):
        raise InputError("a localizer, a montage, a report or the front of the eye, by its type or description")
    if (device | _codes(header, "AnatomicRegionSequence")) & NOT_FUNDUS_CODES:
        raise InputError("not of the fundus, by its device or anatomic region")
    if family == "octa" and _codes(header, "OphthalmicImageTypeCodeSequence") & STRUCTURAL_EN_FACE:
        return "oct_enface"
    if family == "oct" and _says(f"{image_type}\\{description}", "OCT ?A|ANGIO[A-Z]*|FLOW"):
        return "octa_bscan"
    if "oct" in family:
        return family
    colour = not _text(header, "PhotometricInterpretation").startswith("MONO")
    kinds = _photograph_kinds(header, image_type, description) or {"cfp" if colour else "grey"}
    kind, laser = min(kinds), bool(device & SCANNING_LASER)
    if len(kinds) > 1:
        raise InputError(f"its tags say both {' and '.join(sorted(kinds))}")
    if laser and kind in ("grey", "ir", "red"):
        return "slo"
    if kind == "grey" or (kind == "cfp" and not colour):
        raise InputError("a grey photograph whose tags do not say which kind")
    if kind == "cfp" and (family == "uwf" or _number(header, "HorizontalFieldOfView", 0) >= WIDE_FIELD_DEGREES):
        return "uwf"
    return "multicolor" if kind == "cfp" and laser else kind


def _photograph_kinds(header: "Dataset", image_type: str, description: str) -> set[str]:
    """By the surest tag that says anything."""

    def named_in(text: str) -> set[str]:
        return {kind for kind, words in PHOTOGRAPH_WORDS.items() if _says(text, words)}

    if typed := named_in(image_type):
        return typed
    agents = _codes(header, "ContrastBolusAgentSequence")
    dyes = {kind for kind, codes in DYES.items() if agents & codes} | named_in(_words(header, "ContrastBolusAgent"))
    filters = _codes(header, "LightPathFilterTypeStackCodeSequence", "ChannelDescriptionCodeSequence")
    lights, described = {kind for kind, codes in LIGHTS.items() if filters & codes}, named_in(description)
    if not dyes:
        # A colour session has its red-free shots too.
        return (lights or described) if described <= {"cfp"} else described
    # The dye is recorded for a whole session, with its red-free shots and those of the other dye.
    dyes |= (lights | described) & {"red_free"}
    return (dyes & described) or (dyes | described) - {"cfp"}


def _frame_groups(header: "Dataset") -> list["Dataset"]:
    return list(header.get("PerFrameFunctionalGroupsSequence") or [header])


def _eye(header: "Dataset", frame: "Dataset") -> str:
    groups = [*(header.get("SharedFunctionalGroupsSequence") or ()), frame]
    anatomy = [item for group in groups for item in group.get("FrameAnatomySequence") or ()]
    said = [_text(header, "ImageLaterality"), _text(header, "Laterality")]
    of_frame = [_text(item, "FrameLaterality") for item in [*anatomy, header]]
    eyes = {EYES.get(side.upper(), "") for side in said + of_frame} - {""}
    if any(of_frame) and len(eyes) > 1 and "B" not in of_frame:
        eyes.discard("both")
    return "both" if len(eyes) > 1 else max(eyes, default="")


def _moment(date: str, time: str) -> tuple[str, float] | None:
    match = re.match(r"(\d\d)(\d\d)?(\d\d(?:\.\d+)?)?", time.replace(":", ""))
    return (date, sum(float(part or 0) / 60**k for k, part in enumerate(match.groups()))) if match else None


def _acquired(header: "Dataset", frame: "Dataset") -> tuple[str, float] | None:
    stamps = [_text(item, "FrameAcquisitionDateTime") for item in frame.get("FrameContentSequence") or ()]
    moments = [_moment(stamp[:8], stamp[8:]) for stamp in [*stamps, _text(header, "AcquisitionDateTime")]]
    of_tags = (
        _moment(_text(header, f"{kind}Date"), _text(header, f"{kind}Time")) for kind in ("Acquisition", "Content")
    )
    return next(filter(None, moments), None) or next(filter(None, of_tags), None)


def _instances(path: Path, header: "Dataset") -> list[Instance]:
    modality, frames = _modality(header), _frame_groups(header)
    if re.search(r"[\ud800-\udfff\r\n]|\s$", str(path)) or "\\" in path.as_posix():
        raise InputError("a sheet cannot hold its path, which is not UTF-8 or has a backslash or a stray space")
    eyes = [_eye(header, frame) for frame in frames]
    if "both" in eyes:
        raise InputError("it is marked as both eyes, or its tags disagree on the eye")
    # A volume's order is in space.
    times = [None if "oct" in modality else _acquired(header, frame) for frame in frames]
    patient_id, uid = _text(header, "PatientID"), _text(header, "SOPInstanceUID") or file_digest(path)
    person = [_text(header, name) for name in ("IssuerOfPatientID", "PatientName", "PatientBirthDate")]
    date, accession = _text(header, "StudyDate"), _text(header, "AccessionNumber")
    visit = digest_of(date, accession, person) if date or accession else _text(header, "SeriesInstanceUID") or uid
    instance = Instance(
        path,
        uid,
        # Ids with bytes that could not be decoded may look alike.
        patient_id if patient_id.isprintable() and "\ufffd" not in patient_id else "",
        issuer=person[0],
        patient_name=person[1],
        birth_date=person[2],
        study=_text(header, "StudyInstanceUID") or visit,
        study_date=re.sub(r"\D", "", date),
        accession=accession,
        modality=modality,
        eye=eyes[0],
        numbers=(_number(header, "SeriesNumber", float("inf")), _number(header, "InstanceNumber", float("inf"))),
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
    for copies in _grouped(instances, lambda item: (item.uid, item.frame)):
        if len({(item.patient_id, item.eye) for item in copies}) > 1:
            skipped |= {item.path: "another file has its instance UID, for another patient or eye" for item in copies}
            continue
        # Some anonymisers give one UID to different images.
        for same in _grouped(copies, lambda item: (item.study, item.image_key)):
            # The largest is the one that is neither cut short nor compressed again.
            largest = max(same, key=lambda item: item.path.stat().st_size)
            skipped |= {item.path: "the same instance as another file" for item in same if item is not largest}
            yield largest


def _cases(instances: Iterable[Instance], skipped: dict[Path, str]) -> Iterator[tuple[str, list[Instance]]]:
    """Each with an id that no other study affects."""
    for study in _grouped(instances, lambda item: (item.patient_id or item.path, item.study)):
        if len({item.birth_date for item in study} - {""}) > 1 or len({item.issuer for item in study} - {""}) > 1:
            skipped |= {item.path: "the files of its study disagree on who the patient is" for item in study}
            continue
        date = min(filter(None, (item.study_date for item in study)), default="")
        # A file that does not say whose it is, or of which eye, joins no other.
        for case in _grouped(study, lambda item: item.eye or item.path):
            first = case[0]
            digest = digest_of(first.patient_id, first.study, "" if first.patient_id and first.eye else first.image_key)
            yield "_".join(filter(None, [first.patient_id, date, digest[:12], first.eye])), case


def _in_time_order(sequence: list[Instance]) -> list[Instance]:
    """An image with no time keeps the place that its numbers give it."""
    sequence = sorted(sequence, key=lambda item: (item.numbers, natural(item.path.as_posix()), item.frame))
    times = {place: item.acquired for place, item in enumerate(sequence) if item.acquired}
    dates = {date for date, _ in times.values()}
    if len(dates) == 1 or "" in dates:
        # Dates that are missing, or are the study's, do not show midnight. A gap of most of a day does.
        gaps = pairwise(sorted(hour for _, hour in times.values()))
        start = next((later for earlier, later in gaps if later - earlier > MIDNIGHT_GAP_HOURS), 0)
        times = {place: ("", (hour - start) % 24) for place, (_, hour) in times.items()}
    by_time = iter(sorted(times, key=times.__getitem__))
    return [sequence[next(by_time) if place in times else place] for place in range(len(sequence))]


def _values_by_patient(instances: list[Instance], value: Callable[[Instance], str]) -> dict[str, set[str]]:
    patients = _grouped(instances, lambda item: item.patient_id)
    return {items[0].patient_id: set(map(value, items)) - {""} if items[0].patient_id else set() for items in patients}


def _warnings(instances: list[Instance], issuers: dict[str, set[str]], root: Path, prefix: Path) -> Iterator[str]:
    def shows_name(item: Instance) -> bool:
        # A name with a digit is a pseudonym.
        parts = [part for part in re.split(r"[\^=\s]+", item.patient_name.upper()) if part.isalpha()]
        text = f"{item.patient_id}/{prefix}/{item.path.relative_to(root)}".upper()
        return bool(parts) and all(part in text for part in parts[:2]) and len("".join(parts)) > 1

    for count, what in (
        (sum(not item.patient_id for item in instances), "have no patient id, so each is a case of its own"),
        (sum(not item.eye for item in instances), "do not say which eye, so each is a case of its own"),
        (sum(map(shows_name, instances)), "have the patient's name in their path or id. Rename them before sharing"),
    ):
        if count:
            yield f"{count:,} of the images {what}."
    births = _values_by_patient(instances, lambda item: item.birth_date)
    if shared := [patient for patient, names in issuers.items() if len(names) > 1]:
        yield f"patient ids from several issuers are written as ID@ISSUER: {', '.join(shared[:10])}."
    if shared := [patient for patient, dates in births.items() if len(dates) > 1 and len(issuers[patient]) < 2]:
        yield f"patient ids with several birth dates may each stand for several people: {', '.join(shared[:10])}."
