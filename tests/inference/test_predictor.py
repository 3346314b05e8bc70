import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps
from safetensors.torch import load_file

from mrdf import Predictor
from mrdf.core.errors import InputError
from mrdf.core.files import read_json
from mrdf.data.dataset import Dataset
from mrdf.data.images.image_store import ImageStore
from mrdf.export.onnx_graphs import verify_graphs
from mrdf.inference.inputs import case_from_files
from mrdf.models.paper.network import MRDF
from mrdf.training.loader import Feed
from mrdf.training.records import Run
from tests.helpers import read_rows, run, write_rows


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
    assert unlike(files | {"cfp": files["ffa_1"], "ffa_1": files["cfp"]}) == ["unlike the training images: cfp, ffa_1"]
    desk = Image.fromarray(np.random.default_rng(0).integers(60, 255, (5, 7, 3), np.uint8)).resize((400, 300), 0)
    assert unlike(files | {"cfp": png(desk)}) == ["unlike the training images: cfp"]


def test_low_confidence_needs_review(bundle, case_files):
    def doubted(min_confidence):
        results = [Predictor(bundle, min_confidence).predict(case_files(n)) for n in range(3)]
        return [any("low confidence" in own for own in result.review_reasons) for result in results if result.diagnoses]

    assert not any(doubted(0.5)) and all(doubted(1.0))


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
                    view.name == lesion["view"] == max(explanation.views, key=lambda own: own.share).name and near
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


def test_a_damaged_or_newer_bundle_is_refused(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy", copy_function=shutil.copyfile)
    (copy / "words.onnx").write_bytes(b"half")
    with pytest.raises(InputError, match=r"words\.onnx is missing or damaged"):
        Predictor(copy)
    (copy / "bundle.json").write_text(json.dumps(read_json(copy / "bundle.json") | {"format": 2}))
    with pytest.raises(InputError, match="Upgrade MRDF"):
        Predictor(copy)


@pytest.mark.parametrize("weight", ["classifier.bias", "decoder.stop.bias", "decoder.embedding.weight"])
def test_export_fails_when_onnx_and_pytorch_differ(trained, predictor, weight):
    final, dataset = Run.load(trained / "work/final/run.json"), Dataset.load(trained / "work/dataset.json")
    model = MRDF(final.recipe.model, final.layout, final.images.size, len(final.vocabulary), final.max_sentences).eval()
    model.load_state_dict(load_file(trained / "work/final/model.safetensors"))
    store = ImageStore(trained / ".mrdf/cache", final.images)
    store.add([])
    feed = Feed(dataset.cases, final.layout, store, final.vocabulary, final.max_sentences)
    assert verify_graphs(model, predictor.graphs, feed, final.decision) < 1e-4
    model.get_parameter(weight).data += 0.05
    with pytest.raises(InputError, match="differ from PyTorch"):
        verify_graphs(model, predictor.graphs, feed, final.decision)
