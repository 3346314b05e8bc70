"""`mrdf forget`, judged by searching every byte of the workspace."""

import re
from pathlib import Path

import pytest
from dvc.repo import Repo

from mrdf.cli import manage_versions
from mrdf.config.params import Params, load_params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import file_digest
from mrdf.data.checked import CheckedCases
from mrdf.data.dataset import Dataset
from mrdf.data.forgotten import Forgotten
from mrdf.data.images.image_store import ImageStore
from mrdf.data.records import Records
from mrdf.registry.cohort import Cohort
from mrdf.registry.history import FORGOTTEN_TAG
from mrdf.registry.promotion import run_gate, waiting_versions
from mrdf.workflow.stages import ingest, preprocess, split, validate
from mrdf.workflow.withdrawal.forget import forget_patients
from tests.helpers import files_with, read_rows, run, save_fundus, write_rows
from tests.registry.stand_ins import add_version, open_registry
from tests.reviews import record_review

HEADER = ["case_id", "patient_id", "cfp", "label", "report"]


def pixels_of(case, params):
    store = ImageStore(paths.CACHE, params.images)
    store.add([])
    return store.pixels(next(case.images)).tobytes()


def test_no_byte_of_a_patient_stays_in_a_trained_workspace_and_its_model_is_marked(workspace, monkeypatch, capsys):
    monkeypatch.chdir(workspace)
    params, sides = load_params(), {row["case_id"]: row["fold"] for row in read_rows(paths.SPLITS_TABLE)}
    cases = CheckedCases.load(paths.CHECKED).cases
    leaving = next(case for case in cases if sides[case.id] == "0")
    theirs = [case for case in cases if case.patient == leaving.patient]
    staying = next(case for case in cases if case not in theirs)
    for case in (leaving, staying):
        image = next(case.images).path
        record_review(case.id, image, "a", "b", case.patient_id, f"Seen as {case.id}.", "mrdf-synthetic/1")
    traces = [leaving.patient_id, f'"{leaving.patient}"', pixels_of(leaving, params)]
    traces += [text for case in theirs for text in (case.id, *(view.digest for view in case.images))]
    kept_pixels = pixels_of(staying, params)
    assert {path.parts[0] for path in files_with(".", traces)} >= {
        ".dvc",
        ".mrdf",
        "records",
        "registry",
        "results",
        "work",
    }

    said = run(workspace, "mrdf", "forget", leaving.patient_id.upper()).stdout
    assert not files_with(".", traces)
    assert "cases.csv, rows" in said and "remote" in said and "The champion is among them" in said
    assert pixels_of(staying, params) == kept_pixels
    assert [review.case.id for review in Records.of_workspace().reviews()] == [staying.id]
    assert {row["case_id"] for row in read_rows(paths.SPLITS_TABLE)} == sides.keys() - {case.id for case in theirs}
    assert {row.id for row in ingest.read_data(params).rows} == sides.keys() - {case.id for case in theirs}
    assert not files_with(".", traces)

    registry = open_registry()
    assert registry.client.get_model_version(registry.name, "1").tags[FORGOTTEN_TAG] == "true"
    manage_versions.models()
    assert "Trained on a forgotten patient" in capsys.readouterr().out
    registry.set_champion(add_version(registry, "clean"), "Forced.")
    with pytest.raises(InputError, match="forgotten, so it is not restored"):
        registry.roll_back()
    with pytest.raises(InputError, match="has been forgotten"):
        run_gate(registry, "1", params)
    assert waiting_versions(registry) == [] and registry.prune() == ["1"] and registry.aliases() == {"champion": "2"}


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """Two cases for each of the patients 1 to 10, in a workspace with DVC and no model."""
    monkeypatch.chdir(tmp_path)
    run(tmp_path, "git", "init")
    Repo.init().close()
    for n in range(22):
        save_fundus(Path(f"data/eye{n}.png"), n)
    return [[f"case{n}", str(n // 2 + 1), f"eye{n}.png", ["DR", "normal"][n % 2], "Disc is pink."] for n in range(20)]


def prepared(rows, header=HEADER):
    """Through the split, with the cohort of a model `m` that trained on every case."""
    write_rows(Path("data/cases.csv"), [header, *rows])
    params = Params(data={"sheet": "data/cases.csv"}, images={"size": 32}, split={"folds": [0, 1], "holdout": 0})
    for stage in (ingest, validate, preprocess, split):
        stage.run(params)
    if not paths.cohort_path("m").exists():
        store = ImageStore(paths.CACHE, params.images)
        Cohort.of(Dataset.load(paths.DATASET).cases, store).save(paths.cohort_path("m"))
    return params


def case_ids():
    return {case.id for case in Dataset.load(paths.DATASET).cases}


def test_a_short_id_takes_nobody_else_and_their_images_stay_out_under_another_id(rows):
    params = prepared(rows)
    record_review("", "data/eye0.png", "DR", "normal")
    record_review("1", "data/eye20.png", "DR", "normal", patient="10")
    forget_patients(params, ["01"], False)
    cohort = Cohort.load(paths.cohort_path("m"))
    assert set(cohort.patients) == set(map(str, range(2, 11))) and len(cohort.fingerprints) == 18
    assert [review.case.id for review in Records.of_workspace().reviews()] == ["1"]
    assert len(read_rows(paths.SPLITS_TABLE)) == 18 and Forgotten.read().bundles == {"m"}
    forget_patients(params, ["1"], False)
    prepared([*rows, ["later", "1", "eye21.png", "DR", ""], ["copy", "77", "eye1.png", "DR", ""]])
    assert case_ids() == {row[0] for row in rows[2:]} | {"1"}


@pytest.mark.parametrize("change", ["their rows are deleted", "a column of patients is added"])
def test_earlier_runs_are_searched_although_the_sheet_has_changed(rows, change):
    rows[0][4] = rows[1][4] = "A planted tamarind."
    if change == "their rows are deleted":
        params = prepared(rows)
        write_rows(Path("data/cases.csv"), [HEADER, *rows[2:]])
    else:
        params = prepared([[row[0], *row[2:]] for row in rows], [HEADER[0], *HEADER[2:]])
        write_rows(Path("data/cases.csv"), [HEADER, *rows])
    traces = ["tamarind", '"case0"', "case1,", "eye0.png", file_digest(Path("data/eye0.png"))]
    traces.append(pixels_of(Dataset.load(paths.DATASET).cases[0], params))
    forget_patients(params, ["1"], False)
    assert not files_with(".", traces) and Forgotten.read().bundles == {"m"}


def test_one_eyes_id_stands_for_the_patient(rows):
    rows = [[f"A{row[1]}_{['left', 'right'][n % 2]}", *row[2:]] for n, row in enumerate(rows)]
    forget_patients(params := prepared(rows, [HEADER[0], *HEADER[2:]]), ["A1_left"], False)
    assert {row.id for row in ingest.read_data(params).rows} == {row[0] for row in rows[2:]}
    assert not files_with(".", ["A1_left", "A1_right", '"a1"'])


def test_a_slip_erases_nothing_and_a_patient_can_be_kept_out_before_they_come(rows):
    params = prepared(rows)
    for name, message in [("99", "knows no patient '99'"), ("case0", "a case of patient '1'")]:
        with pytest.raises(InputError, match=message):
            forget_patients(params, ["2", name], False)
    assert not paths.FORGOTTEN.exists() and len(case_ids()) == 20
    assert "No registered version was trained on them." in forget_patients(params, ["99"], True)
    prepared([*rows, ["later", "99", "eye21.png", "DR", ""]])
    assert len(case_ids()) == 20


def test_the_users_own_files_are_named_and_left_whole(rows):
    rows[0][1] = rows[1][1] = "MRN-5501"
    params = prepared(rows)
    with Path(".git/info/exclude").open("a") as ignored:
        ignored.write("/data/MRN-5501/photo.png\n")
    notes = write_rows(Path("notes.csv"), [["case_id", "patient_id"], ["case0", "MRN-5501"]])
    with Repo() as repo:
        repo.add(str(notes))
    said = "\n".join(forget_patients(params, ["MRN-5501"], False))
    assert re.search(r"cases.csv, rows 2, 3\n.*2 image files, in \S*data\n", said) and "notes.csv, which names" in said
    (in_cache,) = files_with(".", ["MRN-5501"]) - {notes}
    assert in_cache.read_bytes() == notes.read_bytes() and str(in_cache) in said
    assert len(read_rows(Path("data/cases.csv"))) == 20
    run(".", "git", "check-ignore", "data/MRN-5501/photo.png")
