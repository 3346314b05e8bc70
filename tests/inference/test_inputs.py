from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mrdf.config.data_params import Columns
from mrdf.core.errors import InputError
from mrdf.data.case import Case, View
from mrdf.data.sheets.table_files import Table
from mrdf.inference.inputs import arrange_for, cases_from_sheet, cases_from_table, table_from_frame
from mrdf.inference.single_case import case_from_files
from tests.data.images.files import GREY
from tests.data.sheets.test_dicom_folder import EXPORT, OCT, save, typed
from tests.helpers import save_fundus, write_rows


def model(views, frame=None, **columns):
    columns = Columns(**columns)
    return SimpleNamespace(
        layout=SimpleNamespace(views=views),
        columns=columns,
        images=SimpleNamespace(frame=frame),
        view_names=lambda name: columns.modalities.get(name) or [f"{name}_{n + 1}" for n in range(views[name])],
        is_sequence=lambda name: name not in columns.modalities,
    )


WIDE = model({"cfp": 1, "ffa": 2}, modalities={"cfp": ["cfp"], "ffa": ["ffa_1", "ffa_2"]})
LONG = model({"ffa": 3}, case="case_id", modality="modality", path="path")


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(12):
        Path(f"{number}.png").touch()


def cells(case):
    return {modality: [view and view.cell for view in slots] for modality, slots in case.views.items()}


def read(manifest, *rows):
    return cases_from_sheet(manifest, write_rows(Path("new.csv"), rows), None, "utf-8")


def test_paths_bytes_and_views_fill_the_named_slots():
    case = case_from_files(WIDE, {"CFP": b"abc", "ffa": [None, View("", content=b"de", cell="late.png")]}, "a")
    assert cells(case) == {"cfp": ["the CFP image"], "ffa": [None, "late.png"]}
    assert [(view.modality, view.source.read()) for view in case.images] == [("cfp", b"abc"), ("ffa", b"de")]
    assert next(case_from_files(WIDE, {"ffa_2": "1.png"}, "a").images).source == Path("1.png")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"oct": "1.png"}, "takes no 'oct'"),
        ({"cfp": "gone.png"}, "no image at gone.png"),
        ({"ffa": ["1.png"] * 3}, "at most 2"),
        ({"ffa": ["1.png"], "ffa_1": "2.png"}, "ffa_1 was given twice"),
        ({"cfp": 7}, "cfp takes a path.*not int"),
        ({"ffa": [["1.png"]]}, "not list"),
        ({"ffa": {"1.png"}}, "not set"),
        ({1: "1.png"}, "takes no 1"),
        (None, "dict with the keys cfp, ffa, not NoneType"),
        (GREY, "not ndarray"),
    ],
)
def test_files_that_do_not_fit_are_refused(files, message):
    with pytest.raises(InputError, match=message):
        case_from_files(WIDE, files, "a")


@pytest.mark.parametrize(
    ("manifest", "columns", "expected"),
    [
        (WIDE, ["FFA 2", "ffa_1"], ["1", "0"]),
        (WIDE, ["ffa_1", None, "ffa_3"], ["0", None]),
        (WIDE, [None, "late"], [None, "1"]),
        (WIDE, ["path"] * 5, ["0", "4"]),
        (WIDE, ["ffa_1"] * 3, ["1", None]),
        (WIDE, ["ffa_1", "ffa_1", "ffa_1", "ffa_2"], ["1", "3"]),
        (LONG, ["path"] * 5, ["0", "2", "4"]),
        (LONG, [None, "late"], ["1", None, None]),
        (LONG, [f"ffa_{n + 1}" for n in range(5)], ["0", "2", "4"]),
    ],
)
def test_views_go_by_column_name_or_else_in_order(manifest, columns, expected):
    views = [column and View("ffa", column=column, cell=str(n)) for n, column in enumerate(columns)]
    arranged = arrange_for(manifest, Case("a", {"ffa": views, "oct": [View("oct")]}, labels={"label": ["DR"]}))
    assert cells(arranged)["ffa"] == expected
    assert (list(arranged.views), arranged.labels) == (list(manifest.layout.views), {"label": ["DR"]})
    assert arrange_for(manifest, arranged) == arranged


