"""The tables of cases that MRDF wrote in a workspace. Only a forgotten patient's rows are taken out of them."""

import csv
import json
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import as_cell, read_json, replacing, write_text
from mrdf.data.case import Case
from mrdf.inference.results import require_replaceable

OF_STAGES = (paths.LEFT_OUT, paths.SPLITS_TABLE, paths.CROSS_VALIDATED, paths.HOLDOUT_TABLE, paths.SUSPECT_LABELS)
# What `mrdf evaluate` writes into its folder.
OF_EVALUATE = {"predictions.csv", "metrics.json"}
NOT_SEARCHED = {".venv", "objects", "node_modules", "__pycache__"}


@dataclass
class CaseTable:
    path: Path
    rows: list[dict[str, object]]

    @classmethod
    def read(cls, path: Path) -> CaseTable:
        if path.suffix.lower() == ".json":
            return cls(path, read_json(path))
        csv.field_size_limit(2**31 - 1)
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            return cls(path, list(csv.DictReader(file)))

    def cases(self) -> list[Case]:
        return [Case(_text(row.get("case_id")), patient_id=_text(row.get("patient_id"))) for row in self.rows]

    def remove(self, is_removed: Callable[[Case], bool]) -> None:
        kept = [row for row, case in zip(self.rows, self.cases(), strict=True) if not is_removed(case)]
        if len(kept) == len(self.rows):
            return
        if self.path.suffix.lower() == ".json":
            write_text(self.path, "[" + ",".join("\n" + json.dumps(row, ensure_ascii=False) for row in kept) + "\n]\n")
            return
        with (
            replacing(self.path) as scratch,
            scratch.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            csv.writer(file, lineterminator="\n").writerows([self.rows[0], *(row.values() for row in kept)])


def workspace_files() -> Iterator[Path]:
    """Links are not followed, so nothing outside the workspace is among them."""
    for folder, inside, names in os.walk(os.curdir):
        inside[:] = [name for name in inside if name not in NOT_SEARCHED]
        yield from (path for name in names if (path := Path(folder, name)).is_file() and not path.is_symlink())


def evaluation_folders(files: Collection[Path]) -> set[Path]:
    pages = (path for path in files if path.name == paths.STUDY_PAGE.name)
    return {page.parent for page in pages if all(page.with_name(name).exists() for name in OF_EVALUATE)}


def case_tables(files: Collection[Path]) -> list[CaseTable]:
    """A file of predictions to which the user has added a column is the user's, and is not among them."""
    evaluations = evaluation_folders(files)
    of_evaluate = {*OF_EVALUATE, *(path.name for path in OF_STAGES)} - {"metrics.json"}
    return [
        CaseTable.read(path)
        for path in files
        if path in OF_STAGES or (path.parent in evaluations and path.name in of_evaluate) or _holds_predictions(path)
    ]


def _holds_predictions(path: Path) -> bool:
    if path.suffix.lower() in (".csv", ".json"):
        with suppress(InputError, OSError), path.open("rb") as file:
            if file.read(32).startswith((b"case_id,", b'[\n{"case_id": ')):
                require_replaceable(path)
                return True
    return False


def _text(cell: object) -> str:
    """Without the quote that keeps a spreadsheet from running it."""
    text = str(cell or "")
    return text[1:] if as_cell(text[1:]) == text != text[1:] else text
