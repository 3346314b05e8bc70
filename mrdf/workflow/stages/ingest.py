"""Read the sheet and hash its images. This runs every time, since DVC cannot watch files outside the workspace."""

import json
import os
from pathlib import Path

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.files import digest_of, write_text
from mrdf.data import phantom
from mrdf.data.images.image_store import add_digests
from mrdf.data.sheets.reader import Sheet, read_sheets

UNATTENDED = "MRDF_UNATTENDED_CLASSES"


def run(params: Params) -> None:
    sheet = ingest(params)
    # In the stage's output, so that DVC checks the data again when a person takes over.
    sheet.expected_classes = json.loads(os.environ.get(UNATTENDED, "null"))
    sheet.save(paths.SHEET)


def ingest(params: Params) -> Sheet:
    sheet = read_sheets(params.data, params.data.sheet or str(_phantom_sheet(params)))
    add_digests((picture for entry in sheet.entries for picture in entry.pictures), paths.CACHE / "digests.json")
    return sheet


def _phantom_sheet(params: Params) -> Path:
    sheet, stamp = paths.PHANTOM / "cases.csv", paths.PHANTOM / ".drawn"
    wanted = digest_of(params.phantom, Path(phantom.__file__).read_text(encoding="utf-8"))
    if not (sheet.exists() and stamp.exists() and stamp.read_text() == wanted):
        stamp.unlink(missing_ok=True)
        phantom.write_phantom(paths.PHANTOM, params.phantom)
        write_text(stamp, wanted)
    return sheet
