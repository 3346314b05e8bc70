import socket
import tempfile
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import pytest
from starlette.formparsers import MultiPartParser

from mrdf.service.guard import MAX_UPLOAD_BYTES, MAX_WAITING
from tests.helpers import run, serving, uploads


def announce_upload(service, length):
    """Send a request's head, and hold back its body."""
    connection = socket.create_connection(("127.0.0.1", urlsplit(service).port), timeout=10)
    head = f"Host: 127.0.0.1\r\nContent-Type: multipart/form-data; boundary=b\r\nContent-Length: {length}"
    connection.sendall(f"POST /predict HTTP/1.1\r\n{head}\r\n\r\n".encode())
    return connection


def test_answers_as_the_python_api_does(service, predictor, case_files):
    answer = httpx.post(
        f"{service}/predict", files=uploads(case_files(1)), data={"case_id": "a", "explain": "drusen"}
    ).json()
    expected = vars(predictor.predict(case_files(1), "a"))
    assert all(answer[name] == expected[name] for name in ("case_id", "model", "diagnoses", "probabilities", "report"))
    assert [view["name"] for view in answer["explanation"]["views"]] == list(case_files(1))
    assert httpx.get(f"{service}/health").json() == {"status": "ok", "model": predictor.version}
    assert "multipart/form-data" in httpx.get(f"{service}/openapi.json").text


@pytest.mark.parametrize(
    ("request_options", "status", "message"),
    [
        ({"data": {"cfp": "data/phantom/images/a.jpg"}}, 422, "reads no paths"),
        ({"json": {"cfp": "a.jpg"}}, 422, "multipart"),
        ({"files": {"cfp": ("a.jpg", b"text")}}, 422, "a.jpg is not a JPEG"),
        ({"files": {"oct": ("a.jpg", b"text")}}, 422, "takes no 'oct'"),
        ({"files": {"cfp": (None, "data/phantom/images/a.jpg")}}, 422, "'cfp' must be an uploaded file"),
        ({"content": b"text", "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
        ({"content": iter([b"unsized"])}, 411, "Content-Length"),
        ({"headers": {"Origin": "http://other.example"}}, 403, "other sites"),
        ({"headers": {"Sec-Fetch-Site": "cross-site"}}, 403, "other sites"),
        ({"headers": {"Host": "other.example"}}, 403, "only to localhost"),
    ],
)
def test_refusals_give_the_cause_and_the_model(service, predictor, request_options, status, message):
    response = httpx.post(f"{service}/predict", **request_options)
    assert response.status_code == status and message in response.json()["error"]
    assert response.json()["model"] == response.headers["X-Model-Version"] == predictor.version


def test_a_large_upload_never_touches_the_disk(service, case_files, monkeypatch, tmp_path):
    # Any temporary file would now fail the request.
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    padded = case_files(0)["cfp"].read_bytes() + bytes(5_000_000)
    assert httpx.post(f"{service}/predict", files={"cfp": ("a.jpg", padded)}, timeout=60).status_code == 200
    assert MultiPartParser.spool_max_size < len(padded), "other applications keep Starlette's default"


def test_size_and_queue_are_limited(service, case_files):
    def wait_for(status):
        for _ in range(100):
            if httpx.post(f"{service}/predict", files=uploads(case_files(0))).status_code == status:
                return True
            time.sleep(0.05)

    with announce_upload(service, MAX_UPLOAD_BYTES + 1) as connection:
        assert connection.recv(64).startswith(b"HTTP/1.1 413")
    with ExitStack() as stack:
        for _ in range(MAX_WAITING + 2):
            stack.enter_context(announce_upload(service, 1000))
        assert wait_for(503)
    assert wait_for(200)


def test_beyond_loopback_needs_a_token_and_a_token_is_enforced(bundle, tmp_path, case_files):
    assert "MRDF_TOKEN" in run(tmp_path, "mrdf", "serve", "--model", bundle, "--host", "0.0.0.0", status=2).stderr
    with serving(tmp_path, "--model", bundle, MRDF_TOKEN="a token for this test") as service:
        headers = [{}, {"Authorization": "Bearer other"}, {"Authorization": "Bearer a token for this test"}]
        answers = [httpx.post(f"{service}/predict", files=uploads(case_files(0)), headers=sent) for sent in headers]
    assert [answer.status_code for answer in answers] == [401, 401, 200]
    assert list(tmp_path.iterdir()) == []
