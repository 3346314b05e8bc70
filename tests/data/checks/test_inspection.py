import os
import random
import shutil
from pathlib import Path

import pytest
from PIL import Image

from mrdf.config.params import Params, validate_params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.data import array_store as store
from mrdf.data.checked import CheckedCases
from mrdf.data.checks.inspection import Inspection
from mrdf.data.dataset import Dataset
from mrdf.data.images.image_store import ImageStore
from mrdf.data.sheets.reader import read_sheets
from mrdf.workflow.preflight import check_workspace, describe_sheet
from mrdf.workflow.stages import ingest, preprocess, split, validate
from mrdf.workflow.stages.image_cache import load_images
from tests.helpers import fundus, read_rows, save_fundus, write_rows

HEADER = ["case_id", "patient_id", "cfp", "ffa_1", "label", "report"]


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """Twenty clean cases. Case n stands on row n + 2."""
    monkeypatch.chdir(tmp_path)
    for n in range(20):
        save_fundus(Path(f"c{n}.png"), n)
        save_fundus(Path(f"f{n}.png"), n, colour=(180, 180, 180))
    return [
        [f"case{n}", f"P{n + 1}", f"c{n}.png", f"f{n}.png", ["DR", "normal"][n % 2], "Disc is pink."] for n in range(20)
    ]


def settings(rows, header=HEADER, on_problem=None, columns=None, **sections):
    write_rows(Path("cases.csv"), [header, *rows])
    data = {"sheet": "cases.csv", "on_problem": on_problem or {}, "columns": columns or {}}
    return Params(data=data, images={"size": 32}, **sections)


def check(params):
    return Inspection(ingest.read_data(params), params, ImageStore(paths.CACHE, params.images))


def problems_of(checked):
    return {(f.rule.kind, problem.row, problem.column, f.action) for f in checked.findings for problem in f.examples}


def prepare_all(params):
    for stage in (ingest, validate, preprocess, split):
        stage.run(params)


def test_clean_data_passes_and_is_counted(rows):
    checked = check(settings(rows))
    assert checked.findings == []
    summary = checked.summary
    assert (summary.cases, summary.patients, summary.images) == (20, 20, 40)
    assert (summary.task, summary.label_counts) == ("single-label", {"DR": 10, "normal": 10})


def test_every_problem_is_found_in_one_pass_with_its_row_and_column(rows):
    rows[0][2] = "gone.png"
    Path("c1.png").write_text("not an image")
    Image.new("L", (64, 64)).save("f2.png")
    rows[3][0] = "case4"
    rows[5][2:4] = ["", ""]
    rows[6][4] = ""
    rows[7][4] = "rare"
    rows[8][1] = ""
    rows[9][1] = "1.1E+17"
    shutil.copy("c10.png", "c11.png")
    save_fundus(Path("f12.png"), 99)
    rows[13][5] = "One. Two. Three."
    rows[14][1] = "p016"
    rows[16][4] = rows[17][4] = "small"
    rows[18][4] = "DR;AMD"
    assert problems_of(check(settings(rows, reports={"max_sentences": 2}))) == {
        ("missing_image", 2, "cfp", "stop"),
        ("unreadable_image", 3, "cfp", "stop"),
        ("blank_image", 4, "ffa_1", "stop"),
        ("conflict", 5, "case_id", "stop"),
        ("conflict", 6, "case_id", "stop"),
        ("conflict", 6, "label", "stop"),
        ("no_image", 7, "cfp", "stop"),
        ("no_label", 8, "label", "stop"),
        ("lone_class", 9, "label", "stop"),
        ("no_patient", 10, "patient_id", "stop"),
        ("no_patient", 11, "patient_id", "stop"),
        ("identical_images", 13, "cfp", "keep"),
        ("colour_in_grey", 14, "ffa_1", "stop"),
        ("long_report", 15, "report", "keep"),
        ("patient_spelling", 16, "patient_id", "keep"),
        ("patient_spelling", 17, "patient_id", "keep"),
        ("small_class", 18, "label", "keep"),
        ("no_label", 20, "label", "stop"),
    }


