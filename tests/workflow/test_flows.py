"""The flows on a real Prefect server."""

import re
import subprocess
import sys
import time
from datetime import UTC, datetime

import httpx
import pytest
from filelock import FileLock

from mrdf.core.errors import InputError
from mrdf.core.files import read_json
from mrdf.workflow.dvc_driver import StageGraph
from tests.helpers import environment, prefect_rows, read_rows, run, set_params, write_rows

# A user's flow in the released form. Its stage crashes, and then, on the retry, rejects its input.
FLOW = """
from prefect import flow
from mrdf.workflow.tasks import exclusive_run, reproduce

@flow
def edited():
    with exclusive_run("edited") as summary:
        summary += reproduce("flaky")
"""
FLAKY_STAGE = """
import pathlib, sys, types, warnings
from mrdf.cli import main
from mrdf.core.errors import InputError
from mrdf.core.terminal import say

def run(params):
    say("epoch 1 of the flaky stage")
    warnings.warn("Jane Roe in a warning")
    print("Jane Roe on stdout")
    if (crashed := pathlib.Path("crashed")).exists():
        raise InputError("Jane Roe in a refusal")
    crashed.touch()
    raise RuntimeError("Jane Roe in a crash: exited with 2")

sys.modules["mrdf.workflow.stages.flaky"] = types.SimpleNamespace(run=run)
main()
"""


@pytest.fixture
def untrained(tmp_path):
    run(tmp_path, "mrdf", "init", "untrained", "--set=phantom.cases=40")
    return tmp_path / "untrained"


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.2)
    return value


def test_a_schedule_fires_and_with_nothing_new_trains_and_registers_nothing(workspace):
    hour = (datetime.now(UTC).hour + 12) % 24
    command = ["mrdf", "schedule", "--cron", f"0 {(hour + 8) % 24} * * *", "--timezone", "Asia/Shanghai"]
    record, log = workspace / ".mrdf/last_run.json", workspace / "log"
    with log.open("w") as file:
        variables = environment(PREFECT_RUNNER_POLL_FREQUENCY="1")
        scheduler = subprocess.Popen(command, cwd=workspace, env=variables, stdout=file, stderr=file)
    try:
        wait_for(lambda: "until this is stopped" in log.read_text(), scheduler)
        api = f"http://127.0.0.1:{(workspace / '.mrdf/prefect/port').read_text()}/api"
        query = "SELECT id, expected_start_time FROM flow_run"
        run_id, due = wait_for(lambda: prefect_rows(workspace, query), scheduler)[0]
        assert datetime.fromisoformat(due).hour == hour
        # The run that cron scheduled is brought forward, which saves waiting for the clock.
        state = {"type": "SCHEDULED", "state_details": {"scheduled_time": datetime.now(UTC).isoformat()}}
        auth = tuple((workspace / ".mrdf/prefect/password").read_text().split(":"))
        httpx.post(f"{api}/flow_runs/{run_id}/set_state", json={"state": state, "force": True}, auth=auth, timeout=60)
        wait_for(lambda: record.exists() and read_json(record)["state"] != "running", scheduler)
        assert read_json(record)["state"] == "finished", log.read_text()
        (workspace / "pipelines/stale.py").write_text(FLOW.replace("exclusive_run", "renamed"))
        assert "cannot import name 'renamed'" in run(workspace, "mrdf", "run", "stale", status=2).stderr
        refused = httpx.post(f"{api}/flows/filter", headers={"Origin": "http://other.example"})
        assert refused.status_code == 401 and "access-control-allow-origin" not in refused.headers
    finally:
        scheduler.terminate()
        scheduler.wait(60)
    with pytest.raises(httpx.TransportError):
        for _ in range(100):
            httpx.get(f"{api}/health")
            time.sleep(0.2)
    tasks = [name for (name,) in prefect_rows(workspace, "SELECT name FROM task_run")]
    assert {"validate", "train@mrdf-1", "export"} <= set(tasks) and len(tasks) == len(set(tasks))
    assert "didn't change" in (workspace / ".mrdf/logs/final.log").read_text()
    assert not (workspace / ".mrdf/logs/ablation.log").exists()
    listed = run(workspace, "mrdf", "models").stdout
    assert "finished" in listed and "No challenger to judge" in listed and not re.search(r"^2 ", listed, re.MULTILINE)


