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
from mrdf.registry.promotion import champion_is_marked, run_gate, waiting_versions
from mrdf.registry.versions import Registry
from mrdf.workflow import dvc_driver as dvc
from mrdf.workflow.cluster import run_on_ray
from mrdf.workflow.drift import drift_table, monitor_and_notify
from mrdf.workflow.last_run import LastRun
from mrdf.workflow.stages.ingest import UNATTENDED

WAIT_SECONDS = 5
NOTIFY_SECONDS = 60
OUTCOMES = {"passed": "the new champion", "refused": "refused", "deferred": "refused for now, and will be judged again"}


def _drop_expected_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], InputError | dvc.StageCrash):
        record.exc_info = None
    return True


for _logger in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_logger).addFilter(_drop_expected_traceback)


@contextmanager
def exclusive_run(flow: str) -> Iterator[list[str]]:
    """Wait until no other run uses the workspace, and record how this one ends. Yields its summary's lines."""
    if "PREFECT__FLOW_RUN_ID" in os.environ:
        # A scheduler started this run. Prefect's server ends with the scheduler, so the run must too.
        end_with(psutil.Process().parent())
    with FileLock(paths.FLOW_LOCK) as lock:
        while dvc.dvc_is_running():
            # The stages of that `dvc repro` refuse to run while a flow holds the lock.
            lock.release()
            while dvc.dvc_is_running():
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
                _notify(run.text())
            create_markdown_artifact(
                "\n".join(f"    {line}" for line in run.text().splitlines()), key=f"{flow}-summary"
            )


def _notify(text: str) -> bool:
    """Returns whether it was sent."""
    try:
        if command := load_params().schedule.notify:
            subprocess.run(command, input=text.encode(), timeout=NOTIFY_SECONDS, check=True)
            return True
    except (InputError, OSError, subprocess.SubprocessError) as error:
        # The error's text is left out, because it quotes the command, which may hold a secret.
        get_run_logger().error("schedule.notify did not run: %s", type(error).__name__)
    return False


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


class Pipeline:
    """One pass over dvc.yaml, with a task for each stage. A step runs only the stages that earlier steps have not.

    In an unattended pass, cases that are not ready are held back, and do not fail the run.
    """

    def __init__(self, unattended: bool = False) -> None:
        self._params, self._graph = load_params(), dvc.StageGraph()
        self._done: set[str] = set()
        self._variables: dict[str, str] = {}
        if unattended:
            champion = _champion_manifest()
            targets = champion.layout.targets if champion else []
            self._variables[UNATTENDED] = json.dumps({target.name: target.classes for target in targets})

    def check_data(self) -> list[str]:
        """Returns the lines of the data's summary."""
        self.run_up_to("validate")
        return Summary.load(paths.DATA_SUMMARY).lines()

    def train_and_cross_validate(self, ablations: bool = False) -> None:
        """`ablations` adds those and the other methods, which a cluster trains beside the candidates."""
        self.run_up_to("ablation" if ablations else "evaluate")

    def register(self) -> None:
        self.run_up_to("register")

    def write_report(self) -> None:
        self.run_up_to("report")

    def run_up_to(self, target: str) -> None:
        for names in self._graph.rounds(target, self._done):
            on_ray = [name for name in names if name.startswith("train") and self._params.cluster.ray]
            if on_ray:
                run_on_ray(stage, on_ray, self._variables, self._params)
            for name in names:
                if name not in on_ray:
                    stage(name, self._variables)
            self._done.update(names)


def reproduce(target: str, unattended: bool = False) -> list[str]:
    """Bring `target` up to date in a pass of its own. Returns the lines of the data's summary."""
    pipeline = Pipeline(unattended)
    pipeline.run_up_to(target)
    return pipeline.check_data()


def _champion_manifest() -> Manifest | None:
    registry = Registry.open(load_params())
    version = registry.aliases().get("champion")
    return Manifest.load(registry.bundle(version) / MANIFEST) if version else None


@task(cache_policy=NO_CACHE)
def measure_drift() -> list[str]:
    """Compare the new cases with those that the champion was trained on."""
    champion = _champion_manifest()
    table = drift_table(champion) if champion else None
    return table.text().splitlines() if table else []


@task(cache_policy=NO_CACHE)
def monitor_service() -> list[str]:
    """Write the page on what was served, and notify of each change once."""
    return monitor_and_notify(_notify)


@task(cache_policy=NO_CACHE)
def judge_challenger() -> list[str]:
    """Put the challenger through the gate; if it fails, the versions that were waiting for more cases."""
    params, lines = load_params(), []
    registry = Registry.open(params)
    for version in waiting_versions(registry):
        verdict = run_gate(registry, version, params)
        lines += [*verdict.lines(), f"Version {version} is {OUTCOMES[verdict.outcome]}."]
        if verdict.passed:
            break
    champion = registry.aliases().get("champion", "none")
    if champion_is_marked(registry):
        fault = f"Version {champion} was trained on a forgotten patient, and no version is fit to replace it."
        raise InputError("\n".join([fault, *lines]))
    return lines or [f"No challenger to judge. The champion is version {champion}."]
