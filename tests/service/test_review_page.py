"""In real Chromium: a result belongs to exactly the images and the name shown with it."""

import copy
import re
import shutil

import pytest
from playwright.sync_api import expect

DROP = """(target, files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  target.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""
CFP = "input[name=cfp]"


@pytest.fixture
def page(browser, service, case_files):
    """With patient A's name and five images, not yet diagnosed."""
    with browser.new_page() as page:
        requested, errors = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(service)
        expect(page.locator("#slots label")).to_have_count(5)
        drop(page, "body", *case_files(2).values())
        page.fill("#case-id", "A")
        yield page
    assert errors == [] and all(url.startswith((service, "data:")) for url in requested)


def drop(page, selector, *paths):
    page.locator(selector).evaluate(DROP, [[path.name, list(path.read_bytes())] for path in paths])


def answer_after(page, action):
    with page.expect_response("**/predict") as response:
        action()
    expect(page.locator("#result")).to_be_visible()
    return response.value.json()


def diagnose(page):
    return answer_after(page, lambda: page.click("#diagnose"))


def assert_shows(page, answer, name, files, predictor):
    assert (answer["case_id"], answer["views_used"]) == (name, list(files))
    assert answer["probabilities"] == predictor.predict(files).probabilities
    expect(page.locator("#diagnosis")).to_contain_text(f"{name or 'Unnamed case'}: ")
    expect(page.locator("#files li")).to_have_text([f"{view}: {path.name}" for view, path in files.items()])


def test_a_case_is_dropped_reviewed_and_printed(page, predictor, case_files):
    expected = predictor.predict(case_files(2))
    page.fill("#case-id", "<b>甲</b>")
    diagnose(page)
    expect(page.locator("#diagnosis")).to_have_text(f"<b>甲</b>: {', '.join(expected.diagnoses)}")
    expect(page.locator("#report")).to_have_text(expected.report)
    expect(page.locator("#heatmaps img")).to_have_count(5)
    answer = answer_after(page, lambda: page.select_option("#explain", index=4))
    assert answer["explanation"]["class_name"] == min(predictor.classes, key=expected.probabilities.get)
    page.emulate_media(media="print")
    assert_shows(page, answer, "<b>甲</b>", case_files(2), predictor)
    expect(page.locator("#case")).to_be_hidden()
    for printed in (page.get_by_text("For research use"), page.locator("#report"), page.locator("#files")):
        expect(printed).to_be_visible()


@pytest.mark.parametrize("way", ["click", "drop on its view", "drop on the page"])
def test_an_image_after_a_diagnosis_starts_a_new_case(page, predictor, case_files, way):
    diagnose(page)
    other = case_files(3)["cfp"]
    if way == "click":
        page.set_input_files(CFP, other)
    else:
        drop(page, CFP if way == "drop on its view" else "body", other)
    assert page.is_hidden("#result") and page.input_value("#case-id") == ""
    assert "new case" in page.inner_text("#notice")
    assert_shows(page, diagnose(page), "", {"cfp": other}, predictor)


def test_a_drop_that_fits_no_view_does_not_leave_the_last_result(page, case_files, tmp_path):
    diagnose(page)
    drop(page, "body", shutil.copy(case_files(3)["cfp"], tmp_path / "b.jpg"))
    assert page.is_hidden("#result") and "b.jpg" in page.inner_text("#error")


@pytest.mark.parametrize("name", ["Bo", "乙"])
def test_a_name_after_a_diagnosis_starts_a_new_case(page, predictor, case_files, name):
    diagnose(page)
    page.press("#case-id", "End")
    if not name.isascii():
        composition = {"text": "yi", "selectionStart": 2, "selectionEnd": 2}
        page.context.new_cdp_session(page).send("Input.imeSetComposition", composition)
    page.keyboard.type(name)
    assert page.is_hidden("#result") and page.locator("#slots .filled").count() == 0
    page.set_input_files(CFP, case_files(3)["cfp"])
    assert_shows(page, diagnose(page), name, {"cfp": case_files(3)["cfp"]}, predictor)


