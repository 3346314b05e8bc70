import shutil

import numpy as np
import pytest
import torch

from mrdf.export import precision, quantization
from mrdf.export.onnx_graphs import ServedModel, export_graphs
from mrdf.export.verification import verify_graphs
from mrdf.inference import graphs as graphs_module
from mrdf.inference.decision import DecisionRule, TargetRule
from mrdf.inference.graphs import INT8, SELF_TESTS, Graphs
from mrdf.inference.heatmaps import Occlusion
from mrdf.models.fundus_model import FundusModel
from tests.helpers import FROZEN, case, fundus, schema_of, store_of, tiny_model, view

SCHEMA, RULE = schema_of({"cfp": 1, "ffa": 2}, 3), DecisionRule(targets=[TargetRule(offsets=[0, 0, 0])])
SIZE = 64


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The `cpu` preset's shape: a whole frozen encoder, and three heads."""
    torch.manual_seed(0)
    folder, cases = tmp_path_factory.mktemp("graphs"), [case(n) for n in range(50)]
    model = FundusModel(tiny_model(rates=[2], **FROZEN), SCHEMA, SIZE)
    for buffer in model.probes.buffers():
        buffer.normal_(std=0.05)
    export_graphs(served := ServedModel(model, np.full((3, 3), 1 / 3), [1, 2, 3]), SCHEMA, SIZE, folder)
    for member in cases:
        member.views["ffa"] = [view(member.id, "ffa"), None]
    pixels = {member.id: fundus(n, (SIZE, SIZE), 0.3 + n / 250) for n, member in enumerate(cases)}
    return folder, cases, store_of(tmp_path_factory.mktemp("images"), pixels), served


@pytest.fixture
def lower(exported, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "MIN_BYTES", 0)
    monkeypatch.setattr(quantization, "MIN_WEIGHTS", 500)
    folder, cases, store, _ = exported
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)

    def lower(bfloat16=False):
        for module in (precision, graphs_module):
            monkeypatch.setattr(module, "has_bfloat16", lambda: bfloat16)
        return precision.add_lower_precision(tmp_path, cases, cases, SCHEMA, store, RULE)

    return lower


def test_the_graphs_agree_with_pytorch_and_map_each_patch(exported):
    folder, cases, store, served = exported
    graphs = Graphs(folder)
    assert verify_graphs(served, graphs, cases, SCHEMA, store, RULE) < 1e-4
    views, present = store.stack(cases[:1], SCHEMA.views)
    tokens = graphs.encode(views, present)
    heat = Occlusion(graphs, tokens, present, np.stack([each[0, 0] for each in tokens]), 0, [1, 2]).heat()
    assert heat.shape == (2, 8, 8) and heat.max() == 1 and not heat[:, 0].any()


@pytest.mark.parametrize("form", ["int8", "bfloat16"])
def test_a_lower_precision_is_served_once_checked_and_does_not_depend_on_the_batch(lower, exported, tmp_path, form):
    if form == "bfloat16":
        pytest.importorskip("openvino")
    assert f"It runs in {form}, which moved the probabilities of 32 cases" in lower(form == "bfloat16")
    graphs, (views, present) = Graphs.for_serving(tmp_path), exported[2].stack(exported[1][::30], SCHEMA.views)
    together = graphs.logits(views, present)
    alone = graphs.logits(*([array[:1] for array in part] for part in (views, present)))
    assert graphs.form.startswith(form) and together[:1] == pytest.approx(alone, abs=1e-5)
    assert 0 < np.abs(together - Graphs(tmp_path).logits(views, present)).max() < 0.1


def test_a_cpu_that_computes_otherwise_gets_the_exact_form(lower, tmp_path, capsys):
    lower()
    stored = dict(np.load(test := tmp_path / SELF_TESTS["int8"]))
    np.savez(test, **stored | {"expected": 1.5 * stored["expected"]})
    assert Graphs.for_serving(tmp_path).form == "exact" and "differently" in capsys.readouterr().err


def test_the_bundle_stays_exact_when_the_check_fails(lower, tmp_path, monkeypatch):
    monkeypatch.setattr(precision, "MAX_CHANGE", 0)
    assert "exact fp32, since int8 moved" in lower() and not (tmp_path / INT8).exists()


def test_cases_on_a_threshold_may_fall_either_way_but_no_sure_one_may_turn():
    def passes(exact, lower):
        return precision.compare(exact.__getitem__, lower.__getitem__, len(exact), RULE).passed

    torn, sure = np.tile([0.01, 0, -9], (64, 1)), np.tile([4.0, 0, -9], (64, 1))
    assert passes(torn, torn[:, [1, 0, 2]]) and passes(sure, sure + 0.01)
    assert not passes(sure, sure / 2) and not passes(sure, np.vstack([sure[:1, [1, 0, 2]], sure[1:]]))