def test_conflicts_in_a_long_sheet(rows):
    long = [
        [row[0], row[1], modality, row[place], row[4]] for row in rows for modality, place in (("cfp", 2), ("ffa", 3))
    ]
    long[1][4], long[3][1], long[5][2], long[7][0] = "normal", "P99", "", ""
    assert problems_of(check(settings(long, ["case_id", "patient_id", "modality", "path", "label"]))) == {
        ("conflict", 3, "label", "stop"),
        ("conflict", 5, "patient_id", "stop"),
        ("conflict", 7, "modality", "stop"),
        ("no_patient", 9, "case_id", "stop"),
    }


def test_a_patient_on_both_sides_of_a_given_split(rows):
    rows = [[*row, "Train" if n < 15 else "test"] for n, row in enumerate(rows)]
    rows[19][1], rows[5][6] = "P1", "later"
    problems = problems_of(check(settings(rows, [*HEADER, "split"])))
    assert problems == {("conflict", row, "split", "stop") for row in (2, 7, 21)}


def test_rows_are_dropped_only_when_asked_and_then_counted(rows, capsys):
    rows[0][2] = "gone.png"
    with pytest.raises(InputError, match="1 errors"):
        prepare_all(settings(rows))
    assert "data.on_problem.missing_image" in capsys.readouterr().err
    assert not paths.CHECKED.exists()
    for action, counts in (("skip_case", (19, 38, 1)), ("skip_image", (20, 39, 0))):
        checked = check(settings(rows, on_problem={"missing_image": action}))
        assert (checked.summary.cases, checked.summary.images, checked.summary.skipped_cases) == counts
        assert (checked.errors, checked.summary.problem_counts) == (0, {"missing_image": 1})


def test_moving_files_and_shuffling_rows_changes_nothing_and_no_file_is_touched(rows):
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path().glob("*.png")}
    prepare_all(settings(rows))
    first = [path.read_bytes() for path in (paths.DATASET, paths.SPLITS_TABLE)]
    Path("moved").mkdir()
    for row in rows:
        row[2] = shutil.copy(row[2], "moved")
    prepare_all(settings(random.Random(0).sample(rows, len(rows))))
    assert [path.read_bytes() for path in (paths.DATASET, paths.SPLITS_TABLE)] == first
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in before} == before


def test_only_new_or_changed_images_are_decoded(rows, capsys):
    prepare_all(settings(rows[:19]))
    assert "Decoding 38 new" in capsys.readouterr().err
    prepare_all(settings(rows))
    assert "Decoding 2 new" in capsys.readouterr().err
    dataset, stat = paths.DATASET.read_bytes(), Path("c0.png").stat()
    os.utime(save_fundus(Path("c0.png"), 77), ns=(stat.st_atime_ns, stat.st_mtime_ns))
    prepare_all(settings(rows))
    assert "Decoding 1 new" in capsys.readouterr().err
    assert paths.DATASET.read_bytes() != dataset


