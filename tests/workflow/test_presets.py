"""The `cpu` and `gpu` presets from init to the service, with random weights in a backbone a few channels wide."""

import httpx
import numpy as np
import onnx
import pytest

from mrdf import Predictor
from mrdf.core import paths
from mrdf.core.files import read_json
from mrdf.workflow.workspace import create_workspace
from tests.helpers import read_rows, run_stages, save_fundus, serving, stand_in_backbone, uploads, write_rows

COLOURS = {"severe": (90, 40, 200), "mild": (40, 200, 90), "none": (200, 90, 40)}
REPORTS = {"none": "The fundus is normal.", "mild": "There are a few dots.", "severe": "There are many bleeds."}
BACKBONES = {"cpu": "vit_small_patch14_dinov2", "gpu": "vit_base_patch14_dinov2"}


@pytest.mark.parametrize("preset", BACKBONES)
def test_trains_exports_and_serves(preset, tmp_path, monkeypatch):
    """The grade shows in the CFP's colour. Oedema shows in the FFA's brightness, and a third of cases lack it."""
    rows = [["case_id", "cfp", "ffa_1", "ffa_2", "label", "oedema", "report"]]
    for n in range(72):
        grade, wet = list(COLOURS)[n % 3], n // 3 % 2
        files = [
            save_fundus(tmp_path / f"{n}-{k}.png", 3 * n + k, colour=(90 + 140 * wet,) * 3 if k else COLOURS[grade])
            for k in range(3)
        ]
        rows.append(
            [n, *files[:2], files[2] if n % 5 else "", grade, ["dry", "wet"][wet] if n // 6 % 3 else "", REPORTS[grade]]
        )
    shape = {"embed_dim": 16, "num_heads": 2}
    stand_in_backbone(tmp_path / "weights.safetensors", BACKBONES[preset], img_size=84, depth=3, **shape)
    changes = {
        "data": {"sheet": str(write_rows(tmp_path / "cases.csv", rows)), "columns": {"other_labels": ["oedema"]}},
        "images": {"size": 84},
        "model": {
            "pretrained": str(tmp_path / "weights.safetensors"),
            "backbone_args": shape,
            "depth": 3,
            "frozen_blocks": 3 if preset == "cpu" else 2,
        },
        "evaluation": {"grades": ["none", "mild", "severe"], "resamples": 100},
    }
    create_workspace(tmp_path / "study", preset, changes, ["split.folds=2", "train.epochs=10", "model.rates=[2]"])
    run_stages(tmp_path / "study", monkeypatch, "mrdf 0", "mrdf 1")

    metrics = read_json(paths.METRICS)["candidates"]["mrdf"]
    assert metrics["kappa"]["pooled"] > 0.9 and metrics["oedema/f1"]["pooled"] > 0.9
    assert [row["Class"] for row in read_rows(paths.TABLES / "classes.csv")] == ["none", "mild", "severe"]
    assert 0 < int(read_rows(paths.TABLES / "target_2.csv")[0]["Cases"]) < len(read_rows(paths.CROSS_VALIDATED))
    graphs = {path.stem: onnx.load(path).graph.initializer for path in paths.BUNDLE.glob("*.onnx")}
    assert [name for name, graph in graphs.items() if any("patch_embed" in weight.name for weight in graph)] == [
        "encoder"
    ] and "views_1" in graphs

    files = dict(zip(rows[0][1:4], rows[4][1:4], strict=True))
    expected = Predictor().predict(files)
    assert (expected.diagnoses, expected.other_targets["oedema"].diagnoses) == (["severe"], ["wet"])
    assert expected.report == REPORTS["severe"]
    assert list(expected.as_row(Predictor().schema))[:8] == [
        *("case_id", "prediction", "p_none", "p_mild", "p_severe", "oedema", "p_oedema_dry", "p_oedema_wet")
    ]
    with serving(tmp_path / "study") as service:
        answer = httpx.post(
            f"{service}/predict", files=uploads(files), data={"explain": "oedema_wet"}, timeout=60
        ).json()
    assert answer["probabilities"] == expected.probabilities and answer["other_targets"]["oedema"]["diagnoses"] == [
        "wet"
    ]
    assert np.argmax(list(answer["explanation"]["modality_shares"].values())) == 1
