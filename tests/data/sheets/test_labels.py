import pytest

from mrdf.data.sheets.labels import UnreadableLabel, class_reader, ticked


def read(cells, several):
    return list(map(class_reader("label", cells, several), cells))


@pytest.mark.parametrize(
    "cell",
    ["['cat', 'gla']", '["cat","\\u0067la"]', "['cat' 'gla']", "('cat', 'gla')", "[cat, gla]", 'c("cat", "gla")'],
)
def test_lists_as_programs_write_them(cell):
    assert read([cell, "[]", "nan", ""], several=True) == [["cat", "gla"], [], None, None]


@pytest.mark.parametrize(
    ("cells", "several", "expected"),
    [
        (["[1, 0, 1]", "[0. 1. 0.]", "0;0;0"], True, [["0", "2"], ["1"], []]),
        (["[1, 0]", "[0, 1]"], False, [["0"], ["1"]]),
        (["[0, 1]", "[2]", "[1, 3]"], True, [["0", "1"], ["2"], ["1", "3"]]),
        (["['N']", "(other)", "wet, early"], False, [["N"], ["(other)"], ["wet, early"]]),
        (["['wet, early']", "Coats' disease; Best's"], True, [["wet, early"], ["Coats' disease", "Best's"]]),
        (["0.0", "2", "NaN", "NA", "None", "-"], False, [["0.0"], ["2"], None, None, None, None]),
        (["mild", "None", "NA", "nan"], False, [["mild"], ["None"], ["NA"], None]),
    ],
)
def test_a_cell_is_read_in_the_light_of_its_column(cells, several, expected):
    assert read(cells, several) == expected


@pytest.mark.parametrize(
    ("cells", "several"),
    [(["['a', 'b']"], False), (["[1, 1, 0]"], False), (["[1, 0, 0]", "[0, 1]"], True), (['{"a": 1}'], True)],
)
def test_what_is_ambiguous_is_refused(cells, several):
    with pytest.raises(UnreadableLabel):
        read(cells, several)


def test_nan_in_a_0_1_column_is_a_blank():
    assert ticked({"a": "NaN", "b": "nan"}, blank_is_no=False) is None
    assert ticked({"a": "NaN", "b": "1.0"}, blank_is_no=True) == ["b"]
