import random

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mrdf.config.data_params import DataParams
from mrdf.core.errors import InputError
from mrdf.data.names import class_key
from mrdf.data.sheets import table_files as tables
from mrdf.data.sheets.join import join_cases
from mrdf.data.sheets.layout import class_names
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


def cases(path, **options):
    params = DataParams(**options)
    return join_cases(read_sheets(params, str(path)), params.max_views)


def understood(path, **options):
    return [
        (
            case.id,
            case.patient_id,
            [class_key(label) for labels in case.labels.values() for label in labels],
            case.report,
            {name: [p and p.path.rpartition("/")[2] for p in slots] for name, slots in case.views.items()},
        )
        for case in cases(path, **options)
    ]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


# Each example overwrites the same sheet, so the folder can be shared.
seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
cell_text = st.text("ab1 ,;\t\"'\n#眼底é", min_size=1, max_size=12).map(str.strip).filter(bool)
image_headers = st.sets(st.sampled_from(["cfp", "oct", "ffa_1", "ffa_2", "ffa_10"]), min_size=1)


def save(data, folder, table):
    """In any format that a spreadsheet offers. Returns the path and the encoding to read it with."""
    encoding = data.draw(st.sampled_from(["utf-8", "utf-8-sig", "gb18030", "utf-16", "xlsx"]))
    if encoding == "xlsx":
        return workbook(folder / "cases.XLSX", cases=table), "utf-8"
    dialect = {"delimiter": ",;\t", "lineterminator": ["\n", "\r\n"], "quoting": [0, 1]}
    options = {name: data.draw(st.sampled_from(choices)) for name, choices in dialect.items()}
    return write_rows(folder / "cases.csv", table, encoding, **options), encoding.removesuffix("-sig")


@seeded
@given(st.data())
def test_any_mix_of_saving_habits_gives_the_same_cases(folder, data):
    def one_of(*choices):
        return data.draw(st.sampled_from(choices))

    header = [one_of(name, name.upper(), f" {name.title()} ", name.replace("_", " ")) for name in HEADER]
    rows = [[*row, "ignored"] for row in data.draw(st.permutations(ROWS))]
    for row in rows:
        row[2] = one_of(row[2], row[2].replace("/", "\\"), row[2].removesuffix(".jpg"), row[2].upper())
        row[5] = one_of(row[5], f" {row[5].lower()}")
    order = data.draw(st.permutations(range(8)))
    header, *rows = ([row[i] for i in order] for row in ([*header, "notes"], *rows))
    title = one_of([], [["Fundus study; March, 2024"], []], [["Exported", "today"]])
    table = [*title, header, rows[0], *one_of([], [[]], [[""] * 8]), rows[1], *one_of([], [[], []])]
    path, encoding = save(data, folder, table)
    assert understood(path, encoding=encoding) == EXPECTED


@seeded
@given(st.data(), st.dictionaries(cell_text, st.tuples(cell_text, cell_text), min_size=1, max_size=4))
def test_any_text_in_a_cell_is_read_as_it_was_written(folder, data, texts):
    rows = [[case_id, patient, "c.jpg", "", "", "DR", report] for case_id, (patient, report) in texts.items()]
    path, encoding = save(data, folder, [HEADER, *rows])
    assert {case.id: (case.patient_id, case.report) for case in cases(path, encoding=encoding)} == texts


