"""Starting other processes, and leaving none behind."""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

WATCH_SECONDS = 0.2


def child_environment(**extra: str) -> dict[str, str]:
    """Under a scheduler nothing has put this environment's commands on the PATH."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"} | extra


def is_held(lock: Path, patience: float = 0) -> bool:
    try:
        with FileLock(lock, timeout=patience):
            return False
    except Timeout:
        return True


def end_tree(process: psutil.Process) -> None:
    """Ending a process alone would orphan what it started."""
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.terminate()
        for member in psutil.wait_procs(family, timeout=10)[1]:
            member.kill()


def end_with(*starters: psutil.Process | None) -> None:
    """End this process and its children as soon as one of `starters` has gone, even by SIGKILL."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while all(own.is_running() and own.status() != psutil.STATUS_ZOMBIE for own in starters if own):
                time.sleep(WATCH_SECONDS)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
