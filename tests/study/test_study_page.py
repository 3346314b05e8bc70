"""In real Chromium: on a tablet, and as printed on A4."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image, ImageColor
from playwright.sync_api import sync_playwright

from mrdf.config.preparation_params import ImageParams
from mrdf.data.case import View
from mrdf.study.plots import COLOURS
from mrdf.study.study_page import aggregate_page, full_page
from tests.helpers import save_fundus
from tests.study.made_up import drawn, study_of

LONG_NAMES = [f"proliferative diabetic retinopathy with macular oedema, kind {number}" for number in range(10)]
LONG_NAMES += [
    "<script>alert(1)</script>_and_a_name_that_has_no_space_to_break_at",
    "重度非增殖性糖尿病视网膜病变伴黄斑水肿",
]
# In CSS pixels; A4 less the page's margins.
TABLET, A4 = 768, int(180 / 25.4 * 96)
STICKING_OUT = """() => [...document.querySelectorAll("table, svg, svg text, img, p, li, h3")]
  .filter(element => {
    const [box, frame] = [element, element.ownerSVGElement || document.body].map(e => e.getBoundingClientRect());
    const below = element.ownerSVGElement && box.bottom > frame.bottom + 1;
    return box.right > frame.right + 1 || box.left < frame.left - 1 || below;
  }).map(element => element.textContent.slice(0, 60))"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    predictions, cases = drawn(LONG_NAMES, referable=LONG_NAMES[:3])
    picture = save_fundus(tmp_path_factory.mktemp("pictures") / "eye.png")
    for number, case in enumerate(cases):
        case.views, case.report = {"cfp": [View("cfp", str(picture))]}, "The disc is pale."
        case.groups = {"camera": ("A camera with a long name", "Another")[number % 2]}
    return study_of(predictions.with_drafts(["The disc is pink."] * len(cases)), cases, group_columns=["camera"])


@pytest.fixture(scope="module")
def page():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        page, requested = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("request", lambda request: requested.append(request.url))
        yield page
    assert all(url.startswith("data:") for url in requested)


@pytest.fixture(scope="module")
def html(study):
    return full_page(study, ImageParams())


def show(page, html, media, width):
    page.set_viewport_size({"width": width, "height": 1024})
    page.emulate_media(media=media)
    page.set_content(html)


@pytest.mark.parametrize(("media", "width"), [("screen", TABLET), ("print", A4)])
def test_nothing_is_cut(page, html, trained, media, width):
    for text in (html, (trained / "results/report.html").read_text()):
        show(page, text, media, width)
        assert page.locator("table").count() > 6 and page.evaluate(STICKING_OUT) == []
        assert page.locator("script").count() == 0


def test_legends_and_shading_keep_their_colours_in_print(page, html):
    show(page, html, "print", A4)
    # Printers leave out backgrounds by default, but never an SVG's strokes.
    legend = page.locator("figure", has_text="kind 9: AUROC").locator("[id^=legend]")
    pixels = np.asarray(Image.open(io.BytesIO(legend.screenshot())).convert("RGB")).astype(int)
    assert all(np.abs(pixels - ImageColor.getrgb(colour)).max(2).min() < 70 for colour in COLOURS)
    assert page.locator(".confusion td").nth(1).evaluate("cell => getComputedStyle(cell).printColorAdjust") == "exact"


def test_an_error_shows_its_draft_and_enlarges(page, html):
    show(page, html, "screen", TABLET)
    error = page.locator(".errors > figure").first
    assert "missed" in error.inner_text() and "The disc is pink." in error.inner_text()
    widths = []
    for _ in range(2):
        error.locator("img").click()
        widths.append(error.locator("img").bounding_box()["width"])
    assert widths == [TABLET, 220]
    assert error.locator("mark").all_inner_texts() == ["pink", "pale"]
    assert page.locator(".drafts mark").all_inner_texts()[:2] == ["pale", "pink"]


def test_the_copy_for_mlflow_names_no_case(study, html):
    assert "case-" in html and not any(text in aggregate_page(study) for text in ("case-", "image/jpeg", "The disc"))
