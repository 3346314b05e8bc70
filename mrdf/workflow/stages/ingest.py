"""Read the sheet and the reviews, and hash the images. This runs every time, since DVC cannot watch those files."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import Record, digest_of, file_digests, write_text
from mrdf.data import phantom
from mrdf.data.case import Case
from mrdf.data.forgotten import Forgotten
from mrdf.data.records import Records
from mrdf.data.sheets.join import with_all_patient_ids
from mrdf.data.sheets.reader import Sheet, read_sheets
from mrdf.data.sheets.reviewed import add_reviews

# JSON: the champion's classes by target. Empty if there is no champion.
UNATTENDED = "MRDF_UNATTENDED_CLASSES"
ROWS_AT_A_TIME = 10_000
DIGESTS = paths.CACHE / "digests.json"


class SheetStamp(Record):
    """Tells DVC that the data changed. It has no case data, since the reports are not cleaned yet."""

    format: int = 2
    digest: str
    expected_classes: dict[str, list[str]] | None
    """Kept here so that DVC checks the data again when a person takes over."""
    last_review: int = 0
    """Doctors go on reviewing during a run, and their later decisions wait for the next."""


def run(params: Params) -> None:
    last_review, expected = (
        Records.of_workspace().last_decision_number(),
        json.loads(os.environ.get(UNATTENDED, "null")),
    )
    digest = sheet_digest(read_data(params, last_review))
    SheetStamp(digest=digest, expected_classes=expected, last_review=last_review).save(paths.SHEET)


def read_data(params: Params, last_review: int | None = None) -> Sheet:
    """The workspace's sheet with the doctors' reviews and each image's digest, less the patients who are forgotten."""
    sheet, forgotten = read_own_sheets(params), Forgotten.read()
    # Reviews of the phantom's model are not real data, nor the other way round.
    reviews = [
        review
        for review in Records.of_workspace().reviews(last_review)
        if review.answer.model.rpartition("/")[0].endswith("-synthetic") == params.synthetic
    ]
    # First by id, so that not even their files' names are noted.
    left_out = _leave_out(sheet, forgotten)
    hash_images([*sheet.rows, *(review.case for review in reviews)], DIGESTS)
    add_reviews(sheet, reviews, params.data.rename_classes, params.evaluation.ungradable)
    if left_out := left_out + _leave_out(sheet, forgotten):
        sheet.warnings[f"{left_out:,} cases are of forgotten patients, and are left out"] = sheet.sources[0].name
    if not sheet.rows:
        raise InputError("Every case is of a forgotten patient, or was marked ungradable. Add cases.")
    return sheet


def read_own_sheets(params: Params) -> Sheet:
    return read_sheets(params.data, params.data.sheet or str(_phantom_sheet(params)))


def _leave_out(sheet: Sheet, forgotten: Forgotten) -> int:
    if not forgotten.patients:
        return 0
    before = {row.id for row in sheet.rows}
    by_image = {row.id for row in sheet.rows if forgotten.has("", (view.digest for view in row.images))}
    rows = with_all_patient_ids(sheet)
    sheet.rows = [row for row, patient_ids in rows if not (row.id in by_image or any(map(forgotten.has, patient_ids)))]
    return len(before - {row.id for row in sheet.rows})


def hash_images(cases: Iterable[Case], memo: Path) -> None:
    views = [view for case in cases for view in case.images if view.path]
    digests = file_digests(dict.fromkeys(view.path for view in views), memo)
    for view in views:
        if isinstance(digest := digests[view.path], OSError):
            view.path, view.fault = "", f"cannot be opened ({digest.strerror})"
        else:
            view.digest = digest


def sheet_digest(sheet: Sheet) -> str:
    digest, adapter = hashlib.sha256(), TypeAdapter(list[Case])
    for start in range(0, len(sheet.rows), ROWS_AT_A_TIME):
        digest.update(adapter.dump_json(sheet.rows[start : start + ROWS_AT_A_TIME]))
    return digest_of(digest.hexdigest(), sheet.columns, sheet.warnings, [vars(source) for source in sheet.sources])


def _phantom_sheet(params: Params) -> Path:
    sheet, stamp = paths.PHANTOM / "cases.csv", paths.PHANTOM / ".drawn"
    wanted = digest_of(params.phantom, Path(phantom.__file__).read_text(encoding="utf-8"))
    if not (sheet.exists() and stamp.exists() and stamp.read_text() == wanted):
        stamp.unlink(missing_ok=True)
        phantom.write_phantom(paths.PHANTOM, params.phantom)
        write_text(stamp, wanted)
    return sheet
