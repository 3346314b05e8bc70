import shutil

import numpy as np
import pytest
import torch

from mrdf.export import int8, quantization
from mrdf.export.onnx_graphs import ServedModel, export_graphs
from mrdf.inference.decision import DecisionRule, TargetRule
from mrdf.inference.graphs import INT8, SELF_TEST, Graphs
from mrdf.models.fundus_model import FundusModel
from tests.helpers import case, fundus, schema_of, store_of, tiny_model, view

SCHEMA, RULE = schema_of({"cfp": 1, "ffa": 2}, 3), DecisionRule(targets=[TargetRule(offsets=[0, 0, 0])])
EXACT = 9.0 * np.eye(3)[np.repeat([0, 1, 2], [150, 146, 4])]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A shared encoder, and a trained block for each modality."""
    torch.manual_seed(0)
    folder, cases = tmp_path_factory.mktemp("graphs"), [case(n) for n in range(50)]
    model = FundusModel(tiny_model(rates=[2], pretrained=True, depth=2, frozen_blocks=1), SCHEMA, 32)
    model.network.classifier.bias.data[0] = 5
    export_graphs(ServedModel(model, [0] * 3, [1] * 3), SCHEMA, 32, folder)
    for member in cases:
        member.views["ffa"] = [view(member.id, "ffa"), None]
    return (
        folder,
        cases,
        store_of(tmp_path_factory.mktemp("images"), {cases[n].id: fundus(n, (32, 32)) for n in range(50)}),
    )


@pytest.fixture
def add_int8(exported, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "MIN_BYTES", 0)
    monkeypatch.setattr(quantization, "MIN_WEIGHTS", 500)
    folder, cases, store = exported
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    return lambda: int8.add_int8(tmp_path, cases, cases, SCHEMA, store, RULE)


def test_int8_is_served_once_checked_and_does_not_depend_on_the_batch(add_int8, tmp_path):
    assert "in int8, which gave fp32's diagnosis in 50 of 50" in add_int8()
    assert {path.stem for path in (tmp_path / INT8).glob("*.onnx")} == {"encoder", "views_0", "views_1", "fusion"}
    graphs, rng = Graphs.for_serving(tmp_path), np.random.default_rng(0)
    views = [rng.integers(0, [[[[[40]]]], [[[[256]]]]], (2, count, 32, 32, 3), np.uint8) for count in (1, 2)]
    present = [np.ones((2, count), bool) for count in (1, 2)]
    together, alone = (
        graphs.logits(views, present),
        graphs.logits(*([array[:1] for array in part] for part in (views, present))),
    )
    assert graphs.int8 and together[:1] == pytest.approx(alone, abs=1e-5)
    assert 1e-5 < np.abs(together - Graphs(tmp_path).logits(views, present)).max() < 0.1


def test_a_cpu_that_computes_otherwise_gets_the_exact_form(add_int8, tmp_path, capsys):
    add_int8()
    stored = dict(np.load(tmp_path / SELF_TEST))
    np.savez(tmp_path / SELF_TEST, **stored | {"expected": 1.5 * stored["expected"]})
    assert not Graphs.for_serving(tmp_path).int8 and "exact form is used" in capsys.readouterr().err


def test_the_bundle_stays_exact_when_the_check_fails(add_int8, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "MAX_PROBABILITY_ERROR", 0)
    assert "exact fp32, since int8 moved" in add_int8() and not (tmp_path / INT8).exists()


@pytest.mark.parametrize(
    ("wrong", "scale", "finding"),
    [
        ([0], 1, "299 of 300"),
        ([0, 1, 2, 3], 1, "in 4 of the first 4"),
        ([299], 1, "to a class"),
        ([], 0.3, "moved the"),
    ],
)
def test_what_the_check_lets_through(wrong, scale, finding):
    quantized = scale * EXACT
    quantized[wrong] = np.roll(quantized[wrong], 1, axis=1)
    passed, said = int8.check_agreement(EXACT.__getitem__, quantized.__getitem__, 300, RULE)
    assert finding in said and passed == (wrong == [0])
