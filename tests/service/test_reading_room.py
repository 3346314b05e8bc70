"""In real Chromium: a doctor works through the worklist."""

import re
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from mrdf.data.records import Records
from mrdf.data.text.reading import FAULTS
from mrdf.inference import quality
from tests.service.tools import open_case, running, scored_rows

TOKEN = "a token for this test"


@pytest.fixture
def enter(browser):
    """Opens a page of its own for a doctor. Heatmaps are slow, and so start switched off."""
    errors = []

    def new_page(address, reviewer="Dr A", **options):
        page = stack.enter_context(browser.new_page(**options))
        page.add_init_script("localStorage.heatmap = false")
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda sent: sent.url.startswith((address, "blob:", "data:")) or errors.append(sent.url))
        page.goto(address)
        if reviewer:
            expect(page.locator("#result")).to_be_visible()
            page.keyboard.type(reviewer + "\n")
        return page

    with ExitStack() as stack:
        yield new_page
    assert errors == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def expect_case(page, name):
    expect(page.locator("#diagnosis")).to_be_visible()
    expect(page.locator("#diagnosis")).to_contain_text(f"{name}: ")
    expect(page.locator("#files li").first).to_have_text(f"cfp: {name}-cfp.jpg")


def test_a_morning_by_keyboard_alone(room, enter, predictor):
    rows = scored_rows(room)
    page, (first, second, third) = enter(room), rows
    expect_case(page, first)
    press(page, "Enter")
    expect_case(page, second)
    wanted = "drusen" if rows[second]["diagnoses"] == ["normal"] else "normal"
    press(page, str(predictor.classes.index(wanted) + 1), "e", "Control+a")
    page.keyboard.type("<b>Judge</b> 1 again.")
    press(page, "Control+Enter")
    expect_case(page, third)
    press(page, "u", "Enter")
    expect(page.locator("#status")).to_contain_text("No other case")
    expect(page.locator("#progress")).to_have_text("3 of 3 reviewed")
    accepted, corrected, ungradable = reviews = Records.of_workspace().reviews()
    assert [(each.case.id, each.outcome) for each in reviews] == [
        (first, "accepted"),
        (second, "corrected"),
        (third, "ungradable"),
    ]
    assert corrected.case.labels == {"labels": [wanted]}, "normal and a disease take each other's place"
    assert (corrected.case.report, corrected.decision.reviewer) == ("<b>Judge</b> 1 again.", "Dr A")
    assert not accepted.draft_edited and ungradable.case.report == ""


def test_an_unsaved_edit_stays_with_its_case_through_a_restart(room_app, enter):
    with running(room_app()) as room:
        first, second, _ = scored_rows(room)
        page = enter(room)
        page.fill("#report-editor", "Mine.")
        press(page, "Escape", "j")
        expect_case(page, second)
        assert page.input_value("#report-editor") != "Mine."
        expect(page.locator("#progress")).to_contain_text("1 unsaved")
        with page.expect_event("dialog") as leaving:
            page.evaluate("setTimeout(() => location.reload())")
        leaving.value.dismiss()
        press(page, "k")
        expect_case(page, first)
    press(page, "Enter")
    expect(page.locator("#error")).to_contain_text(f"{first} is not saved. The service cannot be reached")
    with running(room_app(), urlsplit(room).port):
        scored_rows(room)
        press(page, "Enter")
        expect(page.locator("#progress")).to_have_text("1 of 3 reviewed")
    assert [(each.case.id, each.case.report) for each in Records.of_workspace().reviews()] == [(first, "Mine.")]


