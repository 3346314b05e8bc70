import numpy as np
import pytest
from PIL import Image, ImageFilter

from benchmarks.spoil import SPOILS, blurred, veiled
from mrdf import Predictor
from mrdf.config.preparation_params import ImageParams
from mrdf.data.images.prepare import prepare
from mrdf.data.phantom import draw_view, plant_lesions
from mrdf.inference.case_doubts import optional_views
from mrdf.inference.image_measures import measure_image
from mrdf.inference.quality import QualityLimits, why_ungradable
from mrdf.inference.results import tabulate
from mrdf.inference.single_case import case_from_files

PARAMS = ImageParams(size=224)


def drawn(view, count, seed, size=256):
    rng = np.random.default_rng(seed)
    return [draw_view(view, plant_lesions(rng), size, rng).convert("RGB") for _ in range(count)]


def measured(images):
    return [measure_image(prepare(image, "cfp", PARAMS).pixels) for image in images]


def limits_of(images):
    return QualityLimits.fit(measured(images), np.ones((len(images), 1), bool))


def reason(image, modality, limits):
    return why_ungradable(prepare(image, modality, PARAMS), modality, limits)


@pytest.fixture(scope="module")
def limits():
    return {"cfp": limits_of(drawn("cfp", 30, 0)), "ffa": limits_of(drawn("ffa_1", 30, 0))}


@pytest.mark.parametrize("kind", SPOILS)
def test_a_spoiled_photograph_is_refused_with_its_cause(limits, kind):
    reasons = [reason(spoil(image), "cfp", limits) for image in drawn("cfp", 3, 1) for spoil in SPOILS[kind].values()]
    assert np.mean([bool(text) for text in reasons]) >= 0.9
    assert np.mean([kind in (text or "") for text in reasons]) >= 0.6


@pytest.mark.parametrize(("view", "modality"), [("cfp", "cfp"), ("ffa_2", "ffa")])
def test_sound_images_are_graded_at_any_resolution(limits, view, modality):
    images = [image.resize((side, side), Image.LANCZOS) for image in drawn(view, 10, 2) for side in (256, 900)]
    assert sum(bool(reason(image, modality, limits)) for image in images) <= 1


def test_a_small_models_angiograms_are_refused_for_blur_and_not_for_their_lesions():
    def measures(images):
        return [measure_image(prepare(image, "ffa", ImageParams(size=48)).pixels) for image in images]

    seen, unseen = drawn("ffa_1", 80, 0, 128), drawn("ffa_1", 20, 1, 128)
    limits = QualityLimits.fit(measures(seen), np.ones((80, 1), bool))
    assert not any(map(limits.fault, measures(unseen)))
    assert sum(bool(limits.fault(each)) for each in measures(blurred(image, 0.04) for image in unseen)) >= 18


def test_what_is_no_fundus_or_in_the_wrong_slot_is_named(limits):
    (cfp,), (ffa,) = drawn("cfp", 1, 3), drawn("ffa_1", 1, 3)
    assert reason(ffa, "cfp", limits) == "this is not a colour fundus photograph: are CFP and FFA swapped?"
    assert reason(cfp, "ffa", limits) == "this is not a usual FFA image: are FFA and CFP swapped?"
    desk = Image.fromarray(np.random.default_rng(0).integers(60, 255, (9, 12, 3), np.uint8)).resize((400, 300), 0)
    assert reason(desk, "cfp", limits) == "this is not a colour fundus photograph: check the file"


def test_haze_is_graded_where_the_training_images_had_it(limits):
    def cataract(image):
        return veiled(image.filter(ImageFilter.GaussianBlur(4)), 0.6, 220)

    hazy = cataract(drawn("cfp", 1, 4)[0])
    clinic = {"cfp": limits_of([*drawn("cfp", 10, 0), *map(cataract, drawn("cfp", 10, 5))])}
    assert reason(hazy, "cfp", limits) and not reason(hazy, "cfp", clinic)


def test_the_haze_of_a_rare_diagnosis_is_graded_too():
    (clear,) = measured(drawn("cfp", 1, 0))
    hazy, is_hazy = clear | {"vividness": 0.001}, np.arange(1000) < 10
    images = [hazy if flag else clear for flag in is_hazy]
    assert QualityLimits.fit(images, np.column_stack([is_hazy, ~is_hazy])).fault(hazy) is None
    assert QualityLimits.fit(images, np.ones((1000, 1), bool)).fault(hazy) == "washed out: retake"


@pytest.mark.parametrize("size", [16, 48, 700])
def test_any_pixels_can_be_measured(size):
    black, line, dot = np.zeros((3, size, size, 3), np.uint8)
    line[size // 2], dot[0, 0] = 200, 200
    for pixels in (black, line, dot, black + 255):
        assert np.isfinite(list(measure_image(pixels).values())).all()


def test_one_bad_view_is_set_aside_and_named(predictor, case_files):
    files = case_files(0)
    result = predictor.predict(files | {"ffa_2": Image.open(files["ffa_2"]).point(lambda level: level // 8)})
    without = predictor.predict(files | {"ffa_2": None})
    assert result.gradable and (result.probabilities, result.report) == (without.probabilities, without.report)
    assert result.views_set_aside == {"ffa_2": "too dark: retake"} and "ffa_2" not in result.views_used
    assert result.review_reasons[0] == "too dark: retake (ffa_2, set aside)"
    assert not any("missing" in text for text in result.review_reasons)
    assert predictor.predict(files | {"cfp": Image.new("RGB", (99, 99))}).views_set_aside == {"cfp": "blank: retake"}


def test_a_refused_case_has_no_answer_but_is_scored_by_the_one_withheld(predictor, case_files):
    files = case_files(0)
    swapped = predictor.predict(files | {"cfp": files["ffa_1"], "ffa_1": files["cfp"]})
    result = predictor.predict({"cfp": blurred(Image.open(files["cfp"]), 0.05)})
    assert "swapped?" in swapped.review_reasons[0] and result.review_reasons == ["too blurred: retake (cfp)"]
    for refused in (swapped, result):
        row = refused.as_row(predictor.schema)
        assert (row["gradable"], row["prediction"], row["report"], row["needs_review"]) == (False, "", "", True)
        assert 0 <= row["p_drusen"] <= 1 and not row["error"]
    table = tabulate([swapped, result], predictor.schema)
    rule = predictor.manifest.decision.targets[0]
    assert table.decisions.any() and np.array_equal(table.decisions, rule.decide(table.probabilities))
    assert not table.gradable.any()


def test_a_view_that_training_cases_often_lacked_is_no_cause_for_review(bundle, case_files):
    model = Predictor(bundle)
    lacking = [{"ffa_4": None}] * 10 + [{"cfp": None}] + [{}] * 89
    cases = [case_from_files(model.manifest, case_files(0) | gaps, "") for gaps in lacking]
    model.manifest.optional_views = optional_views(model.manifest, cases)

    def missing(slot):
        return [text for text in model.predict(case_files(0) | {slot: None}).review_reasons if "missing" in text]

    assert (missing("ffa_4"), missing("cfp")) == ([], ["views missing: cfp"])
