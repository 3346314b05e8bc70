import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")

DROP = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def test_a_case_is_dropped_reviewed_and_printed(service, predictor, case_files):
    files, expected = case_files(2), predictor.predict(case_files(2))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requested, faults = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(service)
        expect(page.get_by_text("For research use")).to_be_visible()
        expect(page.locator("#slots label")).to_have_count(5)
        page.evaluate(DROP, [[path.name, list(path.read_bytes())] for path in files.values()])
        page.fill("#case-id", "<b>甲</b>")
        page.click("#diagnose")
        expect(page.locator("#diagnosis")).to_have_text(f"<b>甲</b>: {', '.join(expected.diagnoses)}", timeout=30_000)
        expect(page.locator("#report")).to_have_text(expected.report)
        expect(page.locator("#heatmaps img")).to_have_count(5)
        with page.expect_response("**/predict") as response:
            page.select_option("#explain", index=4)
        assert response.value.json()["explanation"]["class_name"] == min(
            predictor.classes, key=expected.probabilities.get
        )
        page.emulate_media(media="print")
        expect(page.locator("#case")).to_be_hidden()
        expect(page.locator("#report")).to_be_visible()
        page.emulate_media(media="screen")
        page.set_input_files("input[name=cfp]", {"name": "bad.jpg", "mimeType": "image/jpeg", "buffer": b"text"})
        expect(page.locator("#result")).to_be_hidden()
        page.click("#diagnose")
        expect(page.locator("#error")).to_contain_text("bad.jpg is not a JPEG")
    assert faults == [] and all(url.startswith((service, "data:")) for url in requested)