def test_the_disk_is_checked_first(rows, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(store.shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(InputError, match=r"Caching 40 images.*free"):
        check(settings(rows))


def test_the_users_text_stays_text(rows):
    rows[0][0], rows[1][0] = "<script>alert(1)</script>", "=HYPERLINK(1)"
    prepare_all(settings(rows))
    page = paths.CHECKS_PAGE.read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert page.count("data:image/jpeg") == 40
    assert "'=HYPERLINK(1)" in [row["case_id"] for row in read_rows(paths.SPLITS_TABLE)]


def test_planted_identifiers_reach_no_file_and_no_message(rows, capsys):
    for n, row in enumerate(rows):
        row[5] = f"Name: Planted Name, MRN 555{n:04}. Disc is pink. Tel: 13800138000 报告医师：测试乙 2024-03-05"
    prepare_all(settings(rows))
    assert "pink" in paths.DATASET.read_text()
    errors = ""
    conflict, lost_header = (HEADER, [*rows, [*rows[0][:5], "Name: Planted Other. Pale."]]), (rows[0], rows[1:])
    for header, body in (conflict, lost_header):
        with pytest.raises(InputError) as refusal:
            prepare_all(settings(body, header))
        errors += str(refusal.value)
    said = capsys.readouterr().err
    assert "column report: conflicting values" in said
    files = [path for folder in (paths.WORK, paths.RESULTS, paths.LOCAL) for path in folder.rglob("*.*")]
    assert {paths.SHEET, paths.CHECKED, paths.CHECKS_PAGE} < set(files)
    written = b"".join(path.read_bytes() for path in files) + (said + errors).encode()
    assert [word for word in ("Planted", "MRN 555", "13800138000", "测试", "2024-03") if word.encode() in written] == []


def test_an_unattended_run_holds_back_what_is_not_ready_up_to_a_share(rows, monkeypatch):
    monkeypatch.setenv(ingest.UNATTENDED, '{"label": ["dr", "normal"]}')
    rows[0][4], rows[1][4], rows[2][4] = "", "new class", "new class"
    Path("c3.png").write_bytes(Path("c3.png").read_bytes()[:500])
    with pytest.raises(InputError, match="4 cases are not ready"):
        prepare_all(settings(rows))
    prepare_all(settings(rows, schedule={"max_held_back": 0.2}))
    assert {row["case_id"] for row in read_rows(paths.SPLITS_TABLE)} == {f"case{n}" for n in range(4, 20)}
    assert "Held back: unknown class" in paths.CHECKS_PAGE.read_text()
    held_back = paths.LEFT_OUT.read_bytes()
    assert {row["case_id"]: row["kind"] for row in read_rows(paths.LEFT_OUT)} == {
        "case0": "no_label",
        "case1": "unknown_class",
        "case2": "unknown_class",
        "case3": "unreadable_image",
    }
    check_workspace(settings(rows[4:]))
    assert paths.LEFT_OUT.read_bytes() == held_back


def test_a_list_in_a_single_label_column_is_not_taken_for_a_class(rows):
    for row in rows[:5]:
        row[4] = "DR, normal"
    assert problems_of(check(settings(rows))) == {("combined_class", 2, "label", "stop")}


def with_oedema(rows, cells):
    header = [*HEADER, "oedema"]
    return settings(
        [[*row, cell] for row, cell in zip(rows, cells, strict=True)], header, columns={"other_labels": ["oedema"]}
    )


def test_a_case_may_lack_some_of_its_targets(rows):
    rows[0][4] = ""
    params = with_oedema(rows, ["yes"] * 7 + [" YES"] + ["no"] * 8 + [""] * 4)
    prepare_all(params)
    dataset = Dataset.load(paths.DATASET)
    assert [(target.name, target.classes) for target in dataset.layout.targets] == [
        ("label", ["DR", "normal"]),
        ("oedema", ["no", "yes"]),
    ]
    labels = {case.id: case.labels for case in dataset.cases}
    assert labels["case0"] == {"oedema": ["yes"]}
    assert labels["case7"] == {"label": ["normal"], "oedema": ["yes"]}
    assert labels["case19"] == {"label": ["normal"]}
    assert "Classes of oedema: no (8), yes (8)" in check_workspace(params).lines()


def test_every_target_is_checked(rows):
    rows[19][4] = ""
    assert problems_of(check(with_oedema(rows, ["#N/A", "yse"] + ["yes", "no"] * 8 + ["", ""]))) == {
        ("no_label", 2, "oedema", "stop"),
        ("lone_class", 3, "oedema", "stop"),
        ("no_label", 21, "label", "stop"),
    }


@pytest.mark.parametrize(("name", "message"), [("Error", "column 'error' of their own"), ("label", "two targets")])
def test_a_target_cannot_take_another_columns_name(name, message):
    with pytest.raises(InputError, match=message):
        validate_params({"data": {"columns": {"other_labels": [name]}}}, "params.yaml")


def test_grades_order_the_classes(rows):
    prepare_all(settings(rows, evaluation={"grades": ["Normal", "dr"]}))
    diagnosis = Dataset.load(paths.DATASET).layout.diagnosis
    assert (diagnosis.kind, diagnosis.classes) == ("graded", ["normal", "DR"])


def describe(params):
    return describe_sheet(read_sheets(params.data, params.data.sheet), params)


@pytest.mark.parametrize("command", [describe, check_workspace])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"evaluation": {"grades": ["normal", "AMD"]}}, "lists normal, AMD"),
        ({"evaluation": {"grades": ["normal", "DR", "AMD"]}}, "each class once"),
        ({"evaluation": {"grades": ["normal", "DR", "dr"]}}, "each class once"),
        ({"evaluation": {"grades": ["normal", "DR"]}, "columns": {"labels": ["label"]}}, "several labels"),
        ({"columns": {"label": "report", "report": ""}}, "two classes or more"),
        ({"split": {"folds": [0]}}, "split.folds must"),
        ({"split": {"leave_out": "site"}}, "data.columns.groups must list"),
        ({"model": {"modalities": ["oct"]}}, "names 'oct'"),
    ],
)
def test_settings_that_do_not_fit_the_data_are_refused_before_training(rows, command, changes, message):
    with pytest.raises(InputError, match=message):
        command(settings(rows, **changes))


