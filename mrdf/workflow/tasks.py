"""The Prefect tasks that the flows in pipelines/ are made of. Prefect stores what they log, so it names no case."""

import json
import logging
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

import psutil
from filelock import FileLock
from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from mrdf.config.params import load_params
from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.processes import end_with
from mrdf.data.checks.findings import Summary
from mrdf.inference.bundle import MANIFEST, Manifest
from mrdf.registry.promotion import run_gate
from mrdf.registry.versions import CROWNED_TAG, GATE_TAG, Registry
from mrdf.workflow import dvc_driver as dvc
from mrdf.workflow.cluster import spread
from mrdf.workflow.drift import drift_table
from mrdf.workflow.last_run import IN_FLOW, LastRun
from mrdf.workflow.stages.ingest import UNATTENDED

WAIT_SECONDS = 5
NOTIFY_SECONDS = 60


def _without_needless_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], InputError | dvc.StageCrash):
        record.exc_info = None
    return True


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_without_needless_traceback)


@contextmanager
def sole_run(flow: str) -> Iterator[list[str]]:
    """Wait for the workspace, then record how the run ends. Yields the summary, to add lines to."""
    if "PREFECT__FLOW_RUN_ID" in os.environ:
        # A scheduler started this run, and Prefect's server goes with it.
        end_with(psutil.Process().parent())
    with FileLock(paths.FLOW_LOCK) as lock:
        while dvc.someone_else_is_reproducing():
            # Its stages refuse to run while a flow holds the lock.
            lock.release()
            while dvc.someone_else_is_reproducing():
                time.sleep(WAIT_SECONDS)
            lock.acquire()
        run = LastRun(flow=flow, started=datetime.now().astimezone())
        run.save(paths.LAST_RUN)
        try:
            yield run.summary
            run.state = "finished"
        except BaseException as error:
            run.state = "failed"
            run.summary.append(str(error) if isinstance(error, InputError | dvc.StageCrash) else type(error).__name__)
            raise
        finally:
            run.save(paths.LAST_RUN)
            if run.state == "failed":
                _notify(run)
            create_markdown_artifact(
                "\n".join(f"    {line}" for line in run.text().splitlines()), key=f"{flow}-summary"
            )


def _notify(run: LastRun) -> None:
    try:
        if command := load_params().schedule.notify:
            subprocess.run(command, input=run.text().encode(), timeout=NOTIFY_SECONDS, check=True)
    except (InputError, OSError, subprocess.SubprocessError) as error:
        # Only the kind: the command may hold a secret.
        get_run_logger().error("schedule.notify did not run: %s", type(error).__name__)


@task(
    task_run_name="{name}",
    cache_policy=NO_CACHE,
    retries=2,
    retry_delay_seconds=WAIT_SECONDS,
    retry_condition_fn=lambda _task, _run, state: isinstance(state.data, dvc.StageCrash),
)
def stage(name: str, variables: dict[str, str], workspace: str = os.curdir) -> None:
    os.chdir(workspace)
    dvc.run_stage(name, variables, get_run_logger().info)


def reproduce(target: str, unattended: bool = False) -> list[str]:
    """Bring `target` up to date, a task a stage. Unattended, cases that are not ready are held back."""
    variables = {IN_FLOW: "1"}
    if unattended:
        champion = _champion()
        variables[UNATTENDED] = json.dumps(champion.layout.classes if champion else [])
    params = load_params()
    for names in dvc.stages_up_to(target):
        together = [name for name in names if name.startswith("train") and params.cluster.ray]
        if together:
            spread(stage, together, variables, params)
        for name in names:
            if name not in together:
                stage(name, variables)
    return Summary.load(paths.DATA_SUMMARY).lines()


def _champion() -> Manifest | None:
    registry = Registry.open(load_params())
    number = registry.aliases().get("champion")
    return Manifest.load(registry.bundle(number) / MANIFEST) if number else None


@task(cache_policy=NO_CACHE)
def measure_drift() -> list[str]:
    champion = _champion()
    table = drift_table(champion) if champion else None
    return table.text().splitlines() if table else []


@task(cache_policy=NO_CACHE)
def judge_challenger() -> list[str]:
    params = load_params()
    registry = Registry.open(params)
    number = registry.resolve("challenger")
    # A version that was refused, or withdrawn by a person, must not come back by itself.
    if {GATE_TAG, CROWNED_TAG} & registry.versions()[number].tags.keys():
        return [f"No challenger to judge. The champion is version {registry.aliases().get('champion', 'none')}."]
    verdict = run_gate(registry, number, params.gate)
    return [*verdict.lines(), f"Version {number} is {'the new champion' if verdict.passed else 'refused'}."]
