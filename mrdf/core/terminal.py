"""Messages and progress bars. They go to stderr, so that stdout can be piped."""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import TextIO, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

Item = TypeVar("Item")
# Files that also get every message.
MESSAGE_COPIES: list[TextIO] = []


def printable(text: str) -> str:
    """Escape codes in a user's text must not drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def say(message: str) -> None:
    for stream in (sys.stderr, *MESSAGE_COPIES):
        print(printable(message), file=stream, flush=True)


def progress(items: Iterable[Item], title: str, total: int | None = None) -> Iterator[Item]:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        yield from bar.track(items, total=total, description=title)
