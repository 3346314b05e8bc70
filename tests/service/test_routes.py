import base64
import copy
import io
import json
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx
import pytest
from PIL import Image
from starlette.formparsers import MultiPartParser

from mrdf.service import guard
from mrdf.service.guard import MAX_UPLOAD_BYTES
from tests.helpers import run, serving, uploads
from tests.service.tools import metric, post_case, wait_until

PART = b'--b\r\nContent-Disposition: form-data; name="cfp"; filename="a.jpg"\r\n\r\n'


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


def test_size_and_queue_are_limited(service, served, predictor, case_files, monkeypatch):
    with announce_upload(service, MAX_UPLOAD_BYTES + 1) as connection:
        assert connection.recv(64).startswith(b"HTTP/1.1 413")
    monkeypatch.setattr(guard, "MAX_WAITING", 3)
    released, served.predictor = threading.Event(), copy.copy(predictor)
    served.predictor.encode = lambda case: released.wait(60) and predictor.encode(case)
    with ThreadPoolExecutor(3) as pool:
        waiting = [pool.submit(post_case, service, case_files(0)) for _ in range(3)]
        wait_until(lambda: metric(service, "mrdf_uploads_waiting") == 3)
        refused = post_case(service, case_files(0))
        released.set()
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert [each.result().status_code for each in waiting] == [200] * 3


def test_stalled_uploads_lock_nobody_out(service, case_files):
    with ExitStack() as stack:
        for _ in range(2 * guard.MAX_WAITING):
            stack.enter_context(announce_upload(service, MAX_UPLOAD_BYTES)).sendall(PART)
        wait_until(lambda: metric(service, "mrdf_uploads_arriving") == 2 * guard.MAX_WAITING)
        assert post_case(service, case_files(0)).status_code == 200


@pytest.mark.parametrize(("limit", "value"), [("MAX_ARRIVING", 1), ("MAX_ARRIVING_BYTES", 501_000)])
def test_the_longest_stalled_upload_makes_room(service, case_files, monkeypatch, limit, value):
    monkeypatch.setattr(f"mrdf.service.uploads.{limit}", value)
    with announce_upload(service, 1_000_000) as stalled:
        stalled.sendall(PART + bytes(500_000))
        wait_until(
            lambda: post_case(service, case_files(0)).is_success and not metric(service, "mrdf_uploads_arriving")
        )
        assert stalled.recv(64).startswith(b"HTTP/1.1 408")


def test_a_class_that_was_not_found_has_a_faint_heatmap(service, predictor, case_files):
    result, peaks = predictor.predict(case_files(2)), {}
    for name in (result.diagnoses[0], min(predictor.classes, key=result.probabilities.get)):
        explanation = post_case(service, case_files(2), explain=name).json()["explanation"]
        layers = [
            Image.open(io.BytesIO(base64.b64decode(view["layer"].split(",")[1]))) for view in explanation["views"]
        ]
        peaks[explanation["found"]] = max(layer.getextrema()[3][1] for layer in layers)
    assert peaks[True] > 150 and peaks[False] <= 160 * min(result.probabilities.values())


def test_metrics_and_the_access_log_count_requests_and_name_no_patient(bundle, predictor, tmp_path, case_files, capfd):
    with serving(tmp_path, "--model", bundle) as service:
        files = {"cfp": ("Secret.jpg", case_files(0)["cfp"].read_bytes())}
        httpx.post(f"{service}/predict?name=Secret", files=files, data={"case_id": "Secret", "patient_id": "Secret"})
        httpx.post(f"{service}/predict", files={"Secret": ("Secret.jpg", b"text")})
        for path in ("Secret", "static/Secret"):
            assert httpx.get(f"{service}/{path}").status_code == 404
        assert metric(service, "mrdf_cases_total", model=predictor.version) == 1
        assert metric(service, "mrdf_requests_total", method="POST", route="/predict", status="422") == 1
        counters = httpx.get(f"{service}/metrics").text
    log = capfd.readouterr().out
    lines = [(line["route"], line["status"]) for line in map(json.loads, log.splitlines())]
    assert lines[:4] == [("/predict", 200), ("/predict", 422), ("other", 404), ("/static/{name}", 404)]
    assert "Secret" not in counters + log


def test_beyond_loopback_needs_a_token_and_a_token_is_enforced(bundle, tmp_path, case_files):
    assert "MRDF_TOKEN" in run(tmp_path, "mrdf", "serve", "--model", bundle, "--host", "0.0.0.0", status=2).stderr
    with serving(tmp_path, "--model", bundle, MRDF_TOKEN="a token for this test") as service:
        headers = [{}, {"Authorization": "Bearer other"}, {"Authorization": "Bearer a token for this test"}]
        answers = [httpx.post(f"{service}/predict", files=uploads(case_files(0)), headers=sent) for sent in headers]
        closed = [
            httpx.get(f"{service}/{path}").status_code for path in ("metrics", "worklist", "cases/a", "", "health")
        ]
    assert closed == [401, 401, 401, 200, 200]
    assert [answer.status_code for answer in answers] == [401, 401, 200]
    assert list(tmp_path.iterdir()) == []
