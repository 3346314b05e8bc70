"""Driving DVC one stage at a time. The graph is read from DVC, never restated."""

import os
import subprocess
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from graphlib import TopologicalSorter
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.processes import child_environment, end_tree, end_with
from mrdf.workflow.last_run import IN_FLOW
from mrdf.workflow.stage_channel import MESSAGES, REJECTED


class StageCrash(RuntimeError):
    """A failure that the input did not cause, so another try may help."""


class StageGraph:
    def __init__(self) -> None:
        from dvc.exceptions import DvcException
        from dvc.repo import Repo

        try:
            with Repo() as repo:
                self._upstream = {stage: list(repo.index.graph.successors(stage)) for stage in repo.index.graph}
        except DvcException:
            raise InputError("DVC cannot read dvc.yaml or params.yaml. Run `dvc dag` to see why.") from None

    def rounds(self, target: str, done: Collection[str]) -> Iterator[list[str]]:
        """The stages up to `target` that are not done, in rounds whose stages do not depend on one another."""
        # As in `dvc repro`, a target is a stage, a matrix of stages or an output.
        pending = {
            stage
            for stage in self._upstream
            if target in (stage.addressing, stage.addressing.partition("@")[0], *map(str, stage.outs))
        }
        if not pending:
            raise InputError(f"dvc.yaml has no stage {target!r}.")
        upstream: dict[str, list[str]] = {}
        while pending:
            stage = pending.pop()
            if stage.addressing not in upstream and stage.addressing not in done:
                upstream[stage.addressing] = [s.addressing for s in self._upstream[stage] if s.addressing not in done]
                pending.update(self._upstream[stage])
        order = TopologicalSorter(upstream)
        order.prepare()
        while ready := sorted(order.get_ready()):
            yield ready
            order.done(*ready)


def run_stage(stage: str, variables: dict[str, str], publish: Callable[[str], None]) -> None:
    """The whole output goes to a local log. `publish` gets only the messages that the stage offers."""
    log_path = paths.LOGS / f"{stage}.log"
    log_path.parent.mkdir(parents=True, exist_ok=True)
    command = ["dvc", "--wait-for-lock", "repro", "--single-item", stage]
    with (
        TemporaryDirectory() as channel,
        Path(channel, MESSAGES).open("w+", encoding="utf-8", errors="replace") as messages,
        log_path.open("wb", buffering=0) as log,
    ):
        environment = child_environment(**variables, **{IN_FLOW: channel})
        process = psutil.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        try:
            for line in process.stdout:
                log.write(line)
                # A message reaches its file before it reaches the pipe, so none is missed.
                for message in filter(str.strip, messages.readlines()):
                    publish(message.rstrip())
            status = process.wait()
        finally:
            end_tree(process)
        if status:
            error = InputError if Path(channel, REJECTED).exists() else StageCrash
            raise error(f"The stage {stage} failed. Its output is in {log_path}.")


def _is_dvc_repro(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        words = [Path(word).stem for word in process.cmdline()]
        return "dvc" in words[:3] and bool({"repro", "exp"} & set(words)) and Path(process.cwd()) == Path.cwd()
    return False


def dvc_is_running() -> bool:
    return any(map(_is_dvc_repro, psutil.process_iter()))


def exit_with_dvc() -> None:
    """A killed `dvc` or flow leaves its stage running, so the stage watches them and exits by itself."""
    if dvc := next(filter(_is_dvc_repro, psutil.Process().parents()), None):
        end_with(dvc, dvc.parent() if IN_FLOW in os.environ else None)
