import json
import zipfile

import pytest

from mrdf.config.params import load_params
from mrdf.workflow.workspace import COPIED, TEMPLATE
from tests.helpers import read_rows, run, save_fundus, write_rows


@pytest.fixture
def clinic(tmp_path):
    rows = [
        [f"0{n}", n // 2, save_fundus(tmp_path / "图 片" / f"{n}.png", n).name, n % 2, "视盘清晰。"] for n in range(24)
    ]
    write_rows(tmp_path / "my cases.csv", [["编号", "患者", "彩照", "分级", "report"], *rows])
    return tmp_path


def init(folder, *options, status=0):
    mapping = ["--case", "编号", "--modality", "cfp=彩照", "--label", "分级"]
    return run(
        folder,
        "mrdf",
        "init",
        "study",
        "--sheet",
        "my cases.csv",
        "--images",
        "图 片",
        *mapping,
        *options,
        status=status,
    )


def test_init_check_and_split_as_a_user_runs_them(clinic):
    said = init(clinic, "--patient", "患者", "--set", "split.folds=3", "--set", "train.learning_rate=1e-3").stdout
    assert "24 cases of 12 patients" in said and "Modality cfp: 彩照" in said and "leakage" not in said
    assert "Preset: cpu" in said or "Preset: gpu" in said
    study = clinic / "study"
    params = load_params(study / "params.yaml")
    assert (params.data.columns.patient, params.train.learning_rate, params.ablations) == ("患者", 1e-3, {})
    assert params.model.pretrained is True and params.model.backbone_args == {}
    comments = [line for line in (TEMPLATE / "params.yaml").read_text().splitlines() if line.strip().startswith("#")]
    assert set(comments) <= set((study / "params.yaml").read_text().splitlines())
    summary = json.loads(run(study, "mrdf", "check", "--json").stdout)
    assert [summary[key] for key in ("cases", "patients", "images", "task")] == [24, 12, 24, "single-label"]
    assert summary["label_counts"] == {"0": 12, "1": 12}
    run(study, "dvc", "repro", "split")
    assert {row["fold"] for row in read_rows(study / "results/splits.csv")} - {"holdout"} == {"0", "1", "2"}
    (clinic / "图 片/3.png").unlink()
    stopped = run(study, "dvc", "repro", status=255).stderr
    assert "my cases.csv, row 5, column 彩照" in stopped
    assert not (study / "work/candidates").exists()


def test_the_paper_preset_is_section_5(clinic):
    assert "leakage between a patient's eyes" in init(clinic, "--preset", "paper").stdout
    params = load_params(clinic / "study/params.yaml")
    model, train = params.model, params.train
    assert (params.images.size, model.depth, model.window, model.heads, model.rates) == (224, 6, 7, 16, [8, 4, 2])
    assert (train.epochs, train.batch_size, train.learning_rate, train.schedule) == (50, 8, 1e-4, "plateau")
    assert (model.decoder_width, params.reports.max_sentences, params.reports.max_words) == (256, 10, 20)
    assert (train.augment, train.tune_thresholds, params.split.holdout) == (["flip", "rotate"], False, 0)


def test_a_failed_init_leaves_nothing_and_a_second_one_overwrites_nothing(clinic):
    assert "Did you mean 'epochs'" in init(clinic, "--preset", "cpu", "--set", "train.epoch=1", status=2).stderr
    assert "no column '病人'" in init(clinic, "--patient", "病人", status=2).stderr
    assert not (clinic / "study").exists()
    init(clinic, "--preset", "cpu")
    assert "already has" in init(clinic, "--preset", "paper", status=2).stderr
    assert load_params(clinic / "study/params.yaml").model.depth == 12


def test_data_that_lies_in_the_workspace_stays_out_of_git(tmp_path):
    rows = [[save_fundus(tmp_path / "photos" / f"{n}.png", n).relative_to(tmp_path), n % 2] for n in range(4)]
    write_rows(tmp_path / "cases.csv", [["cfp", "label"], *rows])
    run(tmp_path, "mrdf", "init", ".", "--sheet", "cases.csv", "--preset", "cpu")
    assert load_params(tmp_path / "params.yaml").data.sheet == "cases.csv"
    assert run(tmp_path, "git", "status", "--porcelain").stdout == ""
    assert "cases.csv" not in run(tmp_path, "git", "ls-files").stdout


def test_the_wheel_carries_one_package_and_the_workspace_files(tmp_path):
    run(TEMPLATE, "python", "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"mrdf"}
    assert {f"mrdf/template/{name}" for name in (*COPIED, "params.yaml", ".gitignore")} <= set(names)
    assert "mrdf/service/templates/review.js" in names
