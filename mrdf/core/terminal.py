"""Messages and progress bars. They go to stderr, so that stdout can be piped."""

import re
import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TextIO

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

LOG_EVERY_SECONDS = 30
# Files that also get every message.
MESSAGE_COPIES: list[TextIO] = []


def printable(text: str) -> str:
    """Escape codes in a user's text must not drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def say(message: str) -> None:
    for stream in (sys.stderr, *MESSAGE_COPIES):
        print(printable(message), file=stream, flush=True)


def progress[Item](items: Iterable[Item], title: str, total: int | None = None) -> Iterator[Item]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield from _logged(items, title, len(items) if isinstance(items, Sized) else total)
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True) as bar:
        yield from bar.track(items, total=total, description=title)


def _logged[Item](items: Iterable[Item], title: str, total: int | None) -> Iterator[Item]:
    """A log has no bar, so long work gets a line now and then."""
    started = said = time.monotonic()
    for done, item in enumerate(items, start=1):
        yield item
        if (now := time.monotonic()) - said > LOG_EVERY_SECONDS:
            left = f" of {total:,}, about {(now - started) * (total / done - 1) / 60:.0f} minutes left" if total else ""
            say(f"{title}: {done:,}{left}")
            said = now
