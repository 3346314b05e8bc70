"""Running every check in one pass."""

from collections import Counter, defaultdict
from dataclasses import replace
from difflib import get_close_matches
from statistics import median_low

from mrdf.config.params import Params
from mrdf.data.case import Case, View
from mrdf.data.checks import expectations, rules
from mrdf.data.checks.findings import Summary
from mrdf.data.checks.problems import ProblemLog
from mrdf.data.checks.totals import count_totals
from mrdf.data.images.image_store import ImageStore
from mrdf.data.names import MANGLED_NUMBER, class_key, patient_key
from mrdf.data.renaming import renamed, renames_by_target
from mrdf.data.sheets.cells import image_columns
from mrdf.data.sheets.columns import IMAGE_HEADER
from mrdf.data.sheets.join import join_cases, with_sequences
from mrdf.data.sheets.labels import LIST_SEPARATOR
from mrdf.data.sheets.layout import class_names, layout_of
from mrdf.data.sheets.reader import Sheet
from mrdf.data.sheets.rows import NO_EYE
from mrdf.data.text.identifiers import without_identifiers, without_likely_names
from mrdf.data.text.segment import sentences_of

GREY_MODALITIES = {"ffa", "fa", "icga", "faf", "oct"}
SLIP_RATIO = 5
# With fewer, an unattended run takes a class that the champion lacks for a slip.
NEW_CLASS_PATIENTS = 10
SIDES = ["train", "val", "test"]
# A report is oversized at this many times the median length, but never below or above these numbers of characters.
REPORT_RATIO, REPORT_LIMITS = 10, (2_000, 20_000)


