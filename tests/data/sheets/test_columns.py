from pathlib import Path

import pytest

from mrdf.config.data_params import Columns
from mrdf.core.errors import InputError
from mrdf.data.sheets.columns import columns_to_predict
from mrdf.data.sheets.rows import read_rows
from mrdf.data.sheets.table_files import Table

WIDE = Columns(case="编号", modalities={"cfp": ["彩照"]})
LONG = Columns(case="exam", modality="type", path="file")
NAMED = Columns(modalities={"cfp": ["cfp"]}, templates={"cfp": "RET{id:03}OD.png"})
EYES = Columns(case="patient_id", modality="modality", path="file", by_eye=True, templates={"modality": "cfp"})
STANDARD = {"case_id": "a", "patient_id": "p", "eye": "OD", "modality": "CFP", "path": "x"}


@pytest.mark.parametrize(
    ("training", "cells", "expected"),
    [
        (WIDE, {"编号": "a", "彩照": "x"}, ("a", "a", "", "cfp", "x")),
        (WIDE, STANDARD, ("a", "p", "right", "cfp", "x")),
        (WIDE, {"case_id": "a", "path": "x"}, ("a", "a", "", "cfp", "x")),
        (LONG, {"exam": "a", "type": "oct", "file": "x"}, ("a", "a", "", "oct", "x")),
        (LONG, {"exam": "a", "ffa_2": "x"}, ("a", "a", "", "ffa", "x")),
        (LONG, {"exam": "a", "red free 2": "x.png"}, ("a", "a", "", "red free", "x.png")),
        (Columns(case="exam", path="file"), {"exam": "a", "cfp": "x"}, ("a", "a", "", "image", "x")),
        (Columns(case="exam", path="file"), STANDARD, ("a", "p", "right", "image", "x")),
        (NAMED, {"id": "#7"}, ("RET007OD.png", "RET007OD.png", "right", "cfp", "RET007OD.png")),
        (NAMED, {"id": "#7", "cfp": "x"}, ("x", "x", "", "cfp", "x")),
        (EYES, {"patient_id": "7", "file": "7_l1"}, ("7_left", "7", "left", "cfp", "7_l1")),
        (EYES, STANDARD, ("a", "p", "right", "cfp", "x")),
        (Columns(sequences={"oct": ["scan"]}), {"scan": "x"}, ("x", "x", "", "oct", "x")),
    ],
)
def test_a_sheet_to_predict_has_the_training_headers_or_the_standard_ones(training, cells, expected):
    table = Table("t", list(cells), [(2, list(cells.values()))])
    (case,) = read_rows(table, columns_to_predict(table, training), Path())
    (view,) = case.images
    assert (case.id, case.patient_id, case.eye, view.modality, view.cell) == expected


@pytest.mark.parametrize(("training", "header"), [(WIDE, ["photo"]), (LONG, ["case_id", "path"]), (WIDE, ["path"])])
def test_a_sheet_of_neither_layout_is_refused(training, header):
    with pytest.raises(InputError, match="lacks the columns"):
        columns_to_predict(Table("t", header, []), training)


def test_a_model_of_one_eye_refuses_a_patients_images_of_unknown_eyes():
    table = Table("t", ["patient_id", "file"], [(2, ["7", "x"])])
    (case,) = read_rows(table, columns_to_predict(table, EYES), Path())
    assert case.fault.startswith("row 2: a case is one eye")


@pytest.mark.parametrize(
    ("names", "expected"), [(["Early", "Late"], "Late"), (["Left", "Right"], "Right"), (["a", "b"], "path")]
)
def test_a_long_row_finds_its_slot_in_a_wide_model_by_its_view_or_its_eye(names, expected):
    table = Table("t", [*STANDARD, "view"], [(2, [*STANDARD.values(), "late"])])
    (case,) = read_rows(table, columns_to_predict(table, Columns(modalities={"cfp": names})), Path())
    assert [view.column for view in case.images] == [expected]
