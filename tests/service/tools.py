import shutil
import socket
import threading
import time
from contextlib import contextmanager

import httpx
import uvicorn
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from tests.helpers import uploads

# Making a client loads every certificate, which costs more than a request.
http = httpx.Client(timeout=60, limits=httpx.Limits(max_keepalive_connections=0))


@contextmanager
def running(app, port=0):
    """The address of a real server in this process."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def post_case(service, files, **fields):
    return http.post(f"{service}/predict", files=uploads(files), data=fields)


def metric(service, name, **labels):
    families = text_string_to_metric_families(http.get(f"{service}/metrics").text)
    return sum(s.value for family in families for s in family.samples if s.name == name and s.labels == labels)


def scored_rows(service, condition=lambda rows: True):
    """By case id, in the worklist's order, once all are scored."""

    def ready():
        rows = {row["case_id"]: row for row in http.get(f"{service}/worklist").json()["cases"]}
        return all(row["key"] for row in rows.values()) and condition(rows) and rows

    return wait_until(ready)


@contextmanager
def chromium():
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def open_case(page, case_id):
    page.locator("#cases button").filter(has=page.locator("b").get_by_text(case_id, exact=True)).click()
    expect(page.locator("#result")).to_be_visible()
    expect(page.locator("#diagnosis")).to_contain_text(f"{case_id}: ")


def correct_in_browser(service, diagnoses, reviewer="R", report=None):
    """As a doctor does. `diagnoses` has the classes by case id, or None for an ungradable case."""
    scored_rows(service)
    with chromium() as browser:
        page = browser.new_page()
        page.goto(service)
        expect(page.locator("#result")).to_be_visible()
        page.fill("#reviewer", reviewer)
        for case_id, classes in diagnoses.items():
            open_case(page, case_id)
            page.set_checked("#ungradable", classes is None)
            for box in page.locator("#probabilities fieldset >> nth=0 >> input").all() if classes is not None else ():
                if (wanted := box.get_attribute("value") in classes) or box.get_attribute("type") == "checkbox":
                    box.set_checked(wanted)
            if report is not None:
                page.fill("#report-editor", report)
            with page.expect_response("**/decision") as saved:
                page.click("#save")
            assert saved.value.ok, saved.value.text()