def test_amending_keeps_the_rest_of_the_case_until_it_is_diagnosed_again(page, predictor, case_files):
    files = case_files(2) | {"cfp": case_files(3)["cfp"]}
    diagnose(page)
    page.click("#amend")
    assert page.is_hidden("#result")
    page.set_input_files(CFP, files["cfp"])
    page.get_by_label(f"Remove {files.popitem()[0]}").last.click()
    page.press("#case-id", "End")
    page.keyboard.type("nn")
    assert_shows(page, diagnose(page), "Ann", files, predictor)
    page.set_input_files(CFP, files["cfp"])
    expect(page.locator("#slots .filled")).to_have_count(1)


def test_a_file_is_read_when_it_is_chosen_and_again_when_it_is_chosen_again(page, predictor, case_files, tmp_path):
    path = tmp_path / "export.jpg"
    page.click("[type=reset]")
    for number in (2, 3):
        shutil.copy(case_files(number)["cfp"], path)
        with page.expect_file_chooser() as chooser:
            page.click("#slots label >> nth=0", position={"x": 5, "y": 5})
        chooser.value.set_files(path)
        expect(page.locator("#slots .filled")).to_have_count(1)
        path.write_text("changed since")
        expected = predictor.predict({"cfp": case_files(number)["cfp"]}).probabilities
        assert diagnose(page)["probabilities"] == expected
        assert answer_after(page, lambda: page.select_option("#explain", index=1))["probabilities"] == expected


@pytest.mark.parametrize("fails", [False, True])
def test_a_late_answer_is_never_shown(page, predictor, case_files, fails):
    held = []
    page.route("**/predict", lambda route: held.append(route), times=1)
    page.click("#diagnose")
    while not held:
        page.wait_for_timeout(10)
    page.set_input_files(CFP, case_files(3)["cfp"])
    answer = diagnose(page)
    held[0].abort() if fails else held[0].fulfill(json=answer | {"case_id": "A"})
    page.evaluate("fetch('health')")
    assert_shows(page, answer, "", {"cfp": case_files(3)["cfp"]}, predictor)
    assert page.is_hidden("#error")


def test_a_failed_request_leaves_no_result_and_nothing_for_the_next_case(page, predictor, case_files):
    diagnose(page)
    page.route("**/predict", lambda route: route.fulfill(status=502, body="Bad Gateway"), times=1)
    page.select_option("#explain", index=1)
    expect(page.locator("#error")).to_contain_text("502")
    assert page.is_hidden("#result")
    page.click("#amend")
    page.set_input_files(CFP, {"name": "bad.jpg", "mimeType": "image/jpeg", "buffer": b"text"})
    page.click("#diagnose")
    expect(page.locator("#error")).to_contain_text("bad.jpg is not a JPEG")
    page.set_input_files(CFP, case_files(3)["cfp"])
    assert_shows(page, diagnose(page), "", {"cfp": case_files(3)["cfp"]}, predictor)


def test_the_browser_restores_no_name_or_image(page, service):
    diagnose(page)
    page.goto(f"{service}/health")
    page.go_back()
    expect(page.locator("#slots label")).to_have_count(5)
    assert page.input_value("#case-id") == "" and page.locator("#slots .filled").count() == 0
    assert page.is_hidden("#result")


def test_a_change_of_model_replaces_the_whole_result_and_is_announced(page, served, predictor):
    diagnose(page)
    served.predictor = copy.copy(predictor)
    served.predictor.version = "promoted/2"
    answer_after(page, lambda: page.select_option("#explain", index=1))
    expect(page.locator("#version")).to_contain_text("promoted/2")
    expect(page.locator("#status")).to_have_text(re.compile(f"{predictor.version}.*promoted/2"))


def test_a_model_that_takes_other_views_clears_the_case(page, served, predictor):
    diagnose(page)
    served.predictor = copy.copy(predictor)
    served.predictor.version = "promoted/2"
    model = {"model": "promoted/2", "modalities": {"cfp": {"sequence": False, "views": ["cfp"]}}}
    page.route("**/model", lambda route: route.fulfill(json=model))
    page.select_option("#explain", index=1)
    expect(page.locator("#notice")).to_contain_text("takes other views")
    assert page.is_hidden("#result") and page.locator("#slots label").all_inner_texts() == ["cfp\nno image"]
