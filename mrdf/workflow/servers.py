"""The workspace's own Prefect and MLflow servers, on loopback.

Commands share one Prefect server. Each holds a lease while it lives, and the server ends when none is held.
"""

import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.request import ProxyHandler, Request, build_opener

import psutil
from filelock import FileLock

from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.processes import child_environment, end_tree, is_held

START_SECONDS = 180
LEASES, PORT = paths.PREFECT / "leases", paths.PREFECT / "port"
# The server holds the first lock while it runs. The second is held to start, join or stop it.
SERVER_LOCK, MEMBERSHIP_LOCK = (paths.PREFECT / name for name in ("serving", "turn"))

_lease = FileLock(LEASES / str(os.getpid()))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _responds(url: str) -> bool:
    with suppress(OSError), build_opener(ProxyHandler({})).open(Request(url), timeout=2):
        return True
    return False


def _start_server(name: str, command: list[str], health_url: str, **variables: str) -> psutil.Process:
    log = paths.LOGS / f"{name}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        # Ctrl-C in one terminal must not end a Prefect server that another is using.
        server = psutil.Popen(
            command, env=child_environment(**variables), start_new_session=name == "prefect", **streams
        )
    deadline = time.monotonic() + START_SECONDS
    while not _responds(health_url):
        if server.poll() is not None or time.monotonic() > deadline:
            end_tree(server)
            raise InputError(f"The {name} server did not start. See {log}.")
        time.sleep(0.2)
    return server


def use_workspace_prefect_home() -> None:
    """Call this before Prefect is imported, or it makes a folder in the user's home."""
    paths.PREFECT.mkdir(parents=True, exist_ok=True, mode=0o700)
    os.environ["PREFECT_HOME"] = str(paths.PREFECT.absolute())


def join_prefect() -> str:
    """Point this process and its children at a server, which is started if need be. Returns its pages' address."""
    if address := os.environ.get("PREFECT_API_URL"):
        return address.removesuffix("/api")
    use_workspace_prefect_home()
    with FileLock(MEMBERSHIP_LOCK):
        _lease.acquire()
        if not paths.PREFECT_PASSWORD.exists():
            paths.PREFECT_PASSWORD.write_text(f"mrdf:{secrets.token_urlsafe()}")
        if not (serving := is_held(SERVER_LOCK)):
            PORT.write_text(str(free_port()))
        address, password = f"http://127.0.0.1:{PORT.read_text()}", paths.PREFECT_PASSWORD.read_text()
        os.environ.update(PREFECT_API_AUTH_STRING=password, PREFECT_API_URL=f"{address}/api")
        security = {"PREFECT_SERVER_API_AUTH_STRING": password, "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": address}
        if not serving:
            _start_server("prefect", [sys.executable, "-m", __name__], f"{address}/api/health", **security)
    return address


def _serve_prefect() -> None:
    import uvicorn

    server_lock, membership_lock = FileLock(SERVER_LOCK), FileLock(MEMBERSHIP_LOCK, thread_local=False)
    server_lock.acquire()
    app = "prefect.server.api.server:create_app"
    options = {"factory": True, "access_log": False, "timeout_graceful_shutdown": 3}
    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", int(PORT.read_text()), **options))  # type: ignore[arg-type]

    def watch_leases() -> None:
        # The lock is kept until the process ends, so that no command joins a server that is closing.
        while membership_lock.acquire() and any(map(is_held, LEASES.iterdir())):
            membership_lock.release()
            time.sleep(0.5)
        server.should_exit = True

    threading.Thread(target=watch_leases, daemon=True).start()
    server.run()
    server_lock.release()
    for lease in LEASES.iterdir():
        if not is_held(lease):
            lease.unlink(missing_ok=True)
    # Prefect's threads would delay the exit.
    os._exit(0)


@contextmanager
def mlflow_server(store: str) -> Iterator[str]:
    if store.startswith("http"):
        yield store
        return
    port = str(free_port())
    address = f"http://127.0.0.1:{port}"
    command = ["mlflow", "server", "--backend-store-uri", store, "--host", "127.0.0.1", "--port", port]
    command += ["--workers", "1", "--no-serve-artifacts"]
    # When a service manager stops this process, the `finally` below must still end the server.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    server = _start_server("mlflow", command, f"{address}/health", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    try:
        yield address
    finally:
        end_tree(server)


if __name__ == "__main__":
    _serve_prefect()
