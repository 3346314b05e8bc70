"""Running every check in one pass, and leaving out only what data.on_problem asks for."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mrdf.config.params import Columns, Params
from mrdf.data.checks import rules
from mrdf.data.checks.findings import Problem, Summary
from mrdf.data.dataset import clean_report
from mrdf.data.images.image_store import ImageStore
from mrdf.data.names import class_key, patient_key
from mrdf.data.sheets.join import SheetCase, class_names, join_cases, rows_by_case
from mrdf.data.sheets.reader import LIST_SEPARATOR, Entry, Picture, Sheet
from mrdf.data.text.segment import sentences_of

GREY_MODALITIES = {"ffa", "fa", "icga", "faf", "oct"}
# What a sheet shows while it is still being filled in, or its images copied.
NOT_READY = {"no_label", "no_image", "missing_image", "unreadable_image", "unknown_class", "lone_class"}


@dataclass
class Checked:
    cases: list[SheetCase]
    problems: list[Problem]
    summary: Summary

    @property
    def errors(self) -> int:
        return sum(problem.action == "stop" for problem in self.problems)


def check_sheet(sheet: Sheet, params: Params, store: ImageStore) -> Checked:
    return _Inspection(sheet, params, store).run()


class _Inspection:
    def __init__(self, sheet: Sheet, params: Params, store: ImageStore) -> None:
        self.sheet, self.columns, self.params, self.store = sheet, sheet.columns, params, store
        self.rows = rows_by_case(sheet.entries)
        self.cases = join_cases(sheet, params.data.max_views)
        self.problems: list[Problem] = []
        self.skipped: set[str] = set()
        self.held_back: set[str] = set()
        self.cases_of_skipped_images: list[SheetCase] = []

    def run(self) -> Checked:
        self._check_rows()
        self._check_images()
        self._check_cases()
        self._check_classes()
        kept = self._kept()
        names = class_names(kept)
        counts = Counter(key for case in kept for key in set(map(class_key, case.labels or ())))
        summary = Summary(
            synthetic=self.params.synthetic,
            task="multi-label" if self.columns.labels else "single-label",
            cases=len(kept),
            patients=len({patient_key(case.patient_id) for case in kept}),
            images=sum(len(row.pictures) for case in kept for row in self.rows[case.id])
            - sum(map(self._is_kept, self.cases_of_skipped_images)),
            reports=sum(bool(case.report) for case in kept),
            views={name: len(slots) for name, slots in self.cases[0].views.items()},
            label_counts={name: counts[key] for key, name in names.items()},
            has_patient_column=bool(self.columns.patient),
            skipped_cases=len(self.skipped),
            held_back_cases=len(self.held_back - self.skipped),
            problem_counts=Counter(problem.kind for problem in self.problems),
        )
        return Checked(kept, self.problems, summary)

    def _kept(self) -> list[SheetCase]:
        return [case for case in self.cases if self._is_kept(case)]

    def _is_kept(self, case: SheetCase) -> bool:
        return case.id not in self.skipped and case.id not in self.held_back

    def _apply(self, records: list[dict[str, Any]], suite: list[rules.Rule]) -> list[tuple[int, str]]:
        """Record the problems and the cases to skip. Returns each failing record's place and action."""
        frame = pd.DataFrame(records)
        frame = frame.assign(**{k: v for k, v in _column_names(self.columns).items() if k not in frame})
        actions = []
        for place, problem in rules.broken_rules(frame, suite):
            problem.action = getattr(self.params.data.on_problem, problem.kind, problem.action)
            if problem.action == "stop" and problem.kind in NOT_READY and self.sheet.expected_classes is not None:
                problem.action = "hold_back"
            if problem.action in ("skip_case", "hold_back"):
                left_out = self.skipped if problem.action == "skip_case" else self.held_back
                left_out.update(records[place].get("members") or [records[place]["case_id"] or ""])
            self.problems.append(problem)
            actions.append((place, problem.action))
        return actions

    def _check_rows(self) -> None:
        columns, records = self.columns, []
        label_column = _column_names(columns)["label_column"]
        for case_id, rows in self.rows.items():
            conflict = next(self._conflicts(rows), (None, None)) if case_id and len(rows) > 1 else (None, None)
            for row in rows:
                once = f"case id {case_id!r}" if case_id else None
                if columns.path and once:
                    once = f"image {row.pictures[0].cell!r} of {once}" if row.pictures else None
                records.append(
                    {
                        "sheet": row.sheet,
                        "row": row.row,
                        "case_id": case_id or None,
                        "patient_id": row.patient_id if columns.patient not in (None, "", columns.case) else "",
                        "once": once,
                        "once_column": columns.path or columns.case or _column_names(columns)["image_column"],
                        "differs_column": conflict[0],
                        "differs": conflict[1] if row is rows[-1] else None,
                        "label_column": row.label_fault[0] if row.label_fault else label_column,
                        "label_fault": repr(row.label_fault[1]) if row.label_fault else None,
                        "no_modality": any(not picture.modality for picture in row.pictures),
                    }
                )
        self._apply(records, rules.row_rules())

    def _conflicts(self, rows: list[Entry]) -> Iterator[tuple[str, str]]:
        names = _column_names(self.columns)
        readings: dict[str, Callable[[Entry], str]] = {
            "label_column": lambda row: (
                ";".join(sorted(set(map(class_key, row.labels or ())))) or ("" if row.labels is None else "no finding")
            ),
            "patient_column": lambda row: patient_key(row.patient_id),
            "split_column": lambda row: row.split,
            "report_column": lambda row: row.report,
        }
        for role, read in readings.items():
            values = {value: row.row for row in rows if (value := read(row))}
            if len(values) > 1:
                yield names[role], ", ".join(f"{value[:40]!r} (row {row})" for value, row in values.items())

    def _check_images(self) -> None:
        """Every listed file must exist; only the frames that the model will see are decoded."""
        used = [(case, picture) for case in self.cases for picture in case.pictures if picture.path]
        missing = [(c, p) for c in self.cases for row in self.rows[c.id] for p in row.pictures if not p.path]
        faults = self.store.add(picture for _, picture in used)
        known = self.store.known_facts()
        pairs = [(case, p, known.get(self.store.key(p))) for case, p in used] + [(c, p, None) for c, p in missing]
        colour: dict[str, list[bool]] = defaultdict(list)
        owners: dict[str, dict[str, Picture]] = defaultdict(dict)
        for case, picture, facts in pairs:
            if facts and not facts.blank:
                colour[picture.modality].append(facts.colour)
                owners[facts.pixels].setdefault(patient_key(case.patient_id), picture)
        grey = {name for name, flags in colour.items() if name in GREY_MODALITIES or sum(flags) < len(flags) / 5}
        records = []
        for case, picture, facts in pairs:
            owner, first = next(iter(owners.get(facts.pixels, {}).items() if facts else ()), (None, picture))
            is_twin = owner is not None and owner != patient_key(case.patient_id)
            records.append(
                {
                    "case_id": case.id,
                    **{name: getattr(picture, name) for name in ("sheet", "row", "column", "cell", "modality")},
                    "missing": picture.fault or None,
                    "unreadable": faults.get(self.store.key(picture)),
                    "blank": bool(facts and facts.blank),
                    "colour_in_grey": bool(facts and facts.colour and not facts.blank and picture.modality in grey),
                    "twin": repr(first.cell) + (f" (row {first.row})" if first.row else "") if is_twin else None,
                }
            )
        for place, action in self._apply(records, rules.image_rules()):
            if action == "skip_image":
                case, picture, _ = pairs[place]
                slots = case.views.get(picture.modality, [])
                slots[:] = [None if slot is picture else slot for slot in slots]
                self.cases_of_skipped_images.append(case)

    def _check_cases(self) -> None:
        cases = [case for case in self._kept() if case.id]
        limits = self.params.reports
        spellings, sides = defaultdict(set), defaultdict(set)
        for case in cases:
            for row in self.rows[case.id]:
                spellings[patient_key(row.patient_id)].add(row.patient_id)
            sides[patient_key(case.patient_id)].add(case.split)
        records = []
        for case in cases:
            key, rows = patient_key(case.patient_id), self.rows[case.id]
            own_sides = sorted(sides[key] & {"train", "val", "test"}) if key else []
            report = clean_report(case, limits) if limits.max_sentences else ""
            records.append(
                {
                    "sheet": case.sheet,
                    "row": case.row,
                    "case_id": case.id,
                    "patient_id": case.patient_id if key else None,
                    "labelled": case.labels is not None or any(row.label_fault for row in rows) or None,
                    "images": sum(1 for _ in case.pictures),
                    "other_spelling": min(spellings[key] - {case.patient_id}, default=None),
                    "split": case.split,
                    "sides": " and ".join(own_sides) if len(own_sides) > 1 else None,
                    "sentences": len(sentences_of(report, limits.max_words)),
                }
            )
        self._apply(records, rules.case_rules(bool(self.columns.split), limits.max_sentences))

    def _check_classes(self) -> None:
        kept, members = self._kept(), defaultdict(list)
        for case in kept:
            for key in set(map(class_key, case.labels or ())):
                members[key].append(case)
        records, expected = [], set(map(class_key, self.sheet.expected_classes or ()))
        for key, name in class_names(kept).items():
            parts = LIST_SEPARATOR.split(name)
            patients = len({patient_key(case.patient_id) for case in members[key]})
            records.append(
                {
                    "sheet": members[key][0].sheet,
                    "row": members[key][0].row,
                    "members": [case.id for case in members[key]],
                    "name": name,
                    "combined": len(parts) > 1 and all(class_key(part) in members for part in parts),
                    "unknown": bool(expected) and key not in expected,
                    "patients": patients,
                    "patients_if_several": patients if patients > 1 else float("nan"),
                }
            )
        self._apply(records, rules.class_rules(len(self.params.split.folds)))


def _column_names(columns: Columns) -> dict[str, str]:
    names = {f"{role}_column": getattr(columns, role) or role for role in ("case", "patient", "split", "report")}
    return names | {
        "modality_column": columns.modality or "modality",
        "label_column": columns.label or ", ".join(columns.labels),
        "image_column": columns.path or next(iter(columns.modalities.values()))[0],
    }