def test_a_failed_stage_fails_the_flow_and_notifies_without_naming_a_case(untrained):
    run(untrained, "mrdf", "stage", "ingest")
    set_params(untrained, schedule={"notify": ["tee", "notified"]})
    rows = read_rows(untrained / "data/phantom/cases.csv")
    rows.append(rows[1] | {"case_id": rows[0]["case_id"]})
    write_rows(untrained / "data/phantom/cases.csv", [list(rows[0]), *(row.values() for row in rows)])
    assert "The stage validate failed" in run(untrained, "mrdf", "run", status=2).stderr
    assert "synthetic-00000" in (untrained / ".mrdf/logs/validate.log").read_text()
    assert "validate failed" in (untrained / "notified").read_text()
    assert re.search("Last run: retrain.*failed", run(untrained, "mrdf", "models").stdout)
    assert prefect_rows(untrained, "SELECT state_type FROM flow_run") == [("FAILED",)]
    assert prefect_rows(untrained, "SELECT name FROM task_run WHERE run_count > 1") == []
    for path in (untrained / "notified", *(untrained / ".mrdf/prefect").glob("prefect.db*")):
        assert not re.search(rb"synthetic-p?\d{5}", path.read_bytes())


def test_a_crash_is_retried_a_rejection_is_not_and_only_messages_are_published(untrained):
    (untrained / "pipelines/edited.py").write_text(FLOW)
    (untrained / "flaky.py").write_text(FLAKY_STAGE)
    (untrained / "dvc.yaml").write_text(f"stages:\n  flaky:\n    cmd: {sys.executable} flaky.py stage flaky\n")
    said = run(untrained, "mrdf", "run", "edited", status=2).stderr
    assert "The stage flaky failed" in said and said.count("epoch 1 of the flaky stage") == 2
    assert (untrained / ".mrdf/logs/flaky.log").read_text().count("Jane Roe") >= 3
    stored = b"".join(path.read_bytes() for path in (untrained / ".mrdf/prefect").glob("prefect.db*"))
    assert b"epoch 1 of the flaky stage" in stored
    assert not re.search(rb"Jane Roe|Running stage", stored)


def test_stages_come_in_rounds_and_none_that_is_done_comes_again(trained, monkeypatch):
    monkeypatch.chdir(trained)
    graph = StageGraph()
    done = [name for names in graph.rounds("work/splits.json", []) for name in names]
    assert done[:3] == ["code", "ingest", "validate"] and done[-1] == "split"
    assert list(graph.rounds("train", done)) == [["train@mrdf-0", "train@mrdf-1"]]
    with pytest.raises(InputError, match="no stage 'trian'"):
        next(graph.rounds("trian", done))


def test_a_manual_run_is_turned_away_during_a_flow(workspace):
    with FileLock(workspace / ".mrdf/locks/flow"):
        assert "A scheduled run is using" in run(workspace, "dvc", "repro", status=255).stderr
    assert (workspace / "work/code/train").exists()


def write_unit(folder, cron, zone="UTC", file="a.service", status=0):
    return run(folder, "mrdf", "schedule", "--cron", cron, "--timezone", zone, "--systemd", file, status=status).stderr


def test_only_a_schedule_that_prefect_will_run_as_meant_is_accepted(untrained):
    assert "not a time zone" in write_unit(untrained, "0 2 1 * *", "Shanghai", status=2)
    assert "five fields" in write_unit(untrained, "0 0 2 * * *", status=2)
    for cron in ("0 2 * * 5L", "0 2 30 2 *"):
        assert "not valid for Prefect" in write_unit(untrained, cron, status=2)
    assert not (untrained / "a.service").exists()
    assert re.search(r"Next runs: Fri \S+ 02:00", write_unit(untrained, "0 2 * * L5", "Asia/Shanghai"))


def test_the_systemd_unit_replaces_only_itself(untrained):
    unit = untrained / "a.service"
    for cron in ("0 3 * * *", "0 2 1 * *"):
        write_unit(untrained, cron)
    assert f"WorkingDirectory={untrained}\n" in unit.read_text() and '"--cron" "0 2 1 * *"' in unit.read_text()
    unit.write_text(unit.read_text().replace("[Service]", "[Service]\nNice=10"))
    for path in (unit, untrained / "params.yaml"):
        before = path.read_bytes()
        assert "exists" in write_unit(untrained, "0 4 * * *", file=path, status=2) and path.read_bytes() == before


def test_clean_keeps_the_champion_and_the_results(workspace):
    run(workspace, "mrdf", "clean", "--versions")
    assert not (workspace / ".mrdf/cache").exists()
    assert "up to date" in run(workspace, "dvc", "status", "final", "export").stdout
    run(workspace, "mrdf", "export", "kept")