def test_a_wide_sheet_says_what_is_absent_unused_or_missing(capsys):
    header = ["case_id", "CFP", "ffa_2", "ffa_3", "scan", "notes"]
    good, bad = read(WIDE, header, ["a", "0.png", "1", "2.png", "3.png", "fine"], ["b", "gone.png", "", "", "", ""])
    assert (cells(good), good.fault) == ({"cfp": ["0.png"], "ffa": [None, "1"]}, "")
    assert bad.fault.startswith("row 3, column cfp: 'gone.png' was not found")
    said = capsys.readouterr().err
    assert "not used: ffa_3, scan." in said
    assert "no column ffa_1" in said


def test_a_long_sheet_is_joined_ordered_and_sampled(capsys):
    rows = [["a", "FFA", f"{n}.png"] for n in (10, 2, 1, 11, 3)]
    rows += [["a", "oct", "gone.png"], ["", "ffa", "0.png"], ["b", "ffa", "0.png"], ["b", "", "1.png"]]
    cases = cases_from_table(LONG, Table("t", ["case_id", "modality", "path"], enumerate(rows, 1)), Path())
    assert cells(cases[0]) == {"ffa": ["1.png", "3.png", "11.png"]}
    assert [case.fault for case in cases] == ["", "row 7: the case id is blank", "row 9: the modality is blank"]
    assert "not used: oct." in capsys.readouterr().err


VOLUME = np.stack([GREY[:8, :8]] * 9)


def test_a_second_left_eye_never_fills_the_right_eyes_slot():
    both = model({"cfp": 2}, modalities={"cfp": ["Left-Fundus", "Right-Fundus"]})
    rows = [["a", "cfp", f"{number}.png", eye] for number, eye in enumerate("RLL")]
    (case,) = read(both, ["case_id", "modality", "path", "eye"], *rows)
    assert cells(case)["cfp"] == ["2.png", "0.png"]


def test_a_template_is_no_missing_column(capsys):
    templated = model({"cfp": 1}, modalities={"cfp": ["cfp"]}, templates={"cfp": "{id}.png"})
    (case,) = read(templated, ["id", "age"], ["3", "60"])
    assert cells(case)["cfp"] == ["3.png"] and not capsys.readouterr().err


def frames(case, modality):
    return [view and view.frame for view in case.views[modality]]


@pytest.mark.parametrize("read_as", [str, Path.read_bytes])
def test_a_multi_frame_file_is_a_sampled_sequence(read_as):
    tiff = Path("loop.tif")
    Image.fromarray(GREY).save(tiff, save_all=True, append_images=[Image.fromarray(GREY)] * 8)
    for file in map(read_as, (tiff, save("loop", VOLUME))):
        assert frames(case_from_files(LONG, file, ""), "ffa") == [1, 5, 9]
        assert frames(case_from_files(WIDE, {"ffa": file}, ""), "ffa") == [1, 9]
        assert frames(case_from_files(WIDE, {"ffa_2": file}, ""), "ffa") == [None, 5]
        assert sum(1 for _ in case_from_files(model({"ffa": 3}, frame="middle"), file, "").images) == 1
    (case,) = read(LONG, ["case_id", "modality", "path"], ["a", "ffa", "loop.tif"])
    assert frames(case, "ffa") == [1, 5, 9]
    with Image.open(tiff) as image:
        image.seek(4)
        assert next(case_from_files(LONG, image, "").images).source.tell() == 4


def test_the_tags_of_one_cases_files_give_its_eye_and_refuse_two_patients():
    right, left, other = save("r"), save("l", ImageLaterality="L"), save("o", PatientID="P2")
    assert case_from_files(WIDE, {"cfp": right.read_bytes(), "ffa": [GREY]}, "").groups == {"eye": "right"}
    assert case_from_files(WIDE, {"cfp": right, "ffa": left}, "").groups == {"eye": "both"}
    assert case_from_files(WIDE, {"cfp": "1.png"}, "").groups == {}
    with pytest.raises(InputError, match="export/r and export/o are of different patients"):
        case_from_files(WIDE, {"cfp": right, "ffa": other}, "")


