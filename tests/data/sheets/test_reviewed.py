"""Reviews, later sheets and renamed classes, through the stages up to the dataset."""

from pathlib import Path

import pytest

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.data.dataset import Dataset
from mrdf.data.splits import Splits
from mrdf.workflow.stages import ingest, preprocess, split, validate
from tests.helpers import read_rows, save_fundus, write_rows
from tests.reviews import record_review

WIDE = ["case_id", "patient_id", "cfp", "label", "report"]


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n in range(34):
        save_fundus(Path(f"{n}.png"), n)
    return [[f"case{n}", f"P{n}", f"{n}.png", ["DR", "normal"][n % 2], "Disc is pink."] for n in range(20)]


def settings(*sheets, header=WIDE, data=None, **sections):
    for number, rows in enumerate(sheets):
        write_rows(Path(f"month-{number}.csv"), [header, *rows])
    return Params(data={"sheet": "month-*.csv"} | (data or {}), images={"size": 32}, **sections)


def prepared(params):
    for stage in (ingest, validate, preprocess):
        stage.run(params)
    return {case.id: case for case in Dataset.load(paths.DATASET).cases}


def label_of(case):
    return (*case.labels.get("label", ()), case.from_review)


@pytest.mark.parametrize("header", [WIDE, ["case_id", "patient_id", "path", "label", "report", "modality"]])
def test_a_correction_overrides_the_sheet_and_other_reviews_add_cases(rows, header):
    rows = [[*row, "cfp"][: len(header)] for row in rows]
    rows[4][3] = ""
    record_review("case0", "0.png", "DR", "normal", report="Name: Jane Planted. Disc is pale.")
    record_review("", "1.png", "normal", "DR")
    record_review("case2", "2.png", "normal", "normal")
    record_review("case3", "3.png", "normal", None)
    record_review("case4", "4.png", "DR", "DR")
    record_review("case5", "20.png", "normal", "DR", patient="P5")
    record_review("new", "21.png", "normal", "DR", patient="P7")
    record_review("case6", "22.png", "normal", "normal")
    record_review("of the phantom", "23.png", "normal", "DR", model="mrdf-synthetic/1")
    record_review("of another model", "24.png", "normal", "AMD")
    cases = prepared(settings(rows, header=header))
    (namesake,) = (case_id for case_id in cases if case_id.startswith("case6-"))
    assert cases.keys() == {row[0] for row in rows} - {"case3"} | {"new", namesake}
    assert [label_of(cases[name]) for name in ("case0", "case1", "case2", "case4", "case5", "case6")] == [
        ("normal", False),
        ("DR", False),
        ("DR", False),
        ("DR", True),
        ("DR", False),
        ("DR", False),
    ]
    assert (label_of(cases["new"]), cases["new"].patient_id, cases["new"].report) == (("DR", True), "P7", "")
    assert "pale" in cases["case0"].report and "Planted" not in cases["case0"].report
    assert cases["case2"].report == "Disc is pink."


def test_a_decision_saved_during_a_run_waits_for_the_next(rows):
    ingest.run(params := settings(rows))
    record_review("late", "20.png", "normal", "DR")
    validate.run(params)
    assert "late" not in paths.CHECKED.read_text() and "late" in prepared(params)


def test_a_faulty_review_is_left_out_and_stops_nothing(rows):
    Path("20.png").write_text("not an image")
    record_review("damaged", "20.png", "normal", "DR")
    record_review("1.1E+17", "21.png", "normal", "DR")
    assert len(prepared(settings(rows))) == 20
    assert {row["case_id"] for row in read_rows(paths.LEFT_OUT)} == {"damaged", "1.1E+17"}


def test_ungradable_becomes_a_label_where_quality_is_learnt(rows):
    record_review("case0", "0.png", "DR", None)
    record_review("new", "20.png", "DR", None)
    rows = [[*row, "poor" if n > 16 else "good"] for n, row in enumerate(rows)]
    data, evaluation = {"columns": {"other_labels": ["quality"]}}, {"ungradable": {"quality": ["poor"]}}
    cases = prepared(settings(rows, header=[*WIDE, "quality"], data=data, evaluation=evaluation))
    assert cases["case0"].labels == cases["new"].labels == {"quality": ["poor"]}


def test_a_reviewed_case_of_no_site_trains_every_fold_or_follows_its_patient(rows):
    record_review("known", "20.png", "normal", "DR", patient="P19")
    record_review("stranger", "21.png", "normal", "DR")
    rows = [[*row, "AB"[n // 10]] for n, row in enumerate(rows)]
    by_site = {"folds": [0, 1], "holdout": 0, "leave_out": "site"}
    prepared(params := settings(rows, header=[*WIDE, "site"], data={"columns": {"groups": ["site"]}}, split=by_site))
    split.run(params)
    sides = Splits.load(paths.SPLITS).sides
    assert (sides["known"], sides["stranger"]) == (sides["case19"], "train")


def test_a_row_repeated_in_a_later_sheet_corrects_the_case_unless_it_is_another_case(rows):
    corrected = [*rows[0][:3], "normal", ""]
    case = prepared(settings(rows, [corrected]))["case0"]
    assert (label_of(case), case.report) == (("normal", False), "Disc is pink.")
    assert label_of(prepared(settings(rows, [corrected], rows[:1]))["case0"]) == ("DR", False)
    for other in (["case0", "P0", "20.png", "normal", ""], ["case0", "P1", "0.png", "normal", ""]):
        with pytest.raises(InputError, match="errors"):
            prepared(settings(rows, [other], rows[1:2]))


def test_renamed_classes_reach_sheets_reviews_and_the_champions_classes(rows, monkeypatch):
    monkeypatch.setenv(ingest.UNATTENDED, '{"label": ["DR", "normal", "PDR"]}')
    rows[0][3] = "pdr"
    record_review("new", "20.png", "normal", "PDR")
    cases = prepared(settings(rows[:18], data={"rename_classes": {"DR": "diabetic", "PDR": "diabetic"}}))
    assert len(cases) == 19 and Dataset.load(paths.DATASET).layout.diagnosis.classes == ["diabetic", "normal"]
    for renames, message in [({"a": "b", "b": "c"}, "both an old name and a new"), ({"lable": {"a": "b"}}, "'label'")]:
        with pytest.raises(InputError, match=message):
            ingest.run(settings(rows, data={"rename_classes": renames}))


def test_an_unattended_run_takes_a_new_class_once_it_has_enough_patients(rows, monkeypatch):
    monkeypatch.setenv(ingest.UNATTENDED, '{"label": ["DR", "normal"]}')
    added = [[f"case{n}", f"P{n}", f"{n}.png", "AMD", ""] for n in range(20, 30)]
    assert len(prepared(settings(rows, added[:9], schedule={"max_held_back": 0.5}))) == 20
    assert len(prepared(settings(rows, added))) == 30
