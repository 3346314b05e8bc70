"""One run at a time in a workspace, and how the last one ended."""

import os
from datetime import datetime
from typing import Literal

from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.files import Record
from mrdf.core.processes import is_held

# A flow sets this for the stages that it starts. Its value is the folder of stage_channel.py.
IN_FLOW = "MRDF_IN_FLOW"


class LastRun(Record):
    flow: str
    started: datetime
    state: Literal["running", "finished", "failed"] = "running"
    summary: list[str] = []

    def text(self) -> str:
        state = "was killed" if self.state == "running" and not flow_is_running() else self.state
        return "\n".join([f"Last run: {self.flow}, started {self.started:%Y-%m-%d %H:%M %z}, {state}.", *self.summary])


def flow_is_running() -> bool:
    # Other stages take the lock for an instant to ask the same question, so wait a little.
    return is_held(paths.FLOW_LOCK, timeout=0.5)


def refuse_during_flow() -> None:
    if IN_FLOW not in os.environ and flow_is_running():
        raise InputError("A scheduled run is using this workspace. Try again when `mrdf models` shows that it ended.")
