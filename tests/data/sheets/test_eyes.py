from pathlib import Path

import pytest

from mrdf.config.data_params import Columns, DataParams
from mrdf.core.errors import InputError
from mrdf.data.case import Case
from mrdf.data.sheets.eyes import eye_pairs, patient_and_eye, with_linked_patients
from mrdf.data.sheets.join import join_cases
from mrdf.data.sheets.reader import read_sheets
from mrdf.data.sheets.rows import NO_EYE


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sheet_of(text, **columns):
    Path("s.csv").write_text(text.replace(" / ", "\n"), encoding="utf-8")
    sheet = read_sheets(DataParams(columns=columns), "s.csv")
    # `mrdf init` stores the mapping, and every later run reads by it.
    stored = read_sheets(DataParams(columns=sheet.columns.model_dump()), "s.csv")
    assert (stored.rows, stored.columns) == (sheet.rows, sheet.columns)
    return sheet


def read(text, **columns):
    return [
        (case.id, case.patient_id, case.eye, *(view.cell for view in case.images), *case.labels.values())
        for case in join_cases(sheet_of(text, **columns), 8)
    ]


@pytest.mark.parametrize(
    ("name", "patient", "eye"),
    [
        ("10_left", "10", "left"),
        ("A7_OD", "A7", "right"),
        ("0012R", "0012", "right"),
        ("severe\\10_Right.JPEG", "10", "right"),
        ("RET002OS.jpg", "RET002", "left"),
        ("4_244_right_01", "4_244", "right"),
        ("1/1_l2.jpg", "1", "left"),
        ("1221_OI_f_1.jpg", "1221", "left"),
        ("p7 (left eye)", "p7", "left"),
        ("张三左眼", "张三", "left"),
        ("p7/OD.png", "p7", "right"),
        ("p7/fundus_left.png", "p7/fundus", "left"),
        *((name, "", "") for name in ("c001", "carl", "12_leftover", "x7r9", "ID-R12", "IMG_OD_0012", "left/1.jpg")),
    ],
)
def test_names_give_the_patient_and_the_eye(name, patient, eye):
    assert patient_and_eye(name, None) == (patient, eye)


@pytest.mark.parametrize(
    ("text", "columns", "patients"),
    [
        ("cfp,label / 7_left,a / 7_right,b / 8,a", {}, ["7", "7", "8"]),
        ("case_id,cfp,label / a,7L.png,a / b,7R.png,b", {}, ["7", "7"]),
        ("case_id,patient_id,cfp,label / 7L,7L,x,a / 7R,7R,y,b", {}, ["7", "7"]),
        ("case_id,patient_id,cfp,label / 7L,p,x,a / 7R,q,y,b", {}, ["p", "q"]),
        ("case_id,patient_id,cfp,label / p,p,7L,a / p2,p,x,b", {}, ["7", "7"]),
        ("case_id,path,label / a,1_L,a / a,2_L,a", {}, ["a"]),
        ("cfp,label / 7_left,a / 7_right,b", {"eye_pattern": ""}, ["7_left", "7_right"]),
        ("cfp,label / L-7,a / R-7,b", {"eye_pattern": r"(?P<eye>[LR])-(?P<patient>\d+)"}, ["7", "7"]),
    ],
)
def test_eyes_are_linked_unless_the_sheet_knows_the_patients(text, columns, patients):
    assert [case[1] for case in read(text, **columns)] == patients


def test_eyes_in_two_class_folders_are_linked():
    for name in ("classes/mild/7_left.png", "classes/none/7_right.png"):
        Path(name).parent.mkdir(parents=True)
        Path(name).touch()
    rows = join_cases(read_sheets(DataParams(), "classes"), 8)
    assert [(row.patient_id, row.eye) for row in rows] == [("7", "left"), ("7", "right")]


def test_a_name_that_many_cases_share_is_not_a_patient():
    sheet = sheet_of("case_id,cfp,label / " + " / ".join(f"{n},{n}/img1_L.jpg,a" for n in range(20)))
    assert len({case.patient for case in join_cases(sheet, 8)}) == 20
    assert "'img1' a patient of over 16 cases" in next(iter(sheet.warnings))


def test_a_column_of_one_eye_does_not_reach_the_other():
    cases = read("case_id,cfp_l,cfp_r,oct_l,label / 7,a,b,c,0", modalities={"cfp": ["cfp"], "oct": ["oct_l"]})
    assert [case[3:-1] for case in cases] == [("a", "c"), ("b",)]


