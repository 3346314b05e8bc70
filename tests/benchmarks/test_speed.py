import sys

import pytest
import torch

from mrdf.core.paths import TEMPLATE
from speed.gpu_checks import LIMITS, check_setting, gradient_errors
from speed.network import predict_gpu, train_gpu
from speed.plumbing import batches, draft_reports
from speed.presets import IMAGES, backbone_pass, predict_preset
from speed.setting import Setting
from speed.timing import describe, measure
from tests.helpers import FROZEN, run, tiny_model


@pytest.fixture
def setting(tmp_path):
    return Setting(tmp_path, model=tiny_model(), size=32)


def test_both_routes_do_the_same_amount_of_work(setting):
    ours, plain = batches(setting).routes.values()
    assert sum(views.numel() for views in ours()) == plain().numel()
    ours, plain = draft_reports(setting).routes.values()
    assert (len(ours()), len(plain())) == (16, 16 * 10 * 20)


def test_the_presets_rows_take_every_image(tmp_path):
    setting = Setting(tmp_path, model=tiny_model(**FROZEN), size=32)
    answers = predict_preset(setting).routes["ours"]()
    assert [answer.error for answer in answers] == [""] * IMAGES
    ours, plain, *_ = backbone_pass(setting).routes.values()
    assert len(ours()) == sum(map(len, plain())) == IMAGES


def test_the_ratio_is_that_of_the_medians(setting):
    result = measure(train_gpu(setting, steps=1), repeats=1)
    assert result["speedup"] == pytest.approx(result["plain_seconds"] / result["seconds"])
    assert f"({result['speedup']:.1f}x)" in describe("train", result)


def test_the_gpus_routes_agree_when_run_on_a_cpu(setting):
    routes = predict_gpu(setting, cases=3).routes
    assert routes["ours"]()[0] == pytest.approx(routes["plain"]().numpy(), abs=0.02)
    assert all(error <= LIMITS[name] for name, error in gradient_errors(setting).items())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_trains_as_the_cpu_does(setting):
    setting.device = "cuda"
    assert all(value <= LIMITS[name] for name, value in check_setting(setting).items())


def test_the_benchmarks_run_on_a_bare_node():
    loaded = run(
        TEMPLATE / "benchmarks", sys.executable, "-c", "import sys, speed.timing; print(*sys.modules)"
    ).stdout.split()
    assert not set(loaded) & {"dvc", "prefect", "mlflow", "great_expectations"}
