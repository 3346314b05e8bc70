import json
import re
import shutil
import sys

import numpy as np
import pytest
from mlflow import MlflowClient
from sklearn.metrics import f1_score

from mrdf.config.params import load_params
from mrdf.core.files import read_json
from tests.helpers import commit_all, read_rows, run, set_params, stages_run

NAME = "mrdf-synthetic"


def client(folder):
    uri = f"sqlite:///{folder / 'mlflow.db'}"
    return MlflowClient(uri, uri)


def runs(folder):
    store = client(folder)
    return store.search_runs([store.get_experiment_by_name(NAME).experiment_id])


def macro_f1(pairs):
    classes = ["drusen", "ischemia", "leakage", "normal", "retinopathy"]
    flags = np.array([[[name in cell.split(";") for name in classes] for cell in pair] for pair in pairs])
    return f1_score(flags[:, 0], flags[:, 1], average="macro")


def test_metrics_are_those_of_the_out_of_fold_predictions(trained):
    folds = {row["case_id"]: row["fold"] for row in read_rows(trained / "results/splits.csv")}
    truth = {row["case_id"]: row["labels"] for row in read_rows(trained / "data/phantom/cases.csv")}
    rows = read_rows(trained / "results/cross_validated.csv")
    assert sorted(row["case_id"] for row in rows) == [name for name, fold in folds.items() if fold != "holdout"]

    def f1(fold):
        return macro_f1([(truth[row["case_id"]], row["prediction"]) for row in rows if folds[row["case_id"]] == fold])

    metrics, scores = read_json(trained / "results/metrics.json"), [f1("0"), f1("1")]
    figures = metrics["candidates"]["mrdf"]
    assert (figures["f1"]["mean"], figures["f1"]["std"]) == pytest.approx(
        (np.mean(scores), np.std(scores, ddof=1)), abs=1e-5
    )
    assert metrics["synthetic"] and figures["bleu_4"]["mean"] > 0.3 and figures["test_seconds"]["mean"] > 0
    assert (figures["meteor"]["mean"] is None) == (shutil.which("java") is None)


def test_mlflow_has_a_run_a_variant_with_its_folds_and_a_champion(trained):
    by_name = {record.info.run_name: record for record in runs(trained)}
    assert len(runs(trained)) == len(by_name) == 7
    for variant in ("mrdf", "cfp_only"):
        parent, fold = by_name[variant], by_name[f"{variant} fold 1"]
        assert fold.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert {"f1", "f1_std", "params_millions", "test_seconds", "cider"} <= parent.data.metrics.keys()
        assert parent.data.params["train.epochs"] == "10" and parent.data.tags["data_hash"]
        assert parent.data.tags["mlflow.source.git.commit"] == run(trained, "git", "rev-parse", "HEAD").stdout.strip()
        assert len(client(trained).get_metric_history(fold.info.run_id, "epoch_train_loss")) == 10
    assert client(trained).get_registered_model(NAME).aliases == {"champion": 1, "challenger": 1}


def test_a_run_lasts_as_long_as_its_training_and_the_champions_links_to_its_folds(trained):
    by_name = {record.info.run_name: record for record in runs(trained)}
    seconds = {name: (record.info.end_time - record.info.start_time) / 1000 for name, record in by_name.items()}
    for name, folder in {"mrdf fold 0": "candidates/mrdf/0", "mrdf final": "final"}.items():
        record = read_json(trained / "work" / folder / "run.json")
        assert seconds[name] == pytest.approx(record["seconds"], abs=0.01)
        assert seconds[name] > sum(epoch["seconds"] for epoch in record["history"])
    assert seconds["mrdf"] == pytest.approx(seconds["mrdf fold 0"] + seconds["mrdf fold 1"], abs=0.01)
    champion = client(trained).get_run(client(trained).get_model_version_by_alias(NAME, "champion").run_id).data
    for name in ("mrdf", "mrdf fold 0", "mrdf fold 1"):
        assert f"/runs/{by_name[name].info.run_id})" in champion.tags["mlflow.note.content"]
    assert champion.params["train.epochs"] == "10"
    assert champion.metrics["params_millions"] > 0 and champion.metrics["test_seconds"] > 0


def test_the_hold_out_has_the_same_table_as_the_folds_and_disputed_labels_are_ranked(trained):
    patients = {row["case_id"]: row["patient_id"] for row in read_rows(trained / "data/phantom/cases.csv")}
    folds, held = (read_rows(trained / f"results/{name}.csv") for name in ("cross_validated", "holdout"))
    assert list(folds[0]) == list(held[0])
    assert {row["case_id"]: row["patient_id"] for row in folds + held} == patients
    suspects = read_rows(trained / "results/suspect_labels.csv")
    wrong = {row["case_id"] for row in folds + held if row["prediction"] != row["truth"] and row["gradable"] == "True"}
    assert {row["case_id"] for row in suspects} == wrong
    assert np.diff([float(row["p_label"]) for row in suspects]).min() >= 0


def test_a_second_run_trains_and_registers_nothing(workspace):
    assert not any(name.startswith("train") for name in stages_run(run(workspace, "dvc", "repro")))
    set_params(workspace, gate={"margin": 0.1})
    assert stages_run(run(workspace, "dvc", "repro")) == {"code", "ingest", "register"}
    assert (len(runs(workspace)), len(client(workspace).search_model_versions())) == (7, 1)


