"""A workspace over several months, with an MLflow server as its store."""

import random
import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from mrdf.config.data_params import PhantomParams
from mrdf.core.files import read_json
from mrdf.data.names import patient_key
from mrdf.data.phantom import write_phantom
from mrdf.data.splits import is_held_out
from tests.drills.tools import TRACE, beyond_loopback, processes_in, silent, stage_process, started, wait_for
from tests.helpers import prefect_rows, read_rows, run, set_params, write_rows

STORE = "http://127.0.0.1:5055"


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url).is_success


@pytest.fixture
def store(tmp_path):
    (folder := tmp_path / "server/store").mkdir(parents=True)
    options = ["--backend-store-uri", "sqlite:///mlflow.db", "--artifacts-destination", "artifacts", "--workers", "1"]
    with started(folder, "mlflow", "server", "--port", "5055", *options, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):
        wait_for(lambda: answers(f"{STORE}/health"))
        yield folder


def test_more_data_is_promoted_shuffled_labels_are_refused_and_rollback_restores(tmp_path, store):
    rows = read_rows(write_phantom(tmp_path / "data", PhantomParams(cases=400)))
    study, header = tmp_path / "study", list(rows[0])[:-1]

    def write_month(number, item):
        write_rows(tmp_path / f"data/month-{number}.csv", [header, *([row[name] for name in header] for row in item)])

    def predictions():
        return run(study, "mrdf", "predict", "../new.csv", "--images", "../data").stdout

    write_month(1, rows[:160])
    write_rows(tmp_path / "new.csv", [header, *(list(row.values())[:-1] for row in rows[:5])])
    settings = ["split.folds=2", "split.holdout=0.25", "train.epochs=8", "train.batch_size=8"]
    options = [f"--set={item}" for item in (*settings, f"registry.tracking_uri={STORE}")]
    run(tmp_path, "mrdf", "init", study, "--sheet", "data/month-*.csv", "--preset", "demo", *options)
    with started(study, "mrdf", "run") as flow:
        wait_for(lambda: stage_process(study, "train", "mrdf", "1")).kill()
        assert flow.wait() == 0, (tmp_path / "log").read_text()
    assert prefect_rows(study, "SELECT name FROM task_run WHERE run_count > 1") == [("train@mrdf-1",)]
    before = predictions()

    rows[-1]["labels"], rows[-3]["labels"] = "", "unheard of"
    half_copied = tmp_path / "data" / rows[-5]["cfp"]
    half_copied.write_bytes(half_copied.read_bytes()[:900])
    write_month(2, rows[160:])
    summary = silent(study, "mrdf", "run").stdout
    assert "Version 2 is the new champion" in summary and re.search("Drift.*labelled.*absent", summary, re.DOTALL)
    assert read_json(study / "work/data_summary.json")["held_back_cases"] == 3
    assert predictions() != before

    trained = [row for row in rows[:-6] if not is_held_out(patient_key(row["patient_id"]), 0.25)]
    for row, labels in zip(
        trained, random.Random(0).sample([row["labels"] for row in trained], len(trained)), strict=True
    ):
        row["labels"] = labels
    write_month(1, rows[:160])
    write_month(2, rows[160:])
    summary = run(study, "mrdf", "run").stdout
    assert "Version 3 is refused" in summary and "f1 is lower" in summary

    run(study, "mrdf", "rollback")
    assert predictions() == before
    assert not (study / "mlflow.db").exists()
    for path in (*store.rglob("*"), *(study / ".mrdf/prefect").glob("prefect.db*")):
        assert path.is_dir() or not re.search(rb"synthetic-p?\d{5}", path.read_bytes()), path


def test_a_missed_run_is_made_up_and_closing_the_pages_leaves_the_schedule(waiting):
    set_params(waiting, phantom={"cases": 240}, train={"epochs": 6})
    due = (datetime.now(UTC) + timedelta(seconds=130)).replace(second=0)
    cron = f"{due.minute} {due.hour} {due.day} * *"
    run(waiting, "mrdf", "schedule", "--cron", cron, "--timezone", "UTC", "--systemd", "mrdf.service")
    command = re.search("ExecStart=(.*)", (waiting / "mrdf.service").read_text())[1]
    log, record = waiting.parent / "log", waiting / ".mrdf/last_run.json"
    with started(waiting, "sh", "-c", f"exec {command}") as scheduler:
        wait_for(lambda: "until this is stopped" in log.read_text() and prefect_rows(waiting, "SELECT * FROM flow_run"))
        scheduler.kill()
        wait_for(lambda: not processes_in(waiting), 20)
    time.sleep((due - datetime.now(UTC)).total_seconds() + 5)
    assert not record.exists()
    trace = waiting.parent / "trace"
    with started(waiting, *TRACE, str(trace), "mrdf", "ui", "--no-browser") as tracer:
        pages = wait_for(lambda: re.search(r"MLflow: (\S+)\nPrefect: (\S+)", log.read_text()))
        assert all(map(answers, pages.groups()))
        foreign = {"Origin": "http://other.example"}
        assert httpx.post(f"{pages[1]}/api/2.0/mlflow/experiments/search", headers=foreign).status_code == 403
        with started(waiting, "sh", "-c", f"exec {command}"):
            wait_for(record.exists)
            tracer.children()[0].terminate()
            wait_for(lambda: read_json(record)["state"] == "finished")
    assert not beyond_loopback(trace)


def test_missing_weights_fail_at_once_and_say_how_to_get_them(waiting, tmp_path):
    set_params(waiting, model={"pretrained": True})
    said = run(waiting, "dvc", "repro", status=255, HF_HOME=str(tmp_path)).stderr
    assert "Cannot fetch the pretrained weights" in said and "mrdf fetch" in said and "epoch" not in said
