"""Driving DVC one stage at a time. The graph is read from DVC, never restated."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from graphlib import TopologicalSorter
from pathlib import Path

import psutil

from mrdf import paths
from mrdf.errors import InputError

# Their messages quote ids and paths.
PRIVATE_STAGES = ("ingest", "validate")
DVC_ADVICE = ("To track", "To enable", "Use `dvc push`", "Updating lock", "\t")


class StageCrash(RuntimeError):
    """Not caused by the input, so another try may help."""


def child_environment(**extra: str) -> dict[str, str]:
    """Under a scheduler nothing has put this environment's commands on the PATH."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"} | extra


def stages_up_to(target: str) -> list[str]:
    done = subprocess.run(["dvc", "dag", "--dot", target], env=child_environment(), capture_output=True, text=True)
    if done.returncode:
        raise InputError("DVC cannot read dvc.yaml or params.yaml. Run `dvc dag` to see why.")
    order: TopologicalSorter[str] = TopologicalSorter()
    for earlier, later in sorted(re.findall(r'"([^"]+)" -> "([^"]+)"', done.stdout)):
        order.add(later, earlier)
    return list(order.static_order())


def run_stage(stage: str, variables: dict[str, str], publish: Callable[[str], None]) -> None:
    """The whole output goes to a local file. `publish` gets only what cannot name a case."""
    log = paths.LOGS / f"{stage}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    private, line = stage in PRIVATE_STAGES, ""
    command, environment = ["dvc", "repro", "--single-item", stage], child_environment(**variables)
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


def end_tree(process: psutil.Process) -> None:
    """Ending a process alone would orphan what it started."""
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.terminate()
        for member in psutil.wait_procs(family, timeout=10)[1]:
            member.kill()


def someone_else_is_reproducing() -> bool:
    for process in psutil.process_iter(["cmdline", "cwd"]):
        words = [Path(word).stem for word in process.info["cmdline"] or ()]
        if "dvc" in words[:3] and {"repro", "exp"} & set(words) and process.info["cwd"] == str(Path.cwd()):
            return True
    return False