def test_no_case_reaches_git_mlflow_or_the_bundle(workspace):
    run(workspace, "git", "add", "--all")
    tracked = run(workspace, "git", "ls-files").stdout.split()
    assert {"dvc.lock", "results/metrics.json", "results/plots/training.csv"} <= set(tracked)
    shared = [*(workspace / name for name in tracked), workspace / "mlflow.db", *(workspace / "mlartifacts").rglob("*")]
    assert any(path.name == "report.html" for path in shared)
    reference = read_rows(workspace / "data/phantom/cases.csv")[0]["report"].encode()
    for path in filter(lambda path: path.is_file(), shared):
        assert not re.search(rb"synthetic-p?\d{5}|image/jpeg;base64,/9j", path.read_bytes()), path
        assert reference not in path.read_bytes(), path
    pickles = [path for path in workspace.rglob("*") if path.suffix in (".pkl", ".pt", ".pth", ".ckpt")]
    assert pickles == [] and list((workspace / ".mrdf/checkpoints").iterdir()) == []


def test_the_registered_model_loads_with_mlflow_and_agrees_with_mrdf_predict(trained, tmp_path):
    script = (
        "import json, mlflow, pandas\n"
        f"model = mlflow.pyfunc.load_model('models:/{NAME}@champion')\n"
        "sheet = pandas.read_csv('data/phantom/cases.csv').head(3)\n"
        "sheet = sheet.replace('^images/', 'data/phantom/images/', regex=True)\n"
        "print(json.dumps(model.predict(sheet).to_dict('records')))"
    )
    through_mlflow = json.loads(run(trained, sys.executable, "-c", script).stdout)
    run(trained, "mrdf", "predict", "data/phantom/cases.csv", "--out", tmp_path / "out.json")
    direct = read_json(tmp_path / "out.json")
    assert [row | {"model": ""} for row in through_mlflow] == [row | {"model": ""} for row in direct[:3]]
    assert direct[0]["model"] == f"{NAME}/1"
    # A version's figures, in its card and in MLflow, are those of the bundle itself.
    truth = {row["case_id"]: row["labels"] for row in read_rows(trained / "data/phantom/cases.csv")}
    held = {row["case_id"] for row in read_rows(trained / "results/splits.csv") if row["fold"] == "holdout"}
    served = macro_f1([(truth[row["case_id"]], row["prediction"]) for row in direct if row["case_id"] in held])
    (final,) = (record for record in runs(trained) if record.info.run_name == "mrdf final")
    assert final.data.metrics["holdout_f1"] == pytest.approx(served, abs=1e-5)
    assert f"| F1 (%) | {100 * served:.1f} (" in (trained / "work/bundle/model_card.md").read_text()


def test_force_really_trains_and_gives_the_same_outputs(workspace):
    record = workspace / "work/candidates/mrdf/0/run.json"
    before = read_json(record)["test"]
    assert "epoch 1/10" in run(workspace, "dvc", "repro", "--force", "--single-item", "train@mrdf-0").stderr
    assert read_json(record)["test"] == before


def test_no_other_user_can_reach_a_file_that_names_a_case(trained):
    for path in (path for path in trained.rglob("*") if path.is_file() and b"synthetic-0" in path.read_bytes()):
        steps = [path, *(folder for folder in path.parents if trained in folder.parents)]
        assert any(not step.stat().st_mode & 0o077 for step in steps), path


def test_a_group_can_be_let_in(workspace):
    run(workspace, "dvc", "config", "cache.shared", "group")
    run(workspace, "mrdf", "check")
    assert [(workspace / name).stat().st_mode & 0o7777 for name in ("results", "results/checks.html")] == [
        0o2770,
        0o660,
    ]


def test_dvc_shows_the_metrics_and_plots(workspace):
    assert "candidates.mrdf.f1.mean" in run(workspace, "dvc", "metrics", "show").stdout
    plots = json.loads(run(workspace, "dvc", "plots", "show", "--json").stdout)
    assert len(plots["data"]) == 3 and not plots.get("errors")


def test_the_study_page_stands_alone_and_says_it_is_synthetic(trained):
    page = (trained / "results/report.html").read_text()
    assert not re.search(r"https?://|<script", page)
    assert all(text in page for text in ("Synthetic data", "cfp_only", "The worst errors", "nearest image"))
    assert read_rows(trained / "results/tables/differences.csv")[0]["Model"] == "cfp_only"
    assert r"cfp\_only" in (trained / "results/tables/classification.tex").read_text()
    assert load_params(trained / "params.yaml").registered_name == NAME


def test_one_setting_runs_a_table_and_the_users_files_stay(workspace):
    commit_all(workspace)
    set_params(workspace, tables=["modalities"])
    (thesis := workspace / "results/tables/thesis.xlsx").write_text("Mine.")
    done = run(workspace, "dvc", "repro")
    assert "are 4 runs: about" in done.stderr and done.stderr.count("epoch 1/10") == 2
    assert not any(name.startswith(("train@", "final")) for name in stages_run(done))
    rows = read_rows(workspace / "results/tables/modalities.csv")
    assert [row["Model"] for row in rows] == ["cfp_only", "ffa_only", "mrdf"]
    ablated = read_json(workspace / "results/ablation.json")["ablations"]
    full = read_json(workspace / "results/metrics.json")["candidates"]["mrdf"]["f1"]["pooled"]
    shown = float(rows[1]["Pooled F1 less mrdf's"].split()[0].replace("−", "-"))
    assert shown == pytest.approx(100 * (ablated["ffa_only"]["f1"]["pooled"] - full), abs=0.06)
    assert thesis.read_text() == "Mine."
    assert "ablations.ffa_only.f1.mean" in run(workspace, "dvc", "metrics", "diff").stdout
