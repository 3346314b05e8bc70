from pathlib import Path
from types import SimpleNamespace

import pytest

from mrdf.config.data_params import Columns
from mrdf.core.errors import InputError
from mrdf.data.case import Case, View
from mrdf.data.sheets.table_files import Table
from mrdf.inference.inputs import arrange_for, case_from_files, cases_from_sheet, cases_from_table
from tests.helpers import write_rows


def model(views, **columns):
    columns = Columns(**columns)
    return SimpleNamespace(
        layout=SimpleNamespace(views=views),
        columns=columns,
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
