import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from PIL import Image, ImageOps

from mrdf import Predictor
from mrdf.core.errors import InputError
from mrdf.core.files import read_json
from mrdf.inference.results import require_replaceable, write_results
from mrdf.inference.single_case import case_from_files
from mrdf.service.routes import create_app
from tests.data.sheets.test_dicom_folder import EXPORT, save, typed
from tests.helpers import read_rows, run, set_params, write_rows


def png(image):
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def test_one_unreadable_case_fails_its_own_row_and_no_result_depends_on_the_others(
    bundle, predictor, case_files, tmp_path
):
    (tmp_path / "broken.jpg").write_text("not an image")
    rows = [[f"=case {n}", *case_files(n).values()] for n in range(4)]
    rows[1][2], rows[2][1] = "broken.jpg", "gone.jpg"
    write_rows(tmp_path / "new.csv", [["Case ID", *case_files(0)], *rows])
    done = run(tmp_path, "mrdf", "predict", "new.csv", "--model", bundle, "--out", "out.csv", status=2)
    assert "row 3, column ffa_1: 'broken.jpg' is not a JPEG" in done.stderr
    results = read_rows(tmp_path / "out.csv")
    assert list(results[0])[:8] == ["case_id", "prediction", *(f"p_{name}" for name in predictor.classes), "report"]
    assert [bool(row["error"]) for row in results] == [False, True, True, False]
    assert (results[1]["case_id"], results[1]["p_drusen"], results[1]["needs_review"]) == ("'=case 1", "", "True")
    alone = predictor.predict(case_files(3))
    assert {name: float(results[3][f"p_{name}"]) for name in predictor.classes} == alone.probabilities
    assert results[3]["report"] == alone.report and alone.report.startswith("彩照")
    assert "overwrite" in run(tmp_path, "mrdf", "predict", "new.csv", "--out", "new.csv", status=2).stderr


def test_one_cases_files_with_heatmaps(bundle, predictor, case_files, tmp_path):
    files = {name: case_files(0)[name] for name in ("cfp", "ffa_3")}
    images = [f"--image={name}={path}" for name, path in files.items()]
    done = run(tmp_path, "mrdf", "predict", *images, "--model", bundle, "--heatmaps", "maps", "--explain", "leakage")
    result = json.loads(done.stdout)
    assert result["views_used"] == "cfp;ffa_3" and "views missing: ffa_1, ffa_2, ffa_4" in result["review_reason"]
    listed = predictor.predict({"cfp": files["cfp"], "ffa": [None, None, files["ffa_3"].read_bytes()]})
    assert result["p_leakage"] == listed.probabilities["leakage"]
    assert sorted(path.name for path in (tmp_path / "maps/1-case").iterdir()) == ["cfp.png", "ffa_3.png", "shares.json"]


def test_images_unlike_the_training_data_need_review(predictor, case_files):
    def unlike(files):
        return [reason for reason in predictor.predict(files).review_reasons if reason.startswith("unlike")]

    assert sum(bool(unlike(case_files(n))) for n in range(100)) <= 5
    files = case_files(0)
    tinted = np.asarray(Image.open(files["cfp"])) * np.array([1, 1.8, 0.3])
    assert unlike(files | {"cfp": tinted.clip(0, 255).astype(np.uint8)}) == ["unlike the training images: cfp"]


def test_the_same_image_in_several_slots_needs_review(predictor, case_files):
    files = case_files(0)
    assert not any("same image" in reason for reason in predictor.predict(files).review_reasons)
    reasons = predictor.predict(files | {"ffa_3": png(Image.open(files["ffa_1"]))}).review_reasons
    assert "the same image in several slots: ffa_1, ffa_3" in reasons


def test_normal_comes_with_no_disease(predictor, case_files):
    answers = [predictor.predict({"cfp": case_files(n)["cfp"]}).diagnoses for n in range(60)]
    assert len(predictor.manifest.decision.targets[0].exclusive) == 4
    assert all(answer == ["normal"] for answer in answers if "normal" in answer)


def test_predictions_replace_only_predictions(workspace, case_files):
    sheet = write_rows(workspace / "m02.csv", [list(case_files(0)), case_files(0).values()])
    set_params(workspace, data={"sheet": "m*.csv"})

    def predict(out, status):
        return run(workspace, "mrdf", "predict", sheet, "--model", "work/bundle", "--out", out, status=status).stderr

    assert "matches data.sheet" in predict("m03.csv", 2)
    for out in ("out.csv", "out.json", "out.csv", "out.json"):
        predict(out, 0)
    rows = read_rows(workspace / "out.csv")
    reviewed = write_rows(workspace / "out.csv", [[*rows[0], "doctor"], [*rows[0].values(), "agrees"]]).read_bytes()
    assert "not a file of predictions" in predict("out.csv", 2) and (workspace / "out.csv").read_bytes() == reviewed


def test_low_confidence_needs_review(bundle, case_files):
    def doubted(min_confidence):
        results = [Predictor(bundle, min_confidence).predict(case_files(n)) for n in range(3)]
        return [
            any("low confidence" in item for item in result.review_reasons) for result in results if result.diagnoses
        ]

    assert not any(doubted(0)) and all(doubted(1.0))