def test_a_sheet_gives_the_eye_and_never_joins_two_patients():
    rows = [["a", "7", "OS"], ["a", "", ""], ["b", "7", "L"], ["b", "7", "R"], ["c", "7", ""], ["c", "8", ""]]
    cases = read(LONG, ["case_id", "patient_id", "eye", "modality", "path"], *([*row, "ffa", "0.png"] for row in rows))
    assert [case.groups for case in cases] == [{"eye": "left"}, {"eye": "both"}, {"eye": ""}]
    assert ["different patients" in case.fault for case in cases] == [False, False, True]


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (WIDE, {"cfp": ["c"], "ffa": ["f3", "f0"]}),
        (LONG, {"ffa": ["f3", "f1", "f0"]}),
        (model({"CFP": 1}, modalities={"CFP": ["photo"]}), {"CFP": ["c"]}),
        (model({"oct": 2}, case="exam", modality="type", path="file"), {"oct": ["v", "v"]}),
        (model({"image": 1}, modalities={"image": ["image"]}), {"image": ["c"]}),
        (model({"cfp": 2}, modalities={"cfp": ["Left-Fundus", "Right-Fundus"]}), {"cfp": [None, "c"]}),
        (model({"彩照": 1, "FA": 1, "macular_oct": 1}), {"彩照": ["c"], "FA": ["f1"], "macular_oct": ["v"]}),
        (model({"faf": 1}, modalities={"faf": ["faf"]}), {"faf": [None]}),
    ],
)
def test_an_export_fits_a_model_of_any_layout(manifest, expected, capsys):
    save("c", AccessionNumber="007"), save("v", VOLUME, **OCT), save_fundus(EXPORT / "preview.png")
    for number in range(4):
        save(f"f{number}", AcquisitionTime=f"10{9 - number:02}", **typed("FA"))
    (case,) = cases_from_sheet(manifest, EXPORT, None, "utf-8")
    assert (cells(case), case.fault) == (expected, "")
    assert case.groups == {"patient_id": "P1", "accession_number": "007", "eye": "right"}
    assert "(not DICOM):\n  preview.png" in capsys.readouterr().err


def test_a_folder_of_ordinary_images_has_a_case_for_each():
    single = model({"cfp": 1}, modalities={"cfp": ["cfp"]})
    save_fundus(EXPORT / "a.png"), save_fundus(EXPORT / "more/b.png")
    cases = cases_from_sheet(single, EXPORT, None, "utf-8")
    assert [(case.id, case.groups) for case in cases] == [("a.png", {}), ("more/b.png", {})]
    with pytest.raises(InputError, match="several images a case"):
        cases_from_sheet(WIDE, EXPORT, None, "utf-8")
    save("c.dcm")
    cases = cases_from_sheet(single, EXPORT, None, "utf-8")
    assert [(*cells(case)["cfp"], case.groups["eye"]) for case in cases] == [
        *(("c.dcm", "right"), ("a.png", ""), ("more/b.png", ""))
    ]


def test_file_names_give_the_eye_and_a_modality_may_be_spelled_otherwise():
    single = model({"CFP": 1}, case="exam", modality="type", path="file")
    save_fundus(EXPORT / "10_left.png"), save_fundus(EXPORT / "11.png")
    assert [case.groups for case in cases_from_sheet(single, EXPORT, None, "utf-8")] == [{"eye": "left"}, {"eye": ""}]
    (case,) = read(single, ["case_id", "cfp"], ["a", "export/10_left.png"])
    assert (cells(case), case.groups) == ({"CFP": ["export/10_left.png"]}, {"eye": "left"})


def test_a_frames_cells_become_exact_text():
    ids = pd.Index([10**17 + 1, 10**17 + 2], name="case_id")
    table = table_from_frame(pd.DataFrame({"view": [1.0, None], "path": [Path("1.png"), pd.NA]}, ids))
    assert table.header == ["case_id", "view", "path"]
    assert table.rows == [(1, ["100000000000000001", "1", "1.png"]), (2, ["100000000000000002", "", ""])]
    with pytest.raises(InputError, match="column 'cfp' holds ndarray"):
        table_from_frame(pd.DataFrame({"cfp": [GREY, GREY[1:]]}))
