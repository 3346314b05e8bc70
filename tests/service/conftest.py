import socket
import threading
from types import SimpleNamespace

import pytest
import uvicorn

from mrdf.service.routes import create_app


@pytest.fixture
def served(predictor):
    """Assign to its `predictor` to switch the model, as a promotion does."""
    return SimpleNamespace(predictor=predictor)


@pytest.fixture
def service(served):
    """The address of a real server in this process."""
    server = uvicorn.Server(uvicorn.Config(create_app(lambda: served.predictor), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()
