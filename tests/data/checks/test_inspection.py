import os
import random
import shutil
from pathlib import Path

import pytest
from PIL import Image

from mrdf.config.params import Params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.data import array_store as store
from mrdf.data.checks.inspection import check_sheet
from mrdf.data.images.image_store import ImageStore
from mrdf.workflow.stages import ingest, preprocess, split, validate
from tests.helpers import read_rows, save_fundus, write_rows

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


def settings(rows, header=HEADER, on_problem=None, **sections):
    write_rows(Path("cases.csv"), [header, *rows])
    return Params(data={"sheet": "cases.csv", "on_problem": on_problem or {}}, images={"size": 32}, **sections)


def check(params):
    return check_sheet(ingest.ingest(params), params, ImageStore(paths.CACHE, params.images))


def found(checked):
    return {(problem.kind, problem.row, problem.column, problem.action) for problem in checked.problems}


def prepare_all(params):
    for stage in (ingest, validate, preprocess, split):
        stage.run(params)


def test_clean_data_passes_and_is_counted(rows):
    checked = check(settings(rows))
    assert checked.problems == []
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
    assert found(check(settings(rows, reports={"max_sentences": 2}))) == {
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
    assert found(check(settings(long, ["case_id", "patient_id", "modality", "path", "label"]))) == {
        ("conflict", 3, "label", "stop"),
        ("conflict", 5, "patient_id", "stop"),
        ("conflict", 7, "modality", "stop"),
        ("no_patient", 9, "case_id", "stop"),
    }


def test_a_patient_on_both_sides_of_a_given_split(rows):
    rows = [[*row, "Train" if n < 15 else "test"] for n, row in enumerate(rows)]
    rows[19][1], rows[5][6] = "P1", "later"
    problems = found(check(settings(rows, [*HEADER, "split"])))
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


def test_shuffling_the_rows_changes_nothing_and_no_file_is_touched(rows):
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path().glob("*.png")}
    prepare_all(settings(rows))
    first = [path.read_bytes() for path in (paths.DATASET, paths.SPLITS_TABLE)]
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


def test_planted_identifiers_never_reach_the_dataset(rows):
    for n, row in enumerate(rows):
        row[5] = f"Name: Planted Name, MRN 555{n:04}. Disc is pink. 报告医师：测试乙 2024-03-05"
    prepare_all(settings(rows))
    text = paths.DATASET.read_text()
    assert "pink" in text
    assert not any(word in text for word in ("Planted", "55500", "测试", "2024-"))


def test_an_unattended_run_holds_back_what_is_not_ready_up_to_a_share(rows, monkeypatch):
    monkeypatch.setenv(ingest.UNATTENDED, '["dr", "normal"]')
    rows[0][4], rows[1][4], rows[2][4] = "", "new class", "new class"
    Path("c3.png").write_bytes(Path("c3.png").read_bytes()[:500])
    with pytest.raises(InputError, match="4 cases are not ready"):
        prepare_all(settings(rows))
    prepare_all(settings(rows, schedule={"max_held_back": 0.2}))
    assert {row["case_id"] for row in read_rows(paths.SPLITS_TABLE)} == {f"case{n}" for n in range(4, 20)}
    assert "Held back: unknown class" in paths.CHECKS_PAGE.read_text()


def test_a_list_in_a_single_label_column_is_not_taken_for_a_class(rows):
    for row in rows[:5]:
        row[4] = "DR, normal"
    assert found(check(settings(rows))) == {("combined_class", 2, "label", "stop")}
