"""The reader: what a draft says of the labels and the views, judged by the training reports alone."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np
from pydantic import BaseModel

from mrdf.data.schema import Schema
from mrdf.data.text.clauses import Clause, clauses_of, grams, terms_of, without_note
from mrdf.data.text.reading import Reading

# A draft disagrees with a decision when its words make another answer this many times as likely.
DISAGREEMENT_ODDS = 4
OTHER_EYE = {"left": "right", "right": "left"}
CHINESE_EYES = {"left": "左眼", "right": "右眼"}

Source = tuple[int, ...]
"""View slots, counted through all modalities, of which any one will do."""


def fits_eye(spoken_of: str, examined: str) -> bool:
    """A case that is known to be of one eye says nothing of the other, nor of both."""
    return examined not in OTHER_EYE or spoken_of in ("", examined)


def reader_terms(clauses: Sequence[Clause]) -> set[str]:
    return terms_of(clauses) | {gram for clause in clauses for gram in grams(clause.tokens)}


def modality_slots(schema: Schema) -> dict[str, Source]:
    ends = np.cumsum(list(schema.views.values())).tolist()
    return {name: tuple(range(end - count, end)) for (name, count), end in zip(schema.views.items(), ends, strict=True)}


def narrowed(sources: set[Source]) -> set[Source]:
    """With what any two have in common: words of the left eye and of OCT together speak of the left eye's OCT."""
    shared = (tuple(slot for slot in first if slot in second) for first, second in combinations(sources, 2))
    return sources | set(filter(None, shared))


class Reader(BaseModel):
    layout: Schema
    weights: dict[str, list[float]]
    """By term, its weight for each class. The classes were balanced, so a logit is a likelihood ratio."""
    biases: list[float]
    readable: list[bool]
    """For each class, whether the reports tell it at all."""
    markers: dict[str, Source]
    """The cues that go with a modality, an eye or a view."""
    expected: list[Source]
    """Those that nearly every report speaks of, when they were examined."""
    rivals: list[tuple[str, str]]
    """The keys of clauses that exclude each other."""
    topics: list[str]
    """Words that most reports have in just one clause of a section, such as that of the conclusion."""

    def read(
        self, draft: str, decisions: np.ndarray, present: np.ndarray, eye: str = "", unnamed: Sequence[int] = ()
    ) -> Reading:
        """`decisions` is [classes], `present` [slots], and `eye` the case's, if it is of one eye.

        `unnamed` are decided classes that the draft is already known to leave out.
        """
        if not (clauses := clauses_of(without_note(draft))):
            return Reading()
        logits, diagnosis = self.logits(clauses), self.layout.diagnosis
        first, sources = logits[: len(diagnosis.classes)], set().union(*map(self.sources_of, clauses))
        faults = {
            "disagrees": self.disagreements(logits, decisions) + [self.layout.class_names[k] for k in unnamed],
            "conflicts": [
                f"“{one.text}” and “{other.text}”"
                for one, other in combinations(clauses, 2)
                if self.conflict(one, other)
            ][:1],
            "absent": [self.name(source) for source in sorted(sources) if not present[list(source)].any()]
            + [f"{OTHER_EYE[eye]} eye" for clause in clauses if not fits_eye(clause.eye, eye)],
            "omitted": [
                self.name(source) for source in self.expected if present[list(source)].any() and source not in sources
            ],
        }
        return Reading(
            labels=diagnosis.named(first > 0 if diagnosis.multi_label else np.arange(len(first)) == first.argmax()),
            faults={fault: list(dict.fromkeys(names)) for fault, names in faults.items() if names},
        )

    def logits(self, clauses: Sequence[Clause]) -> np.ndarray:
        known = sorted(reader_terms(clauses) & self.weights.keys())
        return np.sum([self.biases, *(self.weights[term] for term in known)], axis=0)

    def disagreements(self, logits: np.ndarray, decisions: np.ndarray) -> list[str]:
        against = np.zeros(len(logits))
        for target, columns in self.layout.target_columns():
            part, decided = logits[columns], decisions[columns]
            against[columns] = np.where(decided, -part, part) if target.multi_label else decided * (part.max() - part)
        return np.array(self.layout.class_names)[(against > np.log(DISAGREEMENT_ODDS)) & self.readable].tolist()

    def conflict(self, one: Clause, other: Clause) -> bool:
        same_topic = one.section == other.section and not (one.words & other.words).isdisjoint(self.topics)
        return same_topic or (one.key, other.key) in self._rivals

    def sources_of(self, clause: Clause) -> set[Source]:
        return narrowed({self.markers[cue] for cue in clause.cues & self.markers.keys()})

    def name(self, source: Source, columns: Sequence[str] = (), chinese: bool = False) -> str:
        modalities = {name: slots for name, slots in modality_slots(self.layout).items() if set(source) & set(slots)}
        if source in modalities.values():
            return next(iter(modalities)).upper()
        for eye in OTHER_EYE:
            if set(source) <= set(of_eye := self.markers.get(f"@{eye}", ())):
                modality = "" if source == of_eye else f" {'/'.join(modalities).upper()}"
                return (CHINESE_EYES[eye] if chinese else f"{eye} eye") + modality
        numbered = [f"{name}_{slot + 1}" for name, count in self.layout.views.items() for slot in range(count)]
        return "/".join(columns[slot] if columns and columns[slot] else numbered[slot] for slot in source)

    def unexamined(self, present: np.ndarray, columns: Sequence[str], chinese: bool) -> list[str]:
        """Whole modalities and eyes, and then single views. `columns` has each slot's name, or none for a frame of a
        sequence, which is not missed unless the reports speak of it.
        """
        named = [(slot,) for slot, column in enumerate(columns) if column]
        wholes = [
            *modality_slots(self.layout).values(),
            *sorted(set(self.markers.values()), key=lambda s: (-len(s), s)),
        ]
        names, accounted = [], present.copy()
        for source in (*wholes, *named):
            if not present[list(source)].any() and not accounted[list(source)].all():
                names.append(self.name(source, columns, chinese))
                accounted[list(source)] = True
        return names

    @cached_property
    def _rivals(self) -> set[tuple[str, str]]:
        return {*self.rivals, *((second, first) for first, second in self.rivals)}