def test_the_description_of_a_sheet(rows):
    rows[0][2] = "gone.png"
    assert describe(settings(rows)) == [
        "20 cases of 20 patients, with 40 images",
        "Modality cfp: cfp",
        "Modality ffa: ffa_1",
        "Columns: case = case_id; patient = patient_id; label = label; report = report",
        "Single-label, 2 classes: DR; normal",
        "Reports: 20",
        "1 images were not found. `mrdf check` lists them, and says how to go on.",
    ]


def test_labels_that_cannot_be_read_are_given_as_the_cause_of_no_classes(rows):
    with pytest.raises(InputError, match=r"has no label in any row. Row 2's label cannot be read"):
        describe(settings([[*row[:4], "DR;AMD", ""] for row in rows]))


def test_leaving_out_a_lone_class_cannot_leave_another_unseen(rows):
    rows[0][4] = rows[1][4] = "rare"
    params = with_oedema(rows, ["odd"] + ["yes", "no"] * 9 + ["no"])
    params.data.on_problem.lone_class = "skip_case"
    summary = check_workspace(params)
    assert (summary.skipped_cases, summary.label_counts) == (2, {"DR": 9, "normal": 9})
    assert "Single-label oedema, 2 classes: no; yes" in describe(params)


def test_an_unread_image_column_is_a_warning(rows):
    inspection = check(settings([[*row, row[2]] for row in rows], [*HEADER, "photo"]))
    assert inspection.findings[0].lines()[0] == "Warning: cases.csv: column 'photo' holds images, and is not read"
    assert inspection.errors == 0


def test_a_repeated_image_in_a_long_sheet_is_a_conflict(rows):
    long = [[row[0], row[2], row[4]] for row in rows] + [["case0", "c0.png", ""]]
    problems = problems_of(check(settings(long, ["case_id", "path", "label"])))
    assert problems == {("conflict", row, "path", "stop") for row in (2, 22)}


def test_a_folder_per_class_reaches_the_split(rows):
    for row in rows:
        Path("classes", row[4]).mkdir(parents=True, exist_ok=True)
        shutil.copy(row[2], Path("classes", row[4]))
    prepare_all(Params(data={"sheet": "classes"}, images={"size": 32}))
    dataset = Dataset.load(paths.DATASET)
    assert (dataset.layout.views, dataset.cases[0].labels) == ({"image": 1}, {"label": ["DR"]})
    assert len(read_rows(paths.SPLITS_TABLE)) == 20


def test_a_sheet_that_changes_between_stages_is_refused(rows):
    ingest.run(settings(rows))
    with pytest.raises(InputError, match="changed after the ingest stage"):
        validate.run(settings(rows[1:]))


def test_a_lost_cache_is_filled_again_but_not_from_a_changed_file(rows):
    prepare_all(settings(rows))
    dataset = Dataset.load(paths.DATASET)
    shutil.rmtree(paths.CACHE)
    assert len(load_images(dataset, Params().recipe("mrdf")).rows) == 40
    shutil.rmtree(paths.CACHE)
    save_fundus(Path("c0.png"), 77)
    with pytest.raises(InputError, match="1 images have changed"):
        load_images(dataset, Params().recipe("mrdf"))


def test_an_oversized_report_stops_the_run_or_is_held_back(rows, monkeypatch):
    rows[0][5], rows[1][5] = "Disc is pink. " * 2200, "Disc is pink. " * 100
    params = settings(rows, reports={"max_sentences": None})
    assert problems_of(check(params)) == {("oversized_report", 2, "report", "stop")}
    monkeypatch.setenv(ingest.UNATTENDED, "{}")
    prepare_all(params)
    assert [(row["case_id"], row["outcome"]) for row in read_rows(paths.LEFT_OUT)] == [("case0", "Held back")]


