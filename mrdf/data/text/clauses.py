"""A report as clauses, each under its eye and heading, and as terms. Prediction uses this, so it needs no segmenter."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from mrdf.data.text.segment import HAN

# In tokens. Four Chinese words have about seven characters.
LONGEST_TERM, LONGEST_CHINESE_TERM, LONGEST_HEADING = 4, 7, 6
NOTE_OPENINGS = {"en": "Not examined: ", "zh": "未检查："}

_TOKEN = re.compile(rf"[{HAN}]|\d+(?:\.\d+)*|[^\W\d_{HAN}]+|[+<>]")
# Not within 1,000, 1:30, 0.3 or i.e.
_MARK = re.compile(rf"([，。；：！？;!?\n]|(?<!\d)[,:]|[,:](?!\d)|(?<!\b[a-z]\.[a-z])\.(?=\s|$|[{HAN}]))")
# The commas of "disc, vessels, and macula" part no clauses.
_LIST = re.compile(r"(?:, [\w-]+(?: [\w-]+)?)+, (?:and|or) ")
_PAUSES, _COLONS = "，,：:", "：:"
_EYES = {
    "left": re.compile(r"(?i:\bleft (?:eye|fundus)\b|^left$)|\b(?:OS|LE)\b|左眼"),
    "right": re.compile(r"(?i:\bright (?:eye|fundus)\b|^right$)|\b(?:OD|RE)\b|右眼"),
    "both": re.compile(r"(?i:\bboth eyes\b)|\bOU\b|双眼"),
}
_NOTE = re.compile(rf"\s*(?:{'|'.join(NOTE_OPENINGS.values())})[^\n:：]*$")


@dataclass(frozen=True)
class Clause:
    text: str
    mark: str
    """The punctuation after it. It is empty at the end of a line that has none."""
    eye: str
    """left, right or both: the last that the report has named. It is empty until then."""
    heading: str
    """The last that opened a sentence, such as `Late phase:`."""
    opens: bool
    """Whether it opens a sentence, or stands right after a heading."""

    @cached_property
    def tokens(self) -> list[str]:
        return tokens_of(self.text)

    @property
    def section(self) -> str:
        return f"{self.eye}/{self.heading}"

    @cached_property
    def key(self) -> str:
        """Equal for the same words in the same section."""
        return f"{self.section}/{' '.join(self.tokens)}"

    @property
    def closes(self) -> bool:
        return not self.mark or self.mark not in _PAUSES

    @property
    def is_heading(self) -> bool:
        return self.heading == " ".join(self.tokens)

    @cached_property
    def words(self) -> set[str]:
        """In Chinese, each pair of characters stands for a word."""
        return {gram for gram in grams(self.tokens) if gram.count(" ") == is_chinese(gram[0])}

    @property
    def cues(self) -> set[str]:
        """What may tell the view that it speaks of: its words, its eye and its heading."""
        return set(grams(self.tokens)) | {f"@{name}" for name in (self.eye, self.heading) if name}


def tokens_of(text: str) -> list[str]:
    """Words, numbers and single Chinese characters."""
    return _TOKEN.findall(text.lower())


def eye_named(text: str) -> str:
    named = [eye for eye, pattern in _EYES.items() if pattern.search(text)]
    return "both" if len(named) > 1 else "".join(named)


def clauses_of(report: str) -> list[Clause]:
    clauses: list[Clause] = []
    parts = _MARK.split(_LIST.sub(lambda items: items[0].replace(",", "\0"), report))
    eye, heading, opens = "", "", True
    for text, mark in zip(map(str.strip, parts[::2]), map(str.strip, [*parts[1::2], ""]), strict=True):
        if not (tokens := tokens_of(text)):
            continue
        if (named := eye_named(text)) and named != eye:
            eye, heading = named, ""
        if is_heading := opens and bool(mark) and mark in _COLONS and len(tokens) <= LONGEST_HEADING:
            heading = " ".join(tokens)
        clauses.append(Clause(" ".join(text.replace("\0", ",").split()), mark, eye, heading, opens))
        opens = is_heading or clauses[-1].closes
    return clauses


def grams(tokens: Sequence[str], past: int = 0) -> Iterator[str]:
    """The n-grams that reach beyond the first `past` tokens."""
    for end in range(past + 1, len(tokens) + 1):
        longest = LONGEST_CHINESE_TERM if tokens[end - 1] >= "\u3400" else LONGEST_TERM
        for start in range(max(0, end - longest), end):
            yield " ".join(tokens[start:end])


def terms_of(clauses: Sequence[Clause]) -> set[str]:
    """The n-grams of each section, marked with it: a finding of the left eye is not one of the right."""
    return {
        f"{section}/{gram}"
        for section, members in groupby(clauses, lambda clause: clause.section)
        for gram in grams([token for clause in members for token in clause.tokens])
    }


def is_chinese(text: str) -> bool:
    return bool(re.search(f"[{HAN}]", text))


def with_note(draft: str, unexamined: Sequence[str]) -> str:
    """The draft, closed by a sentence that lists what was not examined."""
    if not draft or not unexamined:
        return draft
    if is_chinese(draft):
        return f"{draft}{NOTE_OPENINGS['zh']}{'、'.join(unexamined)}。"
    return f"{draft} {NOTE_OPENINGS['en']}{', '.join(unexamined)}."


def without_note(report: str) -> str:
    """The note states no finding, so it is neither scored, nor learned from a corrected draft."""
    return _NOTE.sub("", report)
