"""Running the service, and following the registry's alias while it runs."""

import socket
import threading
from contextlib import suppress
from pathlib import Path

import uvicorn

from mrdf.core import paths
from mrdf.core.errors import InputError
from mrdf.core.terminal import say
from mrdf.data.records import Records
from mrdf.registry.registered_predictor import Predictor, locate_bundle
from mrdf.service.guard import is_loopback
from mrdf.service.observability import AccessLog
from mrdf.service.recorder import Recorder
from mrdf.service.routes import create_app
from mrdf.service.worklist import Source, Worklist

POLL_SECONDS = 3.0
MIN_TOKEN_LENGTH = 16
# A stalled client must not keep the service from stopping.
SHUTDOWN_SECONDS = 20


class ModelWatcher:
    """Holds the model that an alias points to. A new one is fully loaded before it takes any request."""

    def __init__(self, model: str | None) -> None:
        self.model, self.predictor = model, Predictor(model)

    def refresh(self) -> None:
        if locate_bundle(self.model)[0] != self.predictor.folder:
            self.predictor = Predictor(self.model)
            say(f"Now serving {self.predictor.version}")

    def watch(self, stop: threading.Event) -> None:
        last_error = ""
        while not stop.wait(POLL_SECONDS):
            try:
                self.refresh()
            # Whatever is wrong with the registry or the new version, the loaded one goes on serving.
            except Exception as error:
                if str(error) != last_error:
                    say(f"Still serving {self.predictor.version}: {error}")
                last_error = str(error)


def serve_forever(
    model: str | None, host: str, port: int, token: str | None, record: bool = False, source: Source | None = None
) -> None:
    if not is_loopback(host) and len(token or "") < MIN_TOKEN_LENGTH:
        raise InputError(
            f"To listen on {host}, beyond this machine, "
            f"set MRDF_TOKEN to a secret of {MIN_TOKEN_LENGTH} characters or more."
        )
    watcher, stop = ModelWatcher(model), threading.Event()
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {host}:{port}: {error}. Try another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    recorder = Recorder(Records(paths.RECORDS) if record else None)
    worklist = Worklist(source, lambda: watcher.predictor, recorder) if source else None
    if record:
        say(f"Keeping answers, decisions and their images in {Path.cwd() / paths.RECORDS}")
    elif worklist:
        say("Without --record, the doctors' decisions last only until the service stops.")
    app = create_app(lambda: watcher.predictor, token, recorder, worklist, AccessLog())
    threading.Thread(target=watcher.watch, args=[stop], daemon=True).start()
    say(f"Serving {watcher.predictor.version} at http://{host}:{listener.getsockname()[1]}")
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=SHUTDOWN_SECONDS)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
    stop.set()
