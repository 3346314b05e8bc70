"""Read the sheet and hash its images. This runs every time, since DVC cannot watch files outside the workspace."""

import hashlib
import json
import os
from pathlib import Path

from pydantic import TypeAdapter

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import Record, digest_of, file_digests, write_text
from mrdf.data import phantom
from mrdf.data.case import Case
from mrdf.data.sheets.reader import Sheet, read_sheets

# JSON: the champion's classes by target. Empty if there is no champion.
UNATTENDED = "MRDF_UNATTENDED_CLASSES"
ROWS_AT_A_TIME = 10_000


class SheetStamp(Record):
    """Tells DVC that the data changed. It has no case data, since the reports are not cleaned yet."""

    format: int = 2
    digest: str
    expected_classes: dict[str, list[str]] | None
    """Kept here so that DVC checks the data again when a person takes over."""


def run(params: Params) -> None:
    sheet, expected = read_data(params), json.loads(os.environ.get(UNATTENDED, "null"))
    SheetStamp(digest=sheet_digest(sheet), expected_classes=expected).save(paths.SHEET)


def read_data(params: Params) -> Sheet:
    """The workspace's sheet, with each image's digest."""
    sheet = read_sheets(params.data, params.data.sheet or str(_phantom_sheet(params)))
    views = [view for row in sheet.rows for view in row.images if view.path]
    digests = file_digests(dict.fromkeys(view.path for view in views), paths.CACHE / "digests.json")
    for view in views:
        if isinstance(digest := digests[view.path], OSError):
            view.path, view.fault = "", f"cannot be opened ({digest.strerror})"
        else:
            view.digest = digest
    return sheet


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