def test_many_problems_are_counted_and_sampled_and_all_left_out_cases_listed(rows, capsys):
    rows += [[f"new{n}", f"Q{n}", f"gone{n}.png", "", "DR", ""] for n in range(1000)]
    with pytest.raises(InputError, match="1,000 errors"):
        prepare_all(settings(rows))
    assert "...and 990 more" in capsys.readouterr().err
    page = paths.CHECKS_PAGE.read_text()
    assert "missing image (1,000)" in page
    assert page.count("was not found") == 200
    prepare_all(settings(rows, on_problem={"missing_image": "skip_case"}))
    assert [row["case_id"] for row in read_rows(paths.LEFT_OUT)] == [row[0] for row in rows[20:]]


@pytest.mark.parametrize("slips", [["FA"], ["fffa", "fffa"]])
def test_a_slip_in_the_modality_is_an_error(rows, slips):
    long = [[row[0], modality, row[3], row[4]] for row, modality in zip(rows, slips + ["ffa"] * 20, strict=False)]
    problems = problems_of(check(settings(long, ["case_id", "modality", "path", "label"])))
    assert problems == {("lone_class", 2, "modality", "stop")}


def test_rows_that_differ_on_a_further_target_leave_it_unknown(rows):
    long = [[row[0], row[place], row[4], "good"] for row in rows for place in (2, 3)]
    long[0][3] = "poor"
    checked = check(settings(long, ["case_id", "path", "label", "quality"], columns={"other_labels": ["quality"]}))
    assert problems_of(checked) == {("target_differs", 3, "quality", "keep")}
    assert [case.labels for case in checked.cases[:2]] == [
        {"label": ["DR"]},
        {"label": ["normal"], "quality": ["good"]},
    ]


def test_an_error_cell_stops_the_run_or_is_kept_as_a_blank(rows):
    rows[0][5] = "#N/A"
    assert problems_of(check(settings(rows))) == {("error_cell", 2, "report", "stop")}
    checked = check(settings(rows, on_problem={"error_cell": "keep"}))
    assert (checked.errors, checked.cases[0].report, checked.cases[0].fault) == (0, "", "")


@pytest.mark.parametrize("column", ["oct", "path"])
def test_a_multi_frame_file_is_a_sequence_unless_a_frame_is_chosen(rows, column):
    first, *others = (Image.fromarray(fundus(seed)[..., 0]) for seed in range(100, 149))
    first.save("scan.tif", save_all=True, append_images=others)
    cells = ["scan.tif", "scan.tif#3", *(row[3] for row in rows[2:])]
    sheet = [[row[0], cell, row[4]] for row, cell in zip(rows, cells, strict=True)]
    params = settings(sheet, ["case_id", column, "label"])
    params.data.max_views = 4
    prepare_all(params)
    checked = CheckedCases.load(paths.CHECKED)
    frames = [[view and view.frame for view in slots] for case in checked.cases[:2] for slots in case.views.values()]
    assert frames == [[1, 17, 33, 49], [3, None, None, None]]
    assert (checked.columns.modalities, list(checked.columns.sequences)) == ({}, ["oct"] * (column == "oct"))
    params.images.frame = "middle"
    assert list(check(params).layout.views.values()) == [1]


def test_the_page_says_what_was_read_in_totals_that_add_up(rows):
    long = [[row[0], f"f{n + k}.png", row[4], "x"] for n, row in enumerate(rows[:6]) for k in (0, 6, 12)]
    long[0][1] = "gone.png"
    long += [long[4], ["unlabelled", "f19.png", "", ""]]
    skips = {"missing_image": "skip_image", "no_label": "skip_case"}
    params = settings(long, ["case_id", "path", "label", "notes"], skips)
    params.data.max_views = 2
    totals = check(params).totals
    assert totals == {"Rows": (20, 1, 1, 0, 18), "Cases": (7, 0, 1, 0, 6), "Images": (19, 0, 2, 6, 11)}
    check_workspace(params)
    assert "<td>20</td><td>case_id, path, label</td><td>notes</td>" in paths.CHECKS_PAGE.read_text()
