import random

import openpyxl
import pytest

from mrdf.config.params import DataParams
from mrdf.core.errors import InputError
from mrdf.data.names import class_key
from mrdf.data.sheets import table_files as tables
from mrdf.data.sheets.join import class_names, join_cases
from mrdf.data.sheets.reader import read_sheets
from tests.helpers import write_rows

HEADER = ["case_id", "patient_id", "cfp", "ffa_1", "ffa_2", "label", "report"]
ROWS = [
    ["007", "0012", "眼 底/a.jpg", "b.png", "", "None", 'Haze, mild; "early".\n视盘清晰。'],
    ["1e3", "NA", "c.jpg", "", "d.png", "NA", ""],
]
EXPECTED = [
    ("007", "0012", ["none"], ROWS[0][6], {"cfp": ["a.jpg"], "ffa": ["b.png", None]}),
    ("1e3", "NA", ["na"], "", {"cfp": ["c.jpg"], "ffa": [None, "d.png"]}),
]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "眼 底").mkdir()
    for name in ("眼 底/a.jpg", "b.png", "c.jpg", "d.png"):
        (tmp_path / name).touch()
    return tmp_path


def cases(path, **settings):
    params = DataParams(**settings)
    return join_cases(read_sheets(params, str(path)), params.max_views)


def understood(path, **settings):
    return [
        (
            case.id,
            case.patient_id,
            case.labels and [class_key(label) for label in case.labels],
            case.report,
            {name: [p and p.path.rpartition("/")[2] for p in slots] for name, slots in case.views.items()},
        )
        for case in cases(path, **settings)
    ]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_saving_habits_gives_the_same_cases(folder, seed):
    rng = random.Random(seed)
    header = [rng.choice([name, name.upper(), f" {name.title()} ", name.replace("_", " ")]) for name in HEADER]
    rows = [[*row, "ignored"] for row in rng.sample(ROWS, 2)]
    for row in rows:
        row[2] = rng.choice([row[2], row[2].replace("/", "\\"), row[2].removesuffix(".jpg"), row[2].upper()])
        row[5] = rng.choice([row[5], f" {row[5].lower()}"])
    order = rng.sample(range(8), 8)
    header, *rows = ([row[i] for i in order] for row in ([*header, "notes"], *rows))
    title = rng.choice([[], [["Fundus study; March, 2024"], []], [["Exported", "today"]]])
    table = [*title, header, rows[0], *rng.choice([[], [[]], [[""] * 8]]), rows[1], *rng.choice([[], [[], []]])]
    encoding = rng.choice(["utf-8", "utf-8-sig", "gb18030", "utf-16", "xlsx"])
    if encoding == "xlsx":
        assert understood(workbook(folder / "cases.XLSX", cases=table)) == EXPECTED
        return
    options = {
        "delimiter": rng.choice(",;\t"),
        "lineterminator": rng.choice(["\n", "\r\n"]),
        "quoting": rng.choice([0, 1]),
    }
    path = write_rows(folder / "cases.csv", table, encoding, **options)
    assert understood(path, encoding=encoding.removesuffix("-sig")) == EXPECTED


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_another_encoding_is_an_error_that_names_the_setting(folder, encoding):
    with pytest.raises(InputError, match=r"data\.encoding.*gb18030.*utf-16"):
        cases(write_rows(folder / "cases.csv", [HEADER, *ROWS], encoding))


def test_chinese_headers_through_the_mapping(folder):
    path = write_rows(
        folder / "cases.csv", [["病例登记表"], ["编号", "患者", "彩照", "早期", "晚期", "诊断", "报告"], *ROWS]
    )
    columns = {"case": "编号", "patient": "患者", "label": "诊断", "report": "报告"}
    assert understood(path, columns=columns | {"modalities": {"cfp": ["彩照"], "ffa": ["早期", "晚期"]}}) == EXPECTED


def test_workbook_numbers_are_read_as_they_show(folder):
    path = workbook(
        folder / "a.xlsx", cases=[["case_id", "patient_id", "cfp", "label"], [7, 110101199003071234, "c", 2.0]]
    )
    assert understood(path)[0][:3] == ("7", "1.10101E+17", ["2"])


def test_two_worksheets_of_cases_need_a_choice(folder):
    path = workbook(folder / "a.xlsx", notes=[["hello"]], march=[HEADER, ROWS[0]], april=[HEADER, ROWS[1]])
    with pytest.raises(InputError, match=r"march, april.*data\.worksheet"):
        cases(path)
    assert understood(path, worksheet="april") == EXPECTED[1:]


