"""The flows on a real Prefect server."""

import re
import subprocess
import time

import httpx
import pytest
from filelock import FileLock

from mrdf.core.files import read_json
from tests.helpers import environment, prefect_rows, read_rows, run, set_params, write_rows


def test_a_schedule_fires_and_with_nothing_new_trains_and_registers_nothing(workspace):
    command, record = (
        ["mrdf", "schedule", "--cron", "* * * * *", "--timezone", "Asia/Shanghai"],
        workspace / ".mrdf/last_run.json",
    )
    with (workspace / "log").open("w") as log:
        scheduler = subprocess.Popen(command, cwd=workspace, env=environment(), stdout=log, stderr=log)
    try:
        for _ in range(600):
            if scheduler.poll() is not None or (record.exists() and read_json(record)["state"] != "running"):
                break
            time.sleep(0.5)
        assert record.exists() and read_json(record)["state"] == "finished", (workspace / "log").read_text()
        api = f"http://127.0.0.1:{(workspace / '.mrdf/prefect/port').read_text()}/api"
        refused = httpx.post(f"{api}/flows/filter", headers={"Origin": "http://other.example"})
        assert refused.status_code == 401 and "access-control-allow-origin" not in refused.headers
    finally:
        scheduler.terminate()
        scheduler.wait(60)
    with pytest.raises(httpx.TransportError):
        for _ in range(100):
            httpx.get(f"{api}/health")
            time.sleep(0.2)
    assert {"validate", "train@mrdf-1", "export"} <= {
        name for (name,) in prefect_rows(workspace, "SELECT name FROM task_run")
    }
    assert "didn't change" in (workspace / ".mrdf/logs/final.log").read_text()
    assert not (workspace / ".mrdf/logs/ablation.log").exists()
    listed = run(workspace, "mrdf", "models").stdout
    assert "finished" in listed and "No challenger to judge" in listed and not re.search(r"^2 ", listed, re.MULTILINE)


def test_a_failed_stage_fails_the_flow_and_notifies_without_naming_a_case(workspace):
    set_params(workspace, schedule={"notify": ["tee", "notified"]})
    rows = read_rows(workspace / "data/phantom/cases.csv")
    write_rows(workspace / "data/phantom/cases.csv", [list(rows[0]), *(row.values() for row in [rows[0], *rows])])
    assert "The stage validate failed" in run(workspace, "mrdf", "run", status=2).stderr
    assert "synthetic-00000" in (workspace / ".mrdf/logs/validate.log").read_text()
    assert "validate failed" in (workspace / "notified").read_text()
    assert re.search("Last run: retrain.*failed", run(workspace, "mrdf", "models").stdout)
    assert prefect_rows(workspace, "SELECT state_type FROM flow_run") == [("FAILED",)]
    for path in (workspace / "notified", *(workspace / ".mrdf/prefect").glob("prefect.db*")):
        assert not re.search(rb"synthetic-p?\d{5}", path.read_bytes())


def test_a_manual_run_is_turned_away_during_a_flow(workspace):
    with FileLock(workspace / ".mrdf/locks/flow"):
        assert "A scheduled run is using" in run(workspace, "dvc", "repro", status=255).stderr
    assert (workspace / "work/code/train").exists()


def test_the_systemd_unit_and_bad_schedules(workspace):
    def schedule(cron, zone, status=0):
        return run(
            workspace, "mrdf", "schedule", "--cron", cron, "--timezone", zone, "--systemd", "a.service", status=status
        )

    assert "not a time zone" in schedule("0 2 1 * *", "Shanghai", 2).stderr
    assert "not valid" in schedule("monthly", "UTC", 2).stderr
    schedule("0 2 1 * *", "UTC")
    unit = (workspace / "a.service").read_text()
    assert f"WorkingDirectory={workspace}\n" in unit and '"--cron" "0 2 1 * *"' in unit


def test_clean_keeps_the_champion_and_the_results(workspace):
    run(workspace, "mrdf", "clean", "--versions")
    assert not (workspace / ".mrdf/cache").exists()
    assert "up to date" in run(workspace, "dvc", "status", "final", "export").stdout
    run(workspace, "mrdf", "export", "kept")
