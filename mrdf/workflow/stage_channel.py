"""How a stage tells the flow that started it what may be published, and whether it rejected its input.

DVC stands between the two: it mixes its own output with the stage's, and turns every exit code into 255.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any, TextIO

from mrdf.core.errors import InputError
from mrdf.core.terminal import say
from mrdf.workflow.last_run import IN_FLOW

# The files that the stage writes in the folder that IN_FLOW names.
MESSAGES, REJECTED = "messages", "rejected"
# The messages of these stages quote ids and paths.
PRIVATE_STAGES = ("ingest", "validate")


class _MessageTee:
    """Standard error, with a copy of what `say` writes. Libraries' warnings and tracebacks may quote a case."""

    def __init__(self, copy: TextIO) -> None:
        self._stderr, self._copy = sys.stderr, copy

    def write(self, text: str) -> int:
        if sys._getframe(1).f_code is say.__code__:
            self._copy.write(text)
        return self._stderr.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stderr, name)


@contextmanager
def reporting_to_flow(stage: str) -> Iterator[None]:
    """Does nothing unless a flow started this process."""
    if not (folder := os.environ.get(IN_FLOW)):
        yield
        return
    with Path(folder, MESSAGES).open("a", encoding="utf-8", errors="replace", buffering=1) as messages:
        stderr: Any = sys.stderr if stage in PRIVATE_STAGES else _MessageTee(messages)
        try:
            with redirect_stderr(stderr):
                yield
        except InputError:
            Path(folder, REJECTED).touch()
            raise