class Inspection:
    """Checks a sheet, whose reports it cleans in place. `cases`, `layout` and `summary` describe what is kept.

    `expected_classes` marks an unattended run. It has the champion's classes by target, if there is a champion.
    """

    def __init__(
        self, sheet: Sheet, params: Params, store: ImageStore, expected_classes: dict[str, list[str]] | None = None
    ) -> None:
        self.sheet, self.columns, self.params, self.store = sheet, sheet.columns, params, store
        self.expected_classes = expected_classes
        self.log = ProblemLog(params.data.on_problem, unattended=expected_classes is not None)
        diagnosis, *others = self.columns.target_names
        self._label_columns = {diagnosis: ", ".join(self.columns.labels) or diagnosis} | {name: name for name in others}
        self._image_column = self.columns.path or image_columns(self.columns)[0]

        self._clean_reports()
        self.cases = join_cases(sheet, params.data.max_views, params.images.frame)
        self.model_columns = with_sequences(sheet.columns, self.cases)
        self._patients = {case.id: case.patient for case in self.cases}
        self._check_cells()
        self._check_rows()
        self._check_modalities()
        self._check_images()
        self._drop()
        self._check_cases()
        self._check_reports()
        self._drop()
        # Leaving out one class's cases can leave another class with one patient.
        reported: set[object] = set()
        self._check_classes(reported)
        while self._drop():
            self._check_classes(reported)
        self.layout = layout_of(sheet, self.cases, params.evaluation.grades)
        # Errors come last, where a terminal shows them.
        self.findings = sorted(self.log.findings.values(), key=lambda finding: (finding.action == "stop", finding.rule))
        self.errors = sum(finding.count for finding in self.findings if finding.action == "stop")
        self.totals = count_totals(sheet, self.cases, self.log)
        self.summary = self._summarize()

    def _drop(self) -> int:
        before = len(self.cases)
        self.cases = [case for case in self.cases if case.id not in self.log.dropped_cases]
        return before - len(self.cases)

    def _clean_reports(self) -> None:
        for case_id, rows in self.sheet.rows_by_case.items():
            if reports := {row.report for row in rows if row.report}:
                ids = [case_id, *sorted({row.patient_id for row in rows})]
                cleaned = {report: without_identifiers(report, self.params.reports.remove, ids) for report in reports}
                for row in rows:
                    row.report = cleaned.get(row.report, "")
        written = [row for row in self.sheet.rows if row.report]
        for row, report in zip(written, without_likely_names([row.report for row in written]), strict=True):
            row.report = report

    def _check_cells(self) -> None:
        columns, rows = self.columns, self.sheet.rows
        for message, sheet in self.sheet.warnings.items():
            self.log.add(rules.READING, Case("", sheet=sheet), None, message)
        ids = [row.id for row in rows]
        for row in expectations.blank(rows, ids):
            self.log.add(rules.BLANK_CASE_ID, row, columns.case)
        for row in expectations.matching(rows, ids, MANGLED_NUMBER):
            self.log.add(rules.ROUNDED_ID, row, columns.case, row.id)
        for row in expectations.matching(rows, [row.patient_id for row in rows], MANGLED_NUMBER):
            if row.patient_id != row.id:
                self.log.add(rules.ROUNDED_ID, row, columns.patient, row.patient_id)
        if not columns.path:
            for row in expectations.repeated(rows, ids):
                self.log.add(rules.REPEATED_CASE, row, columns.case or self._image_column)
            return
        rows = [row for row in rows if row.views]
        views = [next(row.images) for row in rows]
        for row in expectations.repeated_pairs(rows, [row.id for row in rows], [view.cell for view in views]):
            self.log.add(rules.REPEATED_IMAGE, row, columns.path, next(row.images).cell)
        for row in expectations.blank(rows, [view.modality for view in views]):
            self.log.add(rules.BLANK_MODALITY, row, columns.modality)

    def _check_rows(self) -> None:
        for case_id, rows in self.sheet.rows_by_case.items():
            for row in rows:
                if row.label_fault:
                    rule = rules.ERROR_CELL if row.fault else rules.UNREADABLE_LABEL
                    self.log.add(rules.UNKNOWN_EYE if NO_EYE in row.label_fault else rule, row, *row.label_fault)
            if case_id and len(rows) > 1:
                self._check_agreement(rows)
        # An error cell that is kept is blank.
        for case in (*self.sheet.rows, *self.cases):
            if case.fault:
                case.fault, case.label_fault = "", None

    def _check_modalities(self) -> None:
        """A slip in a long sheet makes a modality: of one patient, or rare and spelled almost like a common one."""
        members = defaultdict(list)
        for case in self.cases if self.columns.modality else ():
            for modality in {view.modality for view in case.images}:
                members[modality].append(case)
        patients = {name: len({self._patients[case.id] for case in cases}) for name, cases in members.items()}
        for name, count in patients.items():
            common = [other for other in patients if patients[other] >= SLIP_RATIO * count]
            misspelled = not IMAGE_HEADER.fullmatch(name) and get_close_matches(name, common)
            if misspelled or count == 1 < max(patients.values()):
                view = next(view for view in members[name][0].images if view.modality == name)
                details = name, count, len(set(self._patients.values())), ", ".join(sorted(patients.keys() - {name}))
                self.log.add_at(rules.LONE_MODALITY, members[name], view, self.columns.modality, *details)

    def _check_agreement(self, rows: list[Case]) -> None:
        columns = self.columns
        readings: list[tuple[str | None, list[str]]] = [
            (column, [_label_key(row.labels.get(target)) for row in rows])
            for target, column in self._label_columns.items()
        ]
        readings += [
            (columns.patient, [row.patient for row in rows]),
            (columns.split, [row.split for row in rows]),
            (columns.report, [row.report for row in rows]),
        ]
        for column, cells in readings:
            if len(values := {cell: row.row for cell, row in zip(cells, rows, strict=True) if cell}) > 1:
                # A report is never quoted: cleaning may have missed a name.
                shown = (
                    f"row {row}" if column == columns.report else f"{cell[:40]!r} (row {row})"
                    for cell, row in values.items()
                )
                # A further target, such as quality, may really be each image's.
                rule = rules.TARGET_DIFFERS if column in columns.other_labels else rules.ROWS_DISAGREE
                self.log.add(rule, rows[-1], column, ", ".join(shown))
                if rule is rules.ROWS_DISAGREE:
                    return

    def _check_images(self) -> None:
        """Every listed file must exist; only the frames that the model will see are decoded."""
        for row in self.sheet.rows:
            for view in row.images:
                if not view.path:
                    self.log.add_at(rules.MISSING_IMAGE, [row], view, view.column)
        used = [(case, view) for case in self.cases for view in case.images if view.path]
        faults = self.store.add(view for _, view in used)
        facts, usable = self.store.image_facts(), []
        for case, view in used:
            if (key := self.store.key(view)) in faults:
                self.log.add_at(rules.UNREADABLE_IMAGE, [case], view, view.column, faults[key])
            elif facts[key].blank:
                self.log.add_at(rules.BLANK_IMAGE, [case], view, view.column)
            else:
                usable.append((case, view, facts[key].colour))
        self.store.identify([view for _, view, _ in usable])
        counts = Counter((view.modality, colour) for _, view, colour in usable)
        grey = GREY_MODALITIES | {name for name, _ in counts if 4 * counts[name, True] < counts[name, False]}
        owners: dict[str, tuple[str, View]] = {}
        for case, view, colour in usable:
            if colour and view.modality in grey:
                self.log.add_at(rules.COLOUR_IN_GREY, [case], view, view.column)
            owner, original = owners.setdefault(view.identity, (self._patients[case.id], view))
            if owner != self._patients[case.id]:
                self.log.add_at(rules.IDENTICAL_IMAGES, [case], view, view.column, original)
        for index, case in enumerate(self.cases):
            if dropped := self.log.dropped_views.get(case.id):
                views = {name: [None if id(v) in dropped else v for v in slots] for name, slots in case.views.items()}
                self.cases[index] = replace(case, views=views)

    def _check_cases(self) -> None:
        columns, rows_of, diagnosis = self.columns, self.sheet.rows_by_case, self.columns.target_names[0]
        cases = [case for case in self.cases if case.id]
        for case in expectations.blank(cases, [self._patients[case.id] for case in cases]):
            self.log.add(rules.BLANK_PATIENT_ID, case, columns.patient)
        spellings = defaultdict(list)
        for spelling in {row.patient_id for case in cases for row in rows_of[case.id] if row.patient_id}:
            spellings[patient_key(spelling)].append(spelling)
        for case in cases:
            explained = any(row.label_fault or diagnosis in row.labels for row in rows_of[case.id])
            if not case.labels and not explained:
                self.log.add(rules.NO_LABEL, case, self._label_columns[diagnosis])
            if not any(case.images):
                self.log.add(rules.NO_IMAGE, case, self._image_column)
            if others := [name for name in spellings[self._patients[case.id]] if name != case.patient_id]:
                self.log.add(rules.PATIENT_SPELLING, case, columns.patient, min(others))
        if columns.split:
            self._check_split(cases)

    def _check_split(self, cases: list[Case]) -> None:
        cells, column = [case.split for case in cases], self.columns.split
        for case in (*expectations.blank(cases, cells), *expectations.not_among(cases, cells, SIDES)):
            self.log.add(rules.UNKNOWN_SPLIT, case, column)
        sides = defaultdict(set)
        for case in cases:
            if case.split in SIDES and (patient := self._patients[case.id]):
                sides[patient].add(case.split)
        for case in cases:
            if len(both := sides[self._patients[case.id]]) > 1:
                self.log.add(rules.BOTH_SIDES, case, column, " and ".join(sorted(both)))

    def _check_reports(self) -> None:
        cases, limits = [case for case in self.cases if case.report], self.params.reports
        median = median_low([len(case.report) for case in cases] or [0])
        longest = min(max(REPORT_RATIO * median, REPORT_LIMITS[0]), REPORT_LIMITS[1])
        for case in expectations.longer_than(cases, [case.report for case in cases], longest):
            self.log.add(rules.OVERSIZED_REPORT, case, self.columns.report, len(case.report), median)
        if most := limits.max_sentences:
            for case in cases:
                if (count := len(sentences_of(case.report, limits.max_words))) > most:
                    self.log.add(rules.LONG_REPORT, case, self.columns.report, count, most)

    def _check_classes(self, reported: set[object]) -> None:
        folds = len(self.params.split.folds)
        renames = renames_by_target(self.columns.target_names, self.params.data.rename_classes)
        for target, column in self._label_columns.items():
            expected = set(map(class_key, renamed((self.expected_classes or {}).get(target, ()), renames[target])))
            members = defaultdict(list)
            for case in self.cases:
                for key in set(map(class_key, case.labels.get(target, ()))):
                    members[key].append(case)
            for key, name in class_names(self.cases, target).items():
                parts, patients = LIST_SEPARATOR.split(name), len({self._patients[case.id] for case in members[key]})
                is_new = bool(expected) and key not in expected
                broken = {
                    rules.UNKNOWN_CLASS: is_new and patients < NEW_CLASS_PATIENTS,
                    rules.NEW_CLASS: is_new and patients >= NEW_CLASS_PATIENTS,
                    rules.LONE_CLASS: patients == 1,
                    rules.COMBINED_CLASS: len(parts) > 1 and all(class_key(part) in members for part in parts),
                    rules.SMALL_CLASS: 1 < patients < folds,
                }
                for rule in broken:
                    if broken[rule] and (rule, target, key) not in reported:
                        reported.add((rule, target, key))
                        self.log.add_at(
                            rule, members[key], members[key][0], column, name, patients, folds, NEW_CLASS_PATIENTS
                        )

    def _summarize(self) -> Summary:
        cases, dropped = self.cases, Counter(self.log.dropped_cases.values())
        counts = {
            target.name: dict(zip(target.classes, target.truth(cases)[0].sum(0).tolist(), strict=True))
            for target in self.layout.targets
        }
        problem_counts: Counter[str] = Counter()
        for finding in self.findings:
            problem_counts[finding.rule.kind] += finding.count
        return Summary(
            synthetic=self.params.synthetic,
            task="multi-label" if self.columns.labels else "single-label",
            cases=len(cases),
            patients=len({self._patients[case.id] for case in cases}),
            images=self.totals["Images"].used + self.totals["Images"].not_sampled,
            reports=sum(bool(case.report) for case in cases),
            views=self.layout.views,
            label_counts=counts.pop(self.layout.diagnosis.name),
            other_label_counts=counts,
            has_patient_column=bool(self.columns.patient),
            linked_cases=sum(case.id in self.sheet.linked for case in cases),
            reviewed_cases=sum(case.from_review for case in cases),
            skipped_cases=dropped["skip_case"],
            held_back_cases=dropped["hold_back"],
            problem_counts=problem_counts,
        )


def _label_key(labels: list[str] | None) -> str:
    return "" if labels is None else ";".join(sorted(set(map(class_key, labels)))) or "no finding"
