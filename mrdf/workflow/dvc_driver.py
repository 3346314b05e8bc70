"""Driving DVC one stage at a time. The graph is read from DVC, never restated."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from graphlib import TopologicalSorter
from pathlib import Path

import psutil

from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.processes import child_environment, end_tree, end_with
from mrdf.workflow.last_run import IN_FLOW

# Their messages quote ids and paths.
PRIVATE_STAGES = ("ingest", "validate")
DVC_ADVICE = ("To track", "To enable", "Use `dvc push`", "Updating lock", "\t")


class StageCrash(RuntimeError):
    """Not caused by the input, so another try may help."""


def stages_up_to(target: str) -> Iterator[list[str]]:
    """In rounds: the stages of a round do not depend on one another."""
    done = subprocess.run(["dvc", "dag", "--dot", target], env=child_environment(), capture_output=True, text=True)
    if done.returncode:
        raise InputError("DVC cannot read dvc.yaml or params.yaml. Run `dvc dag` to see why.")
    order: TopologicalSorter[str] = TopologicalSorter()
    for earlier, later in re.findall(r'"([^"]+)" -> "([^"]+)"', done.stdout):
        order.add(later, earlier)
    order.prepare()
    while ready := sorted(order.get_ready()):
        yield ready
        order.done(*ready)


def run_stage(stage: str, variables: dict[str, str], publish: Callable[[str], None]) -> None:
    """The whole output goes to a local file. `publish` gets only what cannot name a case."""
    log = paths.LOGS / f"{stage}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    private, line = stage in PRIVATE_STAGES, ""
    command, environment = ["dvc", "--wait-for-lock", "repro", "--single-item", stage], child_environment(**variables)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with log.open("w", encoding="utf-8", buffering=1) as file:
        process = psutil.Popen(command, env=environment, encoding="utf-8", errors="replace", **pipes)
        try:
            for line in filter(str.strip, process.stdout):
                file.write(line)
                private = private or line.startswith(("Error", "ERROR", "Traceback"))
                if not private and not line.startswith(DVC_ADVICE):
                    publish(line.rstrip())
            status = process.wait()
        finally:
            end_tree(process)
    if status:
        failure = InputError if line.rstrip().endswith("exited with 2") else StageCrash
        raise failure(f"The stage {stage} failed. Its output is in {log}.")


def _is_reproducing(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        words = [Path(word).stem for word in process.cmdline()]
        return "dvc" in words[:3] and bool({"repro", "exp"} & set(words)) and Path(process.cwd()) == Path.cwd()
    return False


def someone_else_is_reproducing() -> bool:
    return any(map(_is_reproducing, psutil.process_iter()))


def end_with_dvc() -> None:
    """DVC leaves its stage running when it is killed, and so does a flow."""
    if dvc := next(filter(_is_reproducing, psutil.Process().parents()), None):
        end_with(dvc, dvc.parent() if IN_FLOW in os.environ else None)
