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
    """Puts this Python environment's commands on the PATH, which a scheduler does not do."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"} | extra


def is_held(lock: Path, timeout: float = 0) -> bool:
    try:
        with FileLock(lock, timeout=timeout):
            return False
    except Timeout:
        return True


def end_tree(process: psutil.Process) -> None:
    """End a process and its descendants, which would otherwise be orphaned."""
    with suppress(psutil.NoSuchProcess):
        tree = [process, *process.children(recursive=True)]
        for member in tree:
            with suppress(psutil.NoSuchProcess):
                member.terminate()
        for member in psutil.wait_procs(tree, timeout=10)[1]:
            member.kill()


def end_with(*parents: psutil.Process | None) -> None:
    """End this process and its children as soon as one of `parents` has gone, even by SIGKILL."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while all(
                parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE for parent in filter(None, parents)
            ):
                time.sleep(WATCH_SECONDS)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
