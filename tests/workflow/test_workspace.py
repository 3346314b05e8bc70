import json
import zipfile

import pytest

from mrdf.config.params import load_params
from mrdf.core.errors import InputError
from mrdf.core.paths import TEMPLATE
from mrdf.workflow.workspace import COPIED, create_workspace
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
    assert "Too few patients" in run(tmp_path, "mrdf", "init", ".", "--sheet", "cases.csv", "--preset", "cpu").stderr
    assert load_params(tmp_path / "params.yaml").data.sheet == "cases.csv"
    assert run(tmp_path, "git", "status", "--porcelain").stdout == ""
    assert "cases.csv" not in run(tmp_path, "git", "ls-files").stdout


def test_the_wheel_carries_one_package_and_the_workspace_files(tmp_path):
    run(TEMPLATE, "python", "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"mrdf"}
    assert {
        f"mrdf/template/{name}"
        for name in (*COPIED, "params.yaml", ".gitignore", "data/README.md", "benchmarks/speed/timing.py")
    } <= set(names)
    assert "mrdf/service/page/main.js" in names


@pytest.mark.parametrize(
    "name", ["results/tables/thesis.xlsx", "work/final/notes.txt", "registry/patients.csv", "mlflow.db"]
)
def test_init_refuses_a_folder_whose_files_the_pipeline_would_touch(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("Mine.")
    with pytest.raises(InputError, match=f"already has {name.partition('/')[0]}"):
        create_workspace(tmp_path, "demo", {"data": {}}, [])
    assert not (tmp_path / "params.yaml").exists()


def test_in_the_users_repository_their_files_stay_visible_and_the_cases_do_not(clinic):
    run(clinic, "git", "init")
    (clinic / ".gitignore").write_text("*.log")
    columns = {"case": "编号", "modalities": {"cfp": ["彩照"]}, "label": "分级"}
    data = {"sheet": str(clinic / "my cases.csv"), "images": str(clinic / "图 片"), "columns": columns}
    create_workspace(clinic, "cpu", {"data": data}, [])
    for name in ("analysis.py", "data/load.py", "work/dataset.json", "results/splits.csv", "run.log"):
        (clinic / name).touch()
    seen = run(
        clinic, "git", "-c", "core.quotepath=off", "ls-files", "--others", "--exclude-standard"
    ).stdout.splitlines()
    assert set(seen) == {"analysis.py", "data/load.py", "data/README.md", ".gitignore", "params.yaml", *COPIED}
    assert "cases" not in (clinic / ".gitignore").read_text().replace("single cases", "")


RETFOUND = [
    "model.backbone=vit_large_patch16_224.mae",
    "model.depth=24",
    "model.frozen_blocks=24",
    "model.pretrained=absent.pth",
]


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("cpu", ["images.size=240"], "multiple of 42.*210 or 252"),
        ("retfound", [], "--weights FILE"),
        ("cpu", ["model.heads=6"], "does not divide the width, 128"),
        ("cpu", ["model.backbone=resnet18"], "resnet18"),
        ("demo", ["train.device=cuda:7"], "PyTorch sees"),
        ("demo", ["tables=[tabel5]"], "Did you mean 'table5'"),
        ("demo", ["train.epochs=1", "train.epochs=2"], "train.epochs is given twice"),
    ],
)
def test_settings_that_cannot_train_are_refused_by_init(tmp_path, preset, settings, message):
    with pytest.raises(InputError, match=message):
        create_workspace(tmp_path / "study", preset, {"data": {}}, settings)
    assert not (tmp_path / "study").exists()


def test_the_documented_retfound_settings_build(tmp_path):
    said = create_workspace(tmp_path / "study", "gpu", {"data": {}}, [*RETFOUND, "images.size=448"])
    assert any("no absent.pth yet" in line for line in said)


def test_a_flag_given_twice_is_an_error(clinic):
    assert "--case is given twice" in init(clinic, "--case", "患者", status=2).stderr
