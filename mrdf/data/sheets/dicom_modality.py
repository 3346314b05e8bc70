"""What kind of image a DICOM file holds, by its tags."""

import re
from typing import TYPE_CHECKING

from mrdf.core.errors import InputError
from mrdf.data.sheets.dicom_tags import eye_of, tag_codes, tag_number, tag_text

if TYPE_CHECKING:
    from pydicom import Dataset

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
WIDE_FIELD_DEGREES = 100


def modality_named(name: str) -> str:
    """The modality that a model's name for one stands for, such as ffa for FA. Blank if it names none."""
    text = re.sub(r"[\s_-]+", " ", name.upper())
    # The narrower name comes first.
    words = {"octa_bscan": "OCTA B ?SCAN", "oct_enface": "EN ?FACE", "octa": "OCT ?A", "oct": "OCT", "slo": "SLO"}
    words |= {kind: pattern for kind, pattern in PHOTOGRAPH_WORDS.items() if kind != "cfp"}
    words |= {"uwf": "UWF", "cfp": PHOTOGRAPH_WORDS["cfp"]}
    return next((kind for kind, pattern in words.items() if _says(text, pattern)), "")


def _words(tags: Dataset, *names: str) -> str:
    return re.sub(r"[\s_-]+", " ", "\\".join(tag_text(tags, name) for name in names).upper())


def _says(text: str, words: str) -> bool:
    return bool(re.search(f"(?<![A-Z])({words})(?![A-Z])", text))


def modality_of(header: Dataset) -> str:
    sop_class = tag_text(header, "SOPClassUID") or tag_text(header.file_meta, "MediaStorageSOPClassUID")
    sop_class, stated = sop_class.removeprefix(STORAGE), tag_text(header, "Modality")
    device = tag_codes(header, "AcquisitionDeviceTypeCodeSequence")
    family = SOP_CLASSES.get(sop_class) if sop_class else {"OP": "cfp", "OPT": "oct"}.get(stated)
    if sop_class == VL_PHOTOGRAPH and (stated == "OP" or device & FUNDUS_CAMERA):
        family = "cfp"
    if sop_class.partition(".")[0] == "7":
        # Older cameras export nothing else.
        if stated != "OP" or not eye_of(header, header) or tag_text(header, "ConversionType") in ("WSD", "SD", "SYN"):
            raise InputError("a secondary capture, which may be a screenshot or a report")
        family = "cfp"
    if not family or stated in ("OPM", "OPV", "DOC") or (stated == "OPT" and family == "cfp"):
        raise InputError("a thickness map or another kind of image, not a fundus photograph or an OCT scan")
    image_type = _words(header, "ImageType", "Modality")
    description = _words(header, "SeriesDescription", "ProtocolName")
    # A scan's description often names what was computed from it.
    said = image_type if "oct" in family else f"{image_type}\\{description}"
    if _says(said, NOT_FUNDUS_WORDS) or _says(description, "ANTERIOR|CORNEA"):
        raise InputError("a localizer, a montage, a report or the front of the eye, by its type or description")
    if (device | tag_codes(header, "AnatomicRegionSequence")) & NOT_FUNDUS_CODES:
        raise InputError("not of the fundus, by its device or anatomic region")
    if family == "octa" and tag_codes(header, "OphthalmicImageTypeCodeSequence") & STRUCTURAL_EN_FACE:
        return "oct_enface"
    if family == "oct" and _says(f"{image_type}\\{description}", "OCT ?A|ANGIO[A-Z]*|FLOW"):
        return "octa_bscan"
    if "oct" in family:
        return family
    colour = not tag_text(header, "PhotometricInterpretation").startswith("MONO")
    kinds = _photograph_kinds(header, image_type, description) or {"cfp" if colour else "grey"}
    kind, laser = min(kinds), bool(device & SCANNING_LASER)
    if len(kinds) > 1:
        raise InputError(f"its tags say both {' and '.join(sorted(kinds))}")
    if laser and kind in ("grey", "ir", "red"):
        return "slo"
    if kind == "grey" or (kind == "cfp" and not colour):
        raise InputError("a grey photograph whose tags do not say which kind")
    if kind == "cfp" and (family == "uwf" or tag_number(header, "HorizontalFieldOfView", 0) >= WIDE_FIELD_DEGREES):
        return "uwf"
    return "multicolor" if kind == "cfp" and laser else kind


def _photograph_kinds(header: Dataset, image_type: str, description: str) -> set[str]:
    """By the surest tag that says anything."""

    def named_in(text: str) -> set[str]:
        return {kind for kind, words in PHOTOGRAPH_WORDS.items() if _says(text, words)}

    if typed := named_in(image_type):
        return typed
    agents = tag_codes(header, "ContrastBolusAgentSequence")
    dyes = {kind for kind, codes in DYES.items() if agents & codes} | named_in(_words(header, "ContrastBolusAgent"))
    filters = tag_codes(header, "LightPathFilterTypeStackCodeSequence", "ChannelDescriptionCodeSequence")
    lights, described = {kind for kind, codes in LIGHTS.items() if filters & codes}, named_in(description)
    if not dyes:
        # A colour session has its red-free shots too.
        return (lights or described) if described <= {"cfp"} else described
    # The dye is recorded for a whole session, with its red-free shots and those of the other dye.
    dyes |= (lights | described) & {"red_free"}
    return (dyes & described) or (dyes | described) - {"cfp"}
