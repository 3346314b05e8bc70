"""The workspace's own Prefect and MLflow servers, on loopback."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.request import ProxyHandler, Request, build_opener

import psutil
from filelock import FileLock, Timeout

from mrdf import paths
from mrdf.errors import InputError
from mrdf.operations.dvc import child_environment, end_tree

START_SECONDS = 180


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _answers(url: str) -> bool:
    with suppress(OSError), build_opener(ProxyHandler({})).open(Request(url), timeout=2):
        return True
    return False


def exit_cleanly_on_sigterm() -> None:
    """So that the servers are ended too when a service manager stops us."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))


@contextmanager
def _running(command: list[str], health: str, **variables: str) -> Iterator[None]:
    log = paths.LOGS / f"{command[0]}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as file:
        server = psutil.Popen(command, env=child_environment(**variables), stdout=file, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(health):
            if server.poll() is not None or time.monotonic() > deadline:
                raise InputError(f"The {command[0]} server did not start. See {log}.")
            time.sleep(0.3)
        yield
    finally:
        end_tree(server)


@contextmanager
def prefect_server() -> Iterator[str]:
    """Yields the address of its pages. It sets Prefect's variables for the processes started meanwhile."""
    if address := os.environ.get("PREFECT_API_URL"):
        yield address.removesuffix("/api")
        return
    paths.PREFECT.mkdir(parents=True, exist_ok=True, mode=0o700)
    if not paths.PREFECT_PASSWORD.exists():
        paths.PREFECT_PASSWORD.write_text(f"mrdf:{secrets.token_urlsafe()}")
    password, port_file, lock = (
        paths.PREFECT_PASSWORD.read_text(),
        paths.PREFECT / "port",
        FileLock(paths.PREFECT / "lock"),
    )
    os.environ.update(PREFECT_HOME=str(paths.PREFECT.absolute()), PREFECT_API_AUTH_STRING=password)
    with suppress(Timeout):
        lock.acquire(blocking=False)
        port_file.write_text(str(free_port()))
    address = f"http://127.0.0.1:{port_file.read_text()}"
    os.environ["PREFECT_API_URL"] = f"{address}/api"
    if not lock.is_locked:
        # Another command of this workspace has it running.
        yield address
        return
    command = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", port_file.read_text()]
    guards = {"PREFECT_SERVER_API_AUTH_STRING": password, "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": address}
    try:
        with _running(command, f"{address}/api/health", **guards):
            yield address
    finally:
        lock.release()


def run_beside_prefect(command: list[str]) -> int:
    """In a process of its own, because Prefect sends its last records at exit, and needs the server until then."""
    exit_cleanly_on_sigterm()
    with prefect_server():
        child = psutil.Popen(command)
        try:
            return int(child.wait())
        finally:
            end_tree(child)


@contextmanager
def mlflow_server(store: str) -> Iterator[str]:
    if store.startswith("http"):
        yield store
        return
    port = str(free_port())
    address = f"http://127.0.0.1:{port}"
    command = [
        "mlflow",
        "server",
        "--backend-store-uri",
        store,
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--workers",
        "1",
    ]
    with _running([*command, "--no-serve-artifacts"], f"{address}/health", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):
        yield address
