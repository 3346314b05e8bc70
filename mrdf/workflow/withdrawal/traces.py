"""What a patient is known by in a workspace: their ids, their cases' ids, and their files' names and hashes."""

import html
import json
import re
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

import numpy as np

from mrdf.data.case import Case
from mrdf.data.names import patient_key
from mrdf.data.sheets.eyes import patient_names
from mrdf.data.sheets.join import with_all_patient_ids
from mrdf.data.sheets.reader import Sheet

SNIFFED_BYTES = 4096


@dataclass
class Traces:
    patients: set[str]
    """Their keys."""
    eye_pattern: str | None = None
    rows: list[Case] = field(default_factory=list)
    """Theirs in the user's own sheets."""
    cases: list[Case] = field(default_factory=list)
    """Theirs anywhere, so a case may be here many times."""
    former_keys: set[str] = field(default_factory=set)
    """What earlier runs called them, before the sheet's ids changed or it had a column of patients."""
    others_patients: set[str] = field(default_factory=set)
    others_case_ids: set[str] = field(default_factory=set)
    others_digests: set[str] = field(default_factory=set)

    @classmethod
    def find(cls, patient_ids: Iterable[str], sheet: Sheet, stored: Iterable[Case], served: Sequence[Case]) -> Traces:
        """`stored` are the cases of earlier runs. `served` are those of records and tables, often with no patient."""
        traces = cls(set(map(patient_key, patient_ids)), sheet.columns.eye_pattern)
        rows = [(row, set(map(patient_key, ids))) for row, ids in with_all_patient_ids(sheet)]
        # 10_left is all of patient 10.
        traces.patients.update(*[keys for row, keys in rows if row.patient_id and keys & traces.patients])
        for row, keys in rows:
            traces._note(row, bool(keys & traces.patients))
        traces.rows = list(traces.cases)
        # Every run that DVC has kept lists most cases again.
        distinct = {
            (case.id, case.patient, case.from_review, *((view.digest, view.path) for view in case.images)): case
            for case in stored
        }.values()
        traces._note_earlier([case for case in distinct if not case.from_review])
        reviewed = [case for case in distinct if case.from_review]
        # Those that name their patient go first, since they show whose the others are.
        for case in filterfalse(_is_anonymous, (*reviewed, *served)):
            traces._note(case, traces.owns(case))
        anonymous, known = list(filter(_is_anonymous, (*reviewed, *served))), replace(traces)
        for case, is_theirs in [(case, known.owns(case)) for case in anonymous]:
            if is_theirs:
                traces.cases.append(case)
            else:
                traces.others_digests.update(view.digest for view in case.images)
        return traces

    def owns(self, served: Case) -> bool:
        """A case that was served without a patient is theirs if it has the id or an image of one of their cases."""
        if not _is_anonymous(served):
            return served.patient in self.patients or served.patient in self.former_keys
        if served.id in self.case_ids or any(view.digest in self.digests for view in served.images):
            return True
        # Case 7 need not be patient 7's.
        names = set() if served.id in self.others_case_ids else patient_names(served, self.eye_pattern)
        return not self.patients.isdisjoint(map(patient_key, names))

    @cached_property
    def case_ids(self) -> set[str]:
        return {case.id for case in self.cases} - {""}

    @cached_property
    def digests(self) -> set[str]:
        """A file that someone else's case has too is not theirs alone."""
        return {view.digest for case in self.cases for view in case.images} - self.others_digests - {""}

    @cached_property
    def cohort_keys(self) -> set[str]:
        """A reviewed case with no patient stands in a cohort under its own id."""
        return self.patients | ({case.patient for case in self.cases} - self.others_patients - {""})

    @cached_property
    def ids(self) -> set[str]:
        return (self.cohort_keys | self.case_ids | {case.patient_id for case in self.cases}) - {""}

    @cached_property
    def words(self) -> Words:
        cells = {view.cell for case in self.cases for view in case.images if view.digest not in self.others_digests}
        return Words(self.ids | self.digests | cells)

    def _note_earlier(self, cases: Sequence[Case]) -> None:
        """A case that has only their images was theirs, whatever it called them."""
        named = [*self.cases, *(case for case in cases if case.patient in self.patients)]
        images = set[str]().union(*map(_digests, named)) - self.others_digests
        renamed = {case.patient for case in cases if _digests(case) and _digests(case) <= images}
        self.former_keys = renamed - self.patients - self.others_patients
        for case in cases:
            self._note(case, case.patient in self.patients or case.patient in self.former_keys)

    def _note(self, case: Case, is_theirs: bool) -> None:
        if is_theirs:
            self.cases.append(case)
        else:
            self.others_digests.update(view.digest for view in case.images)
            self.others_patients.add(case.patient)
            self.others_case_ids.add(case.id)


class Words:
    """Finds whole words in the files that MRDF writes, however each kind escapes them."""

    def __init__(self, words: Iterable[str]) -> None:
        forms = {form.encode() for word in words if word for form in _written_forms(word)}
        self._patterns = {form: re.compile(rb"(?<![A-Za-z0-9])%s(?![A-Za-z0-9])" % re.escape(form)) for form in forms}

    def are_in(self, data: bytes) -> bool:
        return any(form in data and pattern.search(data) for form, pattern in self._patterns.items())

    def as_wildcards(self, data: bytes) -> bytes:
        """For git's patterns, which then match the same files and no longer name them."""
        for _, pattern in sorted(self._patterns.items(), key=lambda item: -len(item[0])):
            data = pattern.sub(lambda match: re.sub(rb"[^/.]", b"?", match[0]), data)
        return data

    def are_in_file(self, path: Path) -> bool:
        """Text, or the text arrays of an npz file. In weights, a short id would be found by chance."""
        with path.open("rb") as file:
            start = file.read(SNIFFED_BYTES)
        if start.startswith(b"PK\x03\x04"):
            try:
                with np.load(path) as arrays:
                    texts = (arrays[name] for name in arrays)
                    texts = (array for array in texts if isinstance(array, np.ndarray) and array.dtype.kind == "U")
                    return any(self.are_in("\n".join(array.ravel()).encode()) for array in texts)
            # What a kill cut short cannot be searched, and is of no use.
            except zipfile.BadZipFile, ValueError, EOFError:
                return True
        return b"\0" not in start and self.are_in(path.read_bytes())


def _digests(case: Case) -> frozenset[str]:
    return frozenset(view.digest for view in case.images if view.digest)


def _is_anonymous(case: Case) -> bool:
    return case.patient_id in ("", case.id)


def _written_forms(word: str) -> set[str]:
    in_json = (json.dumps(word, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False))
    quoted = {word, repr(word)[1:-1]}
    # Jinja writes quotes as numbers.
    in_html = (html.escape(text, quote=False).replace('"', "&#34;").replace("'", "&#39;") for text in quoted)
    return {*quoted, *in_json, *in_html, word.replace('"', '""')}