@pytest.mark.parametrize("cell", ["DR;AMD", "dr, amd", "DR|AMD", "ＤＲ；AMD", "DR，AMD", "DR、AMD;"])
def test_label_lists(folder, cell):
    assert understood(write_rows(folder / "a.csv", [["cfp", "labels"], ["c.jpg", cell]]))[0][2] == ["dr", "amd"]


def test_spellings_of_a_class_are_one_class_under_the_commonest(folder):
    labels = ["DR", " dr", "DR", "2", "2.0", "２", "10"]
    path = write_rows(folder / "a.csv", [["case_id", "cfp", "label"], *([i, "c.jpg", x] for i, x in enumerate(labels))])
    assert list(class_names(cases(path)).values()) == ["2", "10", "DR"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([["1", "0"], ["1.0", "TRUE"], ["0", "0"]], [["D"], ["D", "G"], []]),
        ([["1", ""], ["", "1"], ["", ""]], [["D"], ["G"], None]),
        ([["1", ""], ["0", "1"], ["2", "0"]], [None, ["G"], None]),
    ],
    ids=["explicit", "only ticks", "blank among zeros is unknown"],
)
def test_flag_columns_never_read_a_blank_as_healthy(folder, flags, expected):
    path = write_rows(
        folder / "a.csv", [["case_id", "cfp", "D", "G"], *([i, "c.jpg", *own] for i, own in enumerate(flags))]
    )
    assert [case.labels for case in cases(path, columns={"labels": ["D", "G"]})] == expected


@pytest.mark.parametrize("frames", [10, 37, 60])
@pytest.mark.parametrize("with_view", [False, True])
def test_long_sequences_are_ordered_and_sampled_evenly_whatever_the_rows(folder, frames, with_view):
    names = [f"{frames - n}.png" if with_view else f"f{n}.png" for n in range(frames)]
    rows = [["a", "FFA", name, n / 4 if with_view else "", "DR" if n == 3 else ""] for n, name in enumerate(names)]
    for name in names:
        (folder / name).touch()
    random.Random(frames).shuffle(rows)
    path = write_rows(folder / "a.csv", [["case_id", "modality", "path", "view", "label"], *rows])
    kept = {10: [0, 3, 6, 9], 37: [0, 12, 24, 36], 60: [0, 20, 39, 59]}[frames]
    assert understood(path, max_views=4) == [("a", "a", ["dr"], "", {"ffa": [names[n] for n in kept]})]


def test_a_folder_per_class(tmp_path):
    for name in ("ffa/brvo/1.jpg", "ffa/正常/deep/1.JPG", "ffa/brvo/.DS_Store", "ffa/brvo/Thumbs.db", "ffa/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = [(case.id, case.labels, list(case.views)) for case in cases(tmp_path / "ffa")]
    assert found == [("brvo/1.jpg", ["brvo"], ["ffa"]), ("正常/deep/1.JPG", ["正常"], ["ffa"])]


def test_monthly_sheets_through_a_pattern(folder):
    write_rows(folder / "month 1.csv", [HEADER, ROWS[0]])
    write_rows(folder / "month 2.csv", [[name.upper() for name in HEADER[::-1]], ROWS[1][::-1]])
    assert understood(folder / "month *.csv") == EXPECTED


def test_a_name_without_extension_that_fits_two_files_is_not_guessed(folder):
    (folder / "c.png").touch()
    (picture,) = cases(write_rows(folder / "a.csv", [["cfp", "label"], ["c", "DR"]]))[0].pictures
    assert (picture.path, picture.fault) == ("", "could mean c.jpg or c.png")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("cfp,label\n", "no cases"),
        ("cfp,diagnosis\nc.jpg,DR\n", "no label or labels column.*--label"),
        ("photo,label\nc.jpg,DR\n", "no image columns.*--modality"),
        ("cfp,label,Label\nc.jpg,DR,AMD\n", "two columns called"),
        ("cfp,label,labels\nc.jpg,DR,AMD\n", "both"),
        ("cfp,label,report\nc.jpg,DR,haze, mild\n", "row 2: it has more cells"),
        ('cfp,label,report\nc.jpg,DR,ok\nc.jpg,DR,"haze\nb.png,DR,ok\n', "row 3.*not closed"),
    ],
)
def test_a_sheet_that_cannot_be_read_says_why(folder, text, message):
    (folder / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        cases(folder / "a.csv")


def test_a_mistyped_column_gets_the_near_one(folder):
    with pytest.raises(InputError, match="Did you mean 'report'"):
        cases(write_rows(folder / "a.csv", [HEADER, *ROWS]), columns={"report": "reprot"})


def test_too_many_rows_are_refused(folder):
    (folder / "a.csv").write_text("cfp,label\n" + "c.jpg,DR\n" * tables.MAX_ROWS)
    with pytest.raises(InputError, match="limit of 2,000,000 rows"):
        cases(folder / "a.csv")