def test_a_pattern_must_name_the_patient():
    with pytest.raises(ValueError, match="needs a group"):
        Columns(eye_pattern=r"(\d+)[LR]")


def test_patients_listed_before_eyes_were_linked_are_still_known():
    cases = [Case("c1", patient_id="8"), Case("c2", patient_id="9")]
    assert with_linked_patients(["mild/7_left.png", "c1"], cases, None) == {"mild/7_left.png", "c1", "7", "8"}


def test_an_eye_column_in_any_spelling():
    cells = ["L", "od", "O.S.", "Right eye", "左", "右眼", "OU", "", "1"]
    sheet = sheet_of("cfp,eye,label / " + " / ".join(f"x,{cell},a" for cell in cells))
    assert [row.eye for row in sheet.rows] == ["left", "right"] * 3 + [""] * 3
    assert ["first in row 10" in warning for warning in sheet.warnings] == [True]


def test_a_case_of_both_eyes_has_no_eye_unless_it_is_split():
    text = "case_id,eye,path,label / a,L,x,0 / a,R,y,0"
    assert read(text) == [("a", "a", "", "x", "y", ["0"])]
    eyes = [("a_left", "a", "left", "x", ["0"]), ("a_right", "a", "right", "y", ["0"])]
    assert read(text, by_eye=True) == read(text.replace("case_id", "patient_id")) == eyes


def test_pairs_of_columns():
    header = [
        "grade_os",
        "Grade OD",
        "left_eye_DR",
        "right_eye_DR",
        "左眼诊断",
        "右眼诊断",
        "VA (L)",
        "VA (R)",
        "label",
    ]
    assert list(eye_pairs([*header, "LeftText", "RightText", "l_only"])) == ["grade", "DR", "诊断", "VA", "Text"]


@pytest.mark.parametrize("label", ["grade", "grade_od,grade_os"])
@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("patient_id,path,grade_os,grade_od / 7,7L,1, / 7,7R,,2", {}),
        ("patient_id,path,grade_os,grade_od / 7,7L,1,2 / 7,7R,1,2", {}),
        ("patient_id,cfp,grade_os,grade_od / 7,7L,1, / 7,7R,,2", {"case": "patient_id"}),
        ("case_id,a_right,a_left,grade_os,grade_od / 7,7R,7L,1,2", {"modalities": {"cfp": ["a_right", "a_left"]}}),
        ("case_id,a_right,a_left,grade_os,grade_od / 7,7R,7L,1,2", {"modalities": {"cfp": ["a"]}}),
    ],
)
def test_a_label_for_each_eye_makes_each_eye_a_case(text, columns, label):
    expected = [("7_left", "7", "left", "7L", ["1"]), ("7_right", "7", "right", "7R", ["2"])]
    assert read(text, label=label, **columns) == expected


def test_an_eye_never_gets_the_other_eyes_label():
    rows = sheet_of("cfp,label_l,label_r / 7L,,2 / 7R,,2 / 8L,0,1 / 9,0,1").rows
    assert [row.labels.get("label") for row in rows] == [None, ["2"], ["0"], None]
    assert rows[-1].label_fault == ("cfp", NO_EYE)


def test_a_file_named_for_the_other_eye_is_a_warning():
    sheet = sheet_of("cfp,label_l,label_r / 7L,,2 / 7R,1,")
    assert [row.eye for row in sheet.rows] == ["right", "left"]
    assert "named for one eye" in next(iter(sheet.warnings))


@pytest.mark.parametrize(
    ("cells", "report"),
    [
        ("Disc is pale.,drusen", "Left eye: Disc is pale. Right eye: drusen."),
        (",drusen", "Right eye: drusen."),
        ("视盘苍白,正常。", "左眼：视盘苍白。右眼：正常。"),
        (",", ""),
    ],
)
def test_a_report_for_each_eye_stays_with_its_eye(cells, report):
    assert sheet_of(f"cfp_1,cfp_2,label,text_os,text_od / a,b,0,{cells}", report="text").rows[0].report == report


def test_an_eye_that_is_a_case_gets_its_own_report():
    rows = sheet_of("cfp,label_l,label_r,text_os,text_od / 7L,0,1,a,b / 7R,0,1,a,b", report="text").rows
    assert [row.report for row in rows] == ["a", "b"]


def test_two_columns_that_are_no_pair_are_refused():
    with pytest.raises(InputError, match="must differ only by left and right"):
        sheet_of("cfp,a,b / x,0,1", label="a,b")