@seeded
@given(st.data(), st.integers(1, 30), st.integers(1, 10))
def test_a_sequence_keeps_its_order_and_its_ends_whatever_the_rows(folder, data, frames, max_views):
    labelled = data.draw(st.integers(0, frames - 1))
    rows = data.draw(st.permutations([["a", f"f{n}.png", "DR" * (n == labelled)] for n in range(frames)]))
    (case,) = cases(write_rows(folder / "a.csv", [["case_id", "path", "label"], *rows]), max_views=max_views)
    kept = [int(view.cell[1:-4]) for view in case.views["image"]]
    assert (kept, len(kept), case.labels) == (sorted(set(kept)), min(frames, max_views), {"label": ["DR"]})
    assert (kept[0], kept[-1]) == ((0, frames - 1) if max_views > 1 else (frames // 2,) * 2)


@seeded
@given(st.lists(image_headers, min_size=2, max_size=4))
def test_no_image_is_lost_or_changes_its_slot_as_months_are_added(folder, headers):
    for path in folder.glob("month*"):
        path.unlink()
    before, columns = set(), {}
    for month, names in enumerate(map(sorted, headers)):
        write_rows(folder / f"month{month}.csv", [["case_id", "label", *names], [month, "DR", *["c.jpg"] * len(names)]])
        read = cases(folder / "month*.csv", columns=columns)
        slots = {
            (case.id, view.column, modality, slot)
            for case in read
            for modality, views in case.views.items()
            for slot, view in enumerate(views)
            if view
        }
        assert before < slots
        assert sorted(view.column for view in read[-1].images) == names
        # `mrdf init` keeps the first month's mapping.
        before, columns = slots, columns or read_sheets(DataParams(), str(folder / "month0.csv")).columns


@seeded
@given(st.text('cfp,label\n";\t#/\\.\x00 1', max_size=40))
def test_any_text_is_read_or_refused_with_a_reason(folder, body):
    (folder / "a.csv").write_text("cfp,label\n" + body)
    try:
        sheet = read_sheets(DataParams(), str(folder / "a.csv"))
    except InputError as error:
        assert "a.csv" in str(error)
    else:
        assert all(bool(view.path) != bool(view.fault) for row in sheet.rows for view in row.images)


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
    assert list(class_names(cases(path), "label").values()) == ["2", "10", "DR"]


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
    assert [case.labels.get("labels") for case in cases(path, columns={"labels": ["D", "G"]})] == expected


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


@pytest.mark.parametrize("times", [("1,25", "1,5"), ("１．２５", "１．５")])
def test_times_with_a_decimal_comma_or_full_width_digits_order_the_views(folder, times):
    rows = [["case_id", "path", "view", "label"], ["a", "d", times[0], "DR"], ["a", "b", times[1], "DR"]]
    assert understood(write_rows(folder / "a.csv", rows))[0][-1] == {"image": ["d.png", "b.png"]}


def test_a_folder_per_class(tmp_path):
    for name in ("ffa/brvo/1.jpg", "ffa/正常/deep/1.JPG", "ffa/brvo/.DS_Store", "ffa/brvo/Thumbs.db", "ffa/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = [(case.id, case.labels["label"], list(case.views)) for case in cases(tmp_path / "ffa")]
    assert found == [("brvo/1.jpg", ["brvo"], ["ffa"]), ("正常/deep/1.JPG", ["正常"], ["ffa"])]


def test_monthly_sheets_through_a_pattern(folder):
    write_rows(folder / "month 1.csv", [HEADER, ROWS[0]])
    write_rows(folder / "month 2.csv", [[name.upper() for name in HEADER[::-1]], ROWS[1][::-1]])
    assert understood(folder / "month *.csv") == EXPECTED


def months(folder, first, second, **columns):
    for number, changes in enumerate((first, second), start=1):
        cells = {"case_id": number, "cfp": "c.jpg", "label": "DR"} | changes
        names = [name for name in cells if cells[name]]
        write_rows(folder / f"m{number}.csv", [names, [cells[name] for name in names]])
    return read_sheets(DataParams(columns=columns), str(folder / "m*.csv"))


def test_new_and_unread_columns_are_named(folder):
    first = {"early": "b.png", "ffa_1": "d.png", "notes": "x"}
    second = first | {"OCT": "b.png", "ffa_2": "d.png", "camera": "A", "scan": "d.PNG"}
    sheet = months(folder, first, second, modalities={"photo": ["cfp"], "angio": ["ffa_1"]})
    assert sheet.columns.modalities == {"photo": ["cfp"], "angio": ["ffa_1", "ffa_2"], "oct": ["OCT"]}
    assert [(name[-6:], warning.split(";")[0]) for warning, name in sheet.warnings.items()] == [
        ("m1.csv", "column 'early' holds images, and is not read"),
        ("m2.csv", "column 'OCT' is new, and is taken in"),
        ("m2.csv", "column 'ffa_2' is new, and is taken in"),
        ("m2.csv", "column 'camera' is new, and is not read"),
        ("m2.csv", "column 'scan' holds images, and is not read"),
    ]


def test_an_image_column_that_the_user_passed_over_stays_out(folder):
    sheet = months(folder, {"oct": "d"}, {"oct": "d"}, modalities={"cfp": ["cfp"]})
    assert sheet.columns.modalities == {"cfp": ["cfp"]}
    assert list(sheet.warnings) == ["column 'oct' holds images, and is not read"]


@pytest.mark.parametrize("in_first", [True, False])
def test_a_column_that_one_sheet_lacks_is_absent_there(folder, in_first):
    extra = {"late": "d.png", "text": "Haze.", "site": "A", "oedema": "yes"}
    columns = {"modalities": {"cfp": ["cfp", "late"]}, "report": "text", "groups": ["site"], "other_labels": ["oedema"]}
    sheet = months(folder, *([extra, {}] if in_first else [{}, extra]), **columns)
    read = [(bool(row.views["cfp"][1]), row.report, row.groups, row.labels.get("oedema")) for row in sheet.rows]
    assert read[:: 1 if in_first else -1] == [(True, "Haze.", {"site": "A"}, ["yes"]), (False, "", {"site": ""}, None)]


def test_patients_and_reports_that_start_in_a_later_sheet_are_read(folder):
    sheet = months(folder, {}, {"patient_id": "P7", "report": "Haze."})
    assert [(row.patient_id, row.report) for row in sheet.rows] == [("1", ""), ("P7", "Haze.")]


@pytest.mark.parametrize(
    ("first", "second", "columns", "message"),
    [
        ({}, {}, {"groups": ["site"]}, "no column 'site'"),
        ({}, {"label": None}, {}, "m2.csv has no column 'label'"),
        ({"patient_id": "P1"}, {}, {}, "m2.csv has no column 'patient_id'"),
    ],
)
def test_a_column_that_cannot_be_absent_is_an_error(folder, first, second, columns, message):
    with pytest.raises(InputError, match=message):
        months(folder, first, second, **columns)


def test_a_name_without_extension_that_fits_two_files_is_not_guessed(folder):
    (folder / "c.png").touch()
    (view,) = cases(write_rows(folder / "a.csv", [["cfp", "label"], ["c", "DR"]]))[0].images
    assert (view.path, view.fault) == ("", "could mean c.jpg or c.png")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("cfp,label\n", "no cases"),
        ("c.jpg 0\nb.png 1\n", "no header row.*not by spaces"),
        ("c.jpg,0\nb.png,1\n", "no header row"),
        ("cfp label\nc.jpg 0\n", "not by spaces"),
        ('{\n "train": [{"id": "a"}]}', "is JSON"),
        ('[{"id": "a"}]', "is JSON"),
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


def test_a_leading_slash_may_stand_for_the_folder_of_images(folder):
    rows = [["cfp", "label"], ["/眼 底/a.jpg", "DR"], ["\\b", "DR"], [folder / "c.jpg", "DR"]]
    paths = {view.path for case in cases(write_rows(folder / "a.csv", rows)) for view in case.images}
    assert paths == {str(folder / name) for name in ("眼 底/a.jpg", "b.png", "c.jpg")}


def test_a_template_names_the_files(folder):
    (folder / "RET007-a.png").touch()
    path = write_rows(folder / "a.csv", [["ID", "field", "label"], ["#7", "a", "DR"], ["", "b", "DR"]])
    columns = {"modalities": {"cfp": ["RET{id:03}-{field}"]}}
    assert [case[-1] for case in understood(path, columns=columns)] == [{"cfp": ["RET007-a.png"]}, {"cfp": [None]}]
    with pytest.raises(InputError, match=r"no column 'feld'.*'field'"):
        cases(path, columns={"modalities": {"cfp": ["{feld}.png"]}})


def test_the_patient_column_may_name_the_case_too(folder):
    path = write_rows(folder / "a.csv", [["patient_id", "path", "label"], ["p", "b", "DR"]])
    assert read_sheets(DataParams(columns={"case": "patient_id"}), str(path)).columns.patient == "patient_id"


def test_a_row_that_a_later_sheet_repeats_counts_once(folder):
    write_rows(folder / "m1.csv", [HEADER, ROWS[0]])
    write_rows(folder / "m2.csv", [row[::-1] for row in (HEADER, *ROWS, ROWS[1])])
    assert understood(folder / "m*.csv") == EXPECTED


def test_a_mistyped_column_gets_the_near_one(folder):
    with pytest.raises(InputError, match="Did you mean 'report'"):
        cases(write_rows(folder / "a.csv", [HEADER, *ROWS]), columns={"report": "reprot"})


def test_too_many_rows_are_refused(folder):
    (folder / "a.csv").write_text("cfp,label\n" + "c.jpg,DR\n" * tables.MAX_ROWS)
    with pytest.raises(InputError, match="limit of 2,000,000 rows"):
        cases(folder / "a.csv")
