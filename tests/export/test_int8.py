import shutil

import numpy as np
import pytest

from mrdf.export import int8 as fast_form
from mrdf.export import quantization as quantise
from mrdf.export.onnx_graphs import export_graphs
from mrdf.inference.bundle import INT8, SELF_TEST, Graphs, served_graphs
from mrdf.inference.decision import Decision
from speed.setting import PAPER, Setting
from tests.helpers import tiny_model

TRUTH = np.eye(3, dtype=bool)[np.repeat([0, 1, 2], [150, 146, 4])]
EXACT = 9.0 * TRUTH


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    setting = Setting(tmp_path_factory.mktemp("images"), model=tiny_model(rates=[2]), size=32)
    model, folder = setting.network(), tmp_path_factory.mktemp("graphs")
    model.classifier.bias.data[0] = 5
    export_graphs(model, 32, list(PAPER.views.values()), folder)
    return folder, setting.feed(50)


@pytest.fixture
def folder(exported, tmp_path, monkeypatch):
    monkeypatch.setattr(fast_form, "LEAST_BYTES", 0)
    monkeypatch.setattr(quantise, "LEAST_WEIGHTS", 500)
    return shutil.copytree(exported[0], tmp_path / "bundle")


def test_int8_is_served_once_checked_and_does_not_depend_on_the_batch(folder, exported):
    feed = exported[1]
    assert "in int8, which gave fp32's diagnosis in 50 of 50" in fast_form.add_int8(folder, feed, feed, Decision())
    graphs, rng = served_graphs(folder), np.random.default_rng(0)
    views = [rng.integers(0, [[[[[40]]]], [[[[256]]]]], (2, count, 32, 32, 3), np.uint8) for count in (1, 4)]
    present = [np.ones((2, count), bool) for count in (1, 4)]
    together, alone = (
        graphs.logits(views, present),
        graphs.logits(*([own[:1] for own in each] for each in (views, present))),
    )
    assert graphs.int8 and together[:1] == pytest.approx(alone, abs=1e-5)
    assert 1e-5 < np.abs(together - Graphs(folder).logits(views, present)).max() < 0.1


def test_a_cpu_that_computes_otherwise_gets_the_exact_form(folder, exported, capsys):
    fast_form.add_int8(folder, exported[1], exported[1], Decision())
    stored = dict(np.load(folder / SELF_TEST))
    np.savez(folder / SELF_TEST, **stored | {"expected": 1.5 * stored["expected"]})
    assert not served_graphs(folder).int8 and "exact form is used" in capsys.readouterr().err


def test_the_bundle_stays_exact_when_the_check_fails(folder, exported, monkeypatch):
    monkeypatch.setattr(fast_form, "PROBABILITY_ERROR", 0)
    assert "exact fp32, since int8 moved" in fast_form.add_int8(folder, exported[1], exported[1], Decision())
    assert not (folder / INT8).exists()


@pytest.mark.parametrize(
    ("wrong", "scale", "finding"),
    [([0], 1, "299 of 300"), ([0, 1, 2, 3], 1, "in 4 of the first 4"), ([299], 1, "recall"), ([], 0.3, "moved the")],
)
def test_what_the_check_lets_through(wrong, scale, finding):
    fast = scale * EXACT
    fast[wrong] = np.roll(fast[wrong], 1, axis=1)
    passed, said = fast_form.compare(EXACT.__getitem__, fast.__getitem__, TRUTH, Decision())
    assert finding in said and passed == (wrong == [0])