def test_heatmaps_peak_on_the_planted_lesion_in_the_original_image(trained, predictor, case_files):
    planted, hits = read_json(trained / "data/phantom/lesions.json"), []
    for number in range(30):
        # Off centre on a wider page, so that the way back from the crop is tested too.
        files = {
            name: png(ImageOps.expand(Image.open(path), (90, 10, 30, 20))) for name, path in case_files(number).items()
        }
        for lesion in planted[f"synthetic-{number:05}"]:
            if lesion["kind"] in ("drusen", "leakage") and lesion["kind"] in predictor.predict(files).diagnoses:
                explanation = predictor.explain(files, lesion["kind"])
                view = max(explanation.views, key=lambda view: view.cells.max())
                y, x = np.unravel_index(view.heatmap().argmax(), (158, 248))
                near = np.hypot((x - 90) / 128 - lesion["x"], (y - 10) / 128 - lesion["y"]) <= lesion["radius"]
                hits.append(
                    view.name == lesion["view"] == max(explanation.views, key=lambda item: item.share).name and near
                )
                assert sum(explanation.modality_shares.values()) == pytest.approx(1)
    assert len(hits) >= 10 and np.mean(hits) >= 0.8


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"oct": b""}, "takes no 'oct'"),
        ({"ffa": [b""] * 5}, "at most 4"),
        ({"cfp": "gone.jpg"}, "no image at"),
        ({}, "no image"),
    ],
)
def test_bad_input_names_its_cause(predictor, files, message):
    with pytest.raises(InputError, match=message):
        predictor.predict(files)


def test_a_long_sequence_is_sampled_as_in_training(predictor):
    manifest = predictor.manifest.model_copy(deep=True)
    manifest.columns.modalities = {}
    views = case_from_files(manifest, {"ffa": [bytes([n]) for n in range(10)]}, "").views
    assert [view.source.read()[0] for view in views["ffa"]] == [0, 3, 6, 9]


def test_images_in_memory_give_the_answer_of_their_files(predictor, case_files):
    files = case_files(0)
    for load in (Image.open, lambda path: np.asarray(Image.open(path))):
        images = {name: load(path) for name, path in files.items()}
        assert predictor.predict(images) == predictor.predict(files)
    assert np.array_equal(*(predictor.explain(given).views[0].overlay() for given in (images, files)))


def test_a_frame_is_read_as_a_sheet(predictor, case_files):
    frame = pd.DataFrame([case_files(n) for n in range(2)])
    expected = [predictor.predict(case_files(n)).probabilities for n in range(2)]
    assert [result.probabilities for result in predictor.predict_sheet(frame)] == expected
    plain, with_eyes = predictor.predict(frame), predictor.predict(frame.assign(eye=["OD", None]))
    assert plain["p_drusen"].tolist() == [each["drusen"] for each in expected]
    assert list(with_eyes) == [*plain, "eye"] and with_eyes["eye"].tolist() == ["right", ""]


def test_other_types_are_refused_by_name(predictor):
    for call in (predictor.predict, predictor.explain, predictor.predict_sheet, predictor.predict_frame):
        with pytest.raises(InputError, match="float"):
            call(1.5)
    with pytest.raises(InputError, match="not DataFrame"):
        predictor.explain(pd.DataFrame())


def test_an_export_gives_the_answer_of_its_pictures_and_says_whose(predictor, case_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = {name: np.asarray(Image.open(path)) for name, path in case_files(0).items()}
    for number, (name, values) in enumerate(pixels.items()):
        kind = typed("COLOR" if name == "cfp" else "FA")
        save(f"{9 - number}", values, AccessionNumber="0042", AcquisitionTime=f"100{number}", **kind)
    left = save("left", pixels["cfp"], ImageLaterality="L")
    left.write_bytes(left.read_bytes()[:-1000])
    results = list(predictor.predict_sheet(EXPORT))
    assert results[1].probabilities == predictor.predict(pixels).probabilities
    write_results(out := tmp_path / "out.csv", results, predictor.schema)
    assert [(bool(row["error"]), *list(row.items())[-3:]) for row in read_rows(out)] == [
        (True, ("patient_id", "P1"), ("accession_number", ""), ("eye", "left")),
        (False, ("patient_id", "P1"), ("accession_number", "0042"), ("eye", "right")),
    ]
    require_replaceable(out)
    both = predictor.predict({"cfp": save("l", pixels["cfp"], ImageLaterality="L"), "ffa_1": EXPORT / "8"})
    assert both.eye == "both" and "both eyes in one case: left, right" in both.review_reasons


def test_both_eyes_are_no_cause_for_review_to_a_model_with_a_slot_for_each(bundle, case_files):
    model = Predictor(bundle)
    model.manifest.columns.modalities["ffa"] = ["early_os", "early_od", "late_os", "late_od"]
    case = case_from_files(model.manifest, {"ffa": list(case_files(0).values())[1:]}, "")
    case.groups["eye"] = "both"
    result = model.diagnose(model.encode(case))
    assert result.eye == "both" and not any("both eyes" in reason for reason in result.review_reasons)


def test_an_uploaded_cine_loop_is_a_sequence(predictor, case_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = [np.asarray(Image.open(case_files(0)[f"ffa_{n}"])) for n in (1, 2, 3, 4)]
    loop = save("loop", np.stack([frames[n // 2] for n in range(7)]), **typed("FA"))
    client = TestClient(create_app(lambda: predictor), "http://127.0.0.1")
    answer = client.post("/predict", files={"ffa": loop.read_bytes()}).json()
    assert (answer["probabilities"], answer["eye"]) == (predictor.predict({"ffa": frames}).probabilities, "right")


def test_a_damaged_or_newer_bundle_is_refused(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy", copy_function=shutil.copyfile)
    (copy / "drafting.json").write_bytes(b"half")
    with pytest.raises(InputError, match=r"drafting\.json is missing or damaged"):
        Predictor(copy)
    (copy / "bundle.json").write_text(json.dumps(read_json(copy / "bundle.json") | {"format": 3}))
    with pytest.raises(InputError, match="Upgrade MRDF"):
        Predictor(copy)
