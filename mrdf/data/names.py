"""When two spellings mean the same header, class, eye or patient."""

import re
import unicodedata
from functools import lru_cache

MANGLED_NUMBER = r"^\d(?:[.,]\d+)?[eE]\+\d+$"
# OI and OG are the left eye in Spanish and French.
EYES = dict.fromkeys(("left", "l", "os", "oi", "og", "le", "左"), "left")
EYES |= dict.fromkeys(("right", "r", "od", "re", "右"), "right")


def folded(text: str) -> str:
    """Without differences of case, width, spacing or invisible characters."""
    text = re.sub(r"[\x00\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKC", text))
    return " ".join(text.casefold().split())


def header_key(header: str) -> str:
    return re.sub(r"[\s_-]", "", folded(header))


@lru_cache(maxsize=10_000)
def class_key(label: str) -> str:
    key = folded(label)
    return f"{float(key):.12g}" if re.fullmatch(r"-?\d+(\.\d+)?(e[+-]?\d+)?", key) else key


@lru_cache(maxsize=1_000)
def eye_key(text: str) -> str:
    """left, right, or nothing."""
    return EYES.get(re.sub(r"\.|eye|眼", "", header_key(text)), "")


def patient_key(patient_id: str) -> str:
    """Hold-out sides are hashed from this, so a change here would move patients between them."""
    key = re.sub(r"\.0+$", "", folded(patient_id))
    return re.sub(r"(?<!\d)0+(?=\d)", "", key)
