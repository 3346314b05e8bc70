from zipfile import ZipFile

import openpyxl
import pytest

from mrdf.config.data_params import DataParams
from mrdf.data.sheets.reader import read_sheets

HEADER = ["cfp", "patient_id", "label", "report"]


@pytest.fixture
def cells():
    cells = openpyxl.Workbook().active
    for row in (["Cases"], HEADER, ["a", "p", 1, "Pale."], ["b", "q", 0, "Pink."]):
        cells.append(row)
    cells.merge_cells("A1:E1")
    return cells


def read(cells, folder, *replacements):
    cells.parent.save(folder / "plain.xlsx")
    with ZipFile(folder / "plain.xlsx") as plain, ZipFile(folder / "a.xlsx", "w") as edited:
        for name in plain.namelist():
            content = plain.read(name).replace(b"<v/>", b"<v />").replace(b"<v></v>", b"<v />")
            for old, new in replacements:
                content = content.replace(old, new)
            edited.writestr(name, content)
    return read_sheets(DataParams(), str(folder / "a.xlsx"))


def test_a_merged_cell_belongs_to_each_of_its_rows(cells, tmp_path):
    cells.merge_cells("B3:B4")
    cells.merge_cells("C3:C4")
    assert [(row.patient_id, row.labels) for row in read(cells, tmp_path).rows] == [("p", {"label": ["1"]})] * 2


@pytest.mark.parametrize(
    ("replacements", "labels"),
    [
        ([], None),
        ([(b"<v />", b"<v>0</v>")], None),
        ([(b"<v />", b"<v>0</v>"), (b'fullCalcOnLoad="1"', b"")], ["0"]),
        ([(b"<v />", b"<v>2</v>")], ["2"]),
    ],
)
def test_a_formula_is_read_only_if_it_was_calculated(cells, tmp_path, replacements, labels):
    cells["C3"] = "=SUM(F3:G3)"
    row = read(cells, tmp_path, *replacements).rows[0]
    assert (row.labels.get("label"), row.label_fault) == (labels, None if labels else ("label", "#UNCALCULATED!"))


def test_a_header_that_is_merged_over_two_rows_is_no_case(cells, tmp_path):
    cells.insert_rows(3)
    for column in "ABCD":
        cells.merge_cells(f"{column}2:{column}3")
    assert [row.id for row in read(cells, tmp_path).rows] == ["a", "b"]


def test_an_error_is_neither_a_patient_nor_a_report(cells, tmp_path):
    cells["B3"], cells["D4"] = "#N/A", "#REF!"
    assert [(row.patient_id, row.report, row.fault) for row in read(cells, tmp_path).rows] == [
        ("", "Pale.", "row 3, column patient_id holds #N/A"),
        ("q", "", "row 4, column report holds #REF!"),
    ]


def test_an_escaped_carriage_return_is_a_line_break(cells, tmp_path):
    cells["D3"] = "Pale._x000D_\nFlat._x000D_"
    assert read(cells, tmp_path).rows[0].report == "Pale.\nFlat."


def test_hidden_rows_are_read_with_a_warning(cells, tmp_path):
    cells.row_dimensions[4].hidden = True
    sheet = read(cells, tmp_path)
    assert len(sheet.rows) == 2
    assert next(iter(sheet.warnings)).startswith("1 rows are hidden, from row 4")
