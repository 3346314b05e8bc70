"""How a stage tells the flow that started it what may be published, and whether it rejected its input.

DVC stands between the two: it mixes its own output with the stage's, and turns every exit code into 255.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mrdf.core.errors import InputError
from mrdf.core.terminal import MESSAGE_COPIES
from mrdf.workflow.last_run import IN_FLOW

# The files that the stage writes in the folder that IN_FLOW names.
MESSAGES, REJECTED = "messages", "rejected"
# The messages of these stages quote ids and paths.
PRIVATE_STAGES = ("ingest", "validate")


@contextmanager
def reporting_to_flow(stage: str) -> Iterator[None]:
    """Does nothing unless a flow started this process."""
    if not (folder := os.environ.get(IN_FLOW)):
        yield
        return
    with Path(folder, MESSAGES).open("a", encoding="utf-8", errors="replace", buffering=1) as messages:
        # Only our own messages: libraries' warnings and tracebacks may quote a case.
        MESSAGE_COPIES[:] = [] if stage in PRIVATE_STAGES else [messages]
        try:
            yield
        except InputError:
            Path(folder, REJECTED).touch()
            raise
        finally:
            MESSAGE_COPIES.clear()
