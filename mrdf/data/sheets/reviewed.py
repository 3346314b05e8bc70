"""Doctors' reviews as a further sheet: they correct the cases that it has, and add those that it lacks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from mrdf.config.data_params import Renames
from mrdf.core import paths
from mrdf.core.files import digest_of
from mrdf.data.case import Case, View
from mrdf.data.names import class_key, header_key
from mrdf.data.renaming import renamed, renames_by_target
from mrdf.data.review import Review
from mrdf.data.sheets.locate import WITH_FRAME
from mrdf.data.sheets.reader import Sheet, Source, correct, group_by_id
from mrdf.data.views import sampled

SOURCE = str(paths.RECORDS)
OUTCOMES = {
    "corrected": "reviews correct the label of a case that was there",
    "differs": "reviews accept an answer that is not the sheet's label, and the sheet's is kept",
    "ungradable": "cases were marked ungradable, and are left out",
    "unusable": "reviews have no class or no image that this data has, and are left out. See data.rename_classes",
}

Labels = dict[str, list[str]]


def add_reviews(sheet: Sheet, reviews: Sequence[Review], renames: Renames, ungradable: Labels) -> None:
    """All views need their digests. `ungradable` is evaluation.ungradable: the labels that mean a poor image."""
    if not reviews:
        return
    merger = _Merger(sheet, renames, ungradable)
    outcomes = Counter(map(merger.take, reviews))
    sheet.rows = [row for rows in merger.cases.values() for row in rows]
    sheet.sources.append(Source(SOURCE, len(reviews)))
    sheet.warnings |= {f"{outcomes[name]:,} {text}": SOURCE for name, text in OUTCOMES.items() if outcomes[name]}


class _Merger:
    def __init__(self, sheet: Sheet, renames: Renames, ungradable: Labels) -> None:
        self.columns, self.targets = sheet.columns, sheet.columns.target_names
        self.new_names = renames_by_target(self.targets, renames)
        poor = {header_key(name): values[:1] for name, values in ungradable.items()}
        self.poor_quality = {name: poor[header_key(name)] for name in self.targets if header_key(name) in poor}
        self.cases = dict(group_by_id(sheet.rows))
        self.by_images = {_digests(rows): case_id for case_id, rows in self.cases.items()}
        self.modalities = {modality for row in sheet.rows for modality in row.views}
        self.sides = {row.patient: row.split for row in sheet.rows if row.split}
        self.classes = {
            (target, class_key(name)) for row in sheet.rows for target, names in row.labels.items() for name in names
        }

    def take(self, review: Review) -> str:
        """Returns what became of it."""
        is_ungradable, rows = review.decision.ungradable, self._rows_of(review)
        if is_ungradable and not self.poor_quality:
            if rows:
                del self.cases[rows[0].id]
            return "ungradable"
        labels = self.poor_quality if is_ungradable else self._labels(review, review.case.labels)
        if not labels or not (rows := rows or self._add_case(review)):
            return "unusable"
        diagnosis, outcome = self.targets[0], "added"
        corrections = labels if is_ungradable else self._labels(review, review.corrected_targets)
        listed = {target: names for row in rows if not row.from_review for target, names in row.labels.items()}
        if differing := {target for target in listed.keys() & labels if _keys(listed[target]) != _keys(labels[target])}:
            outcome = "corrected" if differing & corrections.keys() else "differs"
        for row in rows:
            row.from_review = diagnosis not in listed
            if is_ungradable:
                row.labels = {target: names for target, names in row.labels.items() if target != diagnosis}
        taken = {target: names for target, names in labels.items() if target in corrections or target not in listed}
        # A draft that was not edited is the model's own text, and would teach it nothing but its own habits.
        correct(rows, taken, review.case.report if review.draft_edited and not is_ungradable else "")
        return outcome

    def _labels(self, review: Review, wanted: Iterable[str]) -> Labels:
        """By today's names, without a target that has a class which the sheet lacks."""
        labels, served_diagnosis = {}, next(iter(review.answer.labels), None)
        for name in wanted:
            if (target := self.targets[0] if name == served_diagnosis else name) in self.targets:
                classes = renamed(review.case.labels[name], self.new_names[target])
                fits = len(classes) == 1 or (target == self.targets[0] and self.columns.labels)
                if fits and all((target, key) in self.classes for key in _keys(classes)):
                    labels[target] = classes
        return labels

    def _rows_of(self, review: Review) -> list[Case]:
        """An id alone proves nothing, since each morning's list may count from 1."""
        case, digests = review.case, _digests([review.case])
        for case_id in (case.id, self.by_images.get(digests)):
            if not case_id or not (rows := self.cases.get(case_id)):
                continue
            ours, theirs = _named_patients([case]), _named_patients(rows)
            if ours and theirs and ours != theirs:
                continue
            # The same examination, exported again. A retake says nothing of the first images' quality.
            exported_again = ours and ours == theirs and rows[0].sheet != SOURCE and not review.decision.ungradable
            if digests & _digests(rows) or exported_again:
                return rows
        return []

    def _add_case(self, review: Review) -> list[Case]:
        served, digests = review.case, _digests([review.case])
        case_id = served.id
        if not case_id or case_id in self.cases:
            case_id = f"{case_id or 'review'}-{digest_of(served.patient, sorted(digests))[:8]}"
        case = Case(case_id, patient_id=served.patient_id or served.id or case_id, eye=served.eye, from_review=True)
        case.sheet, case.row, case.groups = SOURCE, review.decision.number, dict.fromkeys(self.columns.groups, "")
        case.split = self.sides.get(case.patient, "train") if self.columns.split else ""
        views = _located(served, case.row, self.modalities)
        if self.columns.modalities:
            slots = {name: _in_columns(views, name, columns) for name, columns in self.columns.modalities.items()}
            rows = [replace(case, views=slots)] if views else []
        else:
            rows = [replace(case, views={view.modality: [view]}) for view in views]
        if rows:
            self.cases[case_id], self.by_images[digests] = rows, case_id
        return rows


def _located(served: Case, row: int, modalities: set[str]) -> list[View]:
    """Its views as a sheet would name them: each once, in order, and a frame by its number."""
    views: dict[str, View] = {}
    for position, view in enumerate(view for view in served.images if view.modality in modalities):
        cell = view.cell if view.frame is None or WITH_FRAME.fullmatch(view.cell) else f"{view.cell}#{view.frame}"
        cell = f"{position}/{cell}" if cell in views else cell
        views[cell] = replace(view, sheet=SOURCE, row=row, cell=cell, order=str(position))
    return list(views.values())


def _in_columns(views: list[View], modality: str, columns: list[str]) -> list[View | None]:
    given = [view for view in views if view.modality == modality]
    named = {header_key(view.column): view for view in given}
    if len(named) == len(given) and named.keys() <= set(map(header_key, columns)):
        return [named.get(header_key(column)) for column in columns]
    # The frames of a multi-frame file may outnumber the columns, as the sheet's own do.
    return sampled(given, max(len(columns), sum(view.frame is not None for view in given)))


def _digests(rows: Iterable[Case]) -> frozenset[str]:
    return frozenset(view.digest for row in rows for view in row.images if view.digest)


def _named_patients(rows: Iterable[Case]) -> set[str]:
    """Without those that only repeat the case's id."""
    return {row.patient for row in rows if row.patient_id not in ("", row.id)}


def _keys(classes: list[str]) -> set[str]:
    return set(map(class_key, classes))
