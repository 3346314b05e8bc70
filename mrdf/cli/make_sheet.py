"""sheet. It works in the base install."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mrdf.core.errors import InputError
from mrdf.core.terminal import say


def sheet(
    folder: Annotated[Path, Argument(metavar="DIR", help="A camera's or a PACS's export.")],
    out: Annotated[Path, Option(metavar="FILE", help="A new .csv file.")],
) -> None:
    """Write a long sheet from DICOM tags, with a case for each patient, study and eye, and no labels yet."""
    from mrdf.core.files import as_cell, write_csv
    from mrdf.data.sheets.dicom_folder import COLUMNS, export_folder, read_export

    folder = export_folder(folder)
    if not folder.is_dir():
        raise InputError(f"There is no folder at {folder}.")
    if out.suffix.lower() != ".csv":
        raise InputError(f"--out must end in .csv, not {out.name}.")
    _require_new(out)
    export = read_export(folder, out.parent)
    for note in export.notes():
        say(note)
    rows = [row[: len(COLUMNS)] for _, row in export.table.rows]
    if not rows:
        raise InputError(f"{folder} has no DICOM fundus photograph or OCT scan that can be used.")
    _require_new(out)
    # A space keeps Excel from running an id as a formula. Unlike an apostrophe, it is gone once the sheet is read.
    write_csv(out, COLUMNS, ([cell if as_cell(cell) == cell else f" {cell}" for cell in row] for row in rows))
    case_ids, patients, _, modalities, *_ = zip(*rows, strict=True)
    counts = ", ".join(f"{count:,} {modality}" for modality, count in sorted(Counter(modalities).items()))
    num_patients = len(set(patients) - {""})
    say(f"{out}: {len(set(case_ids)):,} cases of {num_patients:,} patients, in {len(rows):,} rows ({counts})")
    say(f"Fill in `label` on a row of each case, then run: mrdf init DIR --sheet {out}")


def _require_new(out: Path) -> None:
    if out.exists() or out.is_symlink():
        raise InputError(f"{out} exists, and someone may have filled in its labels. Give another file.")