def test_two_doctors_get_different_cases_and_neither_overwrites_the_other(room, enter):
    first, second, _ = scored_rows(room)
    mine = enter(room)
    with mine.expect_response(re.compile("worklist.*opened=[0-9a-f]")):
        mine.fill("#report-editor", "Mine.")
    theirs = enter(room, "Dr B")
    expect_case(theirs, second)
    open_case(theirs, first)
    theirs.fill("#report-editor", "Theirs.")
    press(theirs, "Control+Enter")
    expect(theirs.locator("#progress")).to_have_text("1 of 3 reviewed")
    press(mine, "Control+Enter")
    expect(mine.locator("#theirs")).to_contain_text(re.compile("Dr B decided.*Theirs", re.DOTALL))
    assert mine.input_value("#report-editor") == "Mine."
    assert [review.case.report for review in Records.of_workspace().reviews()] == ["Theirs."]
    with mine.expect_response("**/decision"):
        mine.click("#keep-mine")
    assert [review.case.report for review in Records.of_workspace().reviews()] == ["Mine."]


def test_the_viewer_keeps_its_place_when_the_class_changes_and_prints_one_page(room, enter, predictor):
    scored_rows(room)
    page = enter(room, viewport={"width": 1280, "height": 480})
    open_case(page, "B")
    expect(page.locator("#heatmaps img")).to_have_count(5)
    page.hover("figure >> nth=0")
    press(page, "+", "+", "ArrowRight", "r")
    assert "green-only" in page.locator("#heatmaps img").first.evaluate("(image) => getComputedStyle(image).filter")
    page.focus("#explain")
    page.locator("#findings").evaluate("(panel) => panel.scrollTo(0, 40)")
    place = (
        """() => [document.querySelector(".stage").style.transform, findings.scrollTop, document.activeElement.id]"""
    )
    before = page.evaluate(place)
    page.select_option("#explain", index=len(predictor.classes) - 1)
    expect(page.locator("#evidence")).to_contain_text("did not find")
    assert page.evaluate(place) == before and "scale(2.25)" in before[0] and before[1:] == [40, "explain"]
    expect(page.locator(".heat").first).to_be_visible()
    press(page, "Escape", "h")
    expect(page.locator(".heat").first).to_be_hidden()
    page.fill("#report-editor", "The disc is pink, and its margin is sharp. " * 80)
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1
    page.emulate_media(media="print")
    printed = page.inner_text("body")
    assert all(text in printed for text in ("B: ", "B-ffa_4.jpg", predictor.version, "Dr A", "Not saved"))


def test_each_failure_gets_a_sentence_that_says_what_to_do(room_app, enter):
    with running(room_app(token=TOKEN)) as room:
        page = enter(room, reviewer=None)
        error = page.locator("#error")
        expect(error).to_contain_text("Enter the service's token")
        page.keyboard.type("错\n")
        expect(error).to_contain_text("The token is wrong")
        page.fill("#token", TOKEN)
        page.clock.install()
        press(page, "Enter")
        expect(page.locator("#result")).to_be_visible()
        page.click("#save")
        expect(error).to_contain_text("Enter your name")
        page.keyboard.type("Dr A\n")
        page.route("**/decision", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), times=1)
        press(page, "Enter")
        expect(error).to_contain_text("not saved. The server in front of the service answered 502. Try again")
        page.route("**/decision", lambda route: None, times=1)
        with page.expect_request("**/decision"):
            press(page, "Enter")
        page.clock.fast_forward(31_000)
        expect(error).to_contain_text("not saved. The service is not answering")
        press(page, "Enter")
        expect(page.locator("#progress")).to_contain_text("1 of 3 reviewed")


def test_the_page_is_in_the_browsers_language(room, enter):
    scored_rows(room)
    page = enter(room, "王医生", locale="zh-CN")
    open_case(page, "C")
    expect(page.locator("#review")).to_contain_text("缺少视图")
    press(page, "?")
    page.locator("#keys").wait_for()
    words = page.evaluate("[...document.querySelectorAll('[data-word], #save, #verdict')].map((e) => e.textContent)")
    assert page.get_attribute("html", "lang") == "zh-CN" and all(re.search("[\u4e00-\u9fff]", text) for text in words)
    reasons = [*FAULTS.values(), quality.BLANK, quality.POOR]
    reasons += {check.fault for check in quality.CHECKS} - {quality.WRONG_KIND}
    said = page.evaluate("async (reasons) => reasons.map((await import('./static/words.js')).reason)", reasons)
    assert [text for text in said if re.search("[a-z]", text)] == []
