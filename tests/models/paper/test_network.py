import pytest
import torch

from mrdf.config.recipe import ModelParams
from mrdf.models.fundus_model import FundusModel
from mrdf.models.paper.network import MRDF
from mrdf.models.paper.vit import ViT
from tests.helpers import schema_of, tiny_model
from tests.models import literal

LAYOUTS = [{"cfp": 1}, {"ffa": 3}, {"cfp": 1, "ffa": 4}, {"cfp": 2, "ffa": 3, "眼底 OCT.1": 1}]
VARIANTS = [{}, {"mfswfm": False}, {"cfft": False}]


def build(views, **changes):
    torch.manual_seed(0)
    params = tiny_model(**changes)
    model = MRDF(params, schema_of(views, 3), [ViT(params, 32) for _ in views]).eval()
    images = [torch.randint(0, 256, (3, count, 32, 32, 3), dtype=torch.uint8) for count in views.values()]
    return model, images, [torch.ones(3, count, dtype=torch.bool) for count in views.values()]


def test_the_paper_classifier_is_within_2_percent_of_the_published_size():
    with torch.device("meta"):
        model = FundusModel(ModelParams(), schema_of({"cfp": 1, "ffa": 4}, 10), 224)
    count = sum(weight.numel() for weight in model.parameters())
    assert count == pytest.approx(142.35e6, rel=0.02) and round(count / 1e6, 2) == 143.96


def test_without_additions_the_shipped_model_is_the_papers():
    paper, images, present = build({"cfp": 1, "ffa": 4})
    torch.manual_seed(0)
    shipped = FundusModel(tiny_model(), schema_of({"cfp": 1, "ffa": 4}, 3), 32).eval()
    assert torch.equal(shipped([{"pixels": pixels} for pixels in images], present)[0][:, 0], paper(images, present)[0])


@pytest.mark.parametrize("views", LAYOUTS)
@pytest.mark.parametrize("changes", VARIANTS)
def test_absent_views_cannot_change_the_output_and_present_ones_do(views, changes):
    model, images, present = build(views, **changes)
    present[-1][0, -1] = present[0][1, 0] = False
    before = model(images, present)[0]
    for values, mask in zip(images, present, strict=True):
        values[~mask] = 255 - values[~mask]
    assert torch.equal(model(images, present)[0], before)
    # Nor does anything that stands in their place later on.
    tokens = [
        vit(pixels.flatten(0, 1)).unflatten(0, (3, -1)) for vit, pixels in zip(model.backbones, images, strict=True)
    ]
    for values, mask in zip(tokens, present, strict=True):
        values[~mask] = torch.randn_like(values[~mask])
    torch.testing.assert_close(model.forward_head(tokens, present)[0], before)
    images[-1][2, -1] = 0
    after = model(images, present)[0]
    assert not torch.allclose(after[2], before[2])
    torch.testing.assert_close(after[:2], before[:2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_wholly_absent_modality_gives_finite_outputs_and_gradients(dtype):
    model, images, present = build({"cfp": 1, "ffa": 4})
    present[1][:] = False
    present[0][0] = False
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        logits = model.train()(images, present)[0]
    logits.square().sum().backward()
    assert logits.abs().max() < 100
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None)


def test_the_classifier_is_equation_10_over_the_concatenated_tokens():
    model, images, present = build({"cfp": 1, "ffa": 4}, mfswfm=False, cfft=False)
    cfp, ffa = (vit(values[0]) for vit, values in zip(model.backbones, images, strict=True))
    average = torch.cat([cfp[0], ffa.mean(0)]).mean(0)
    torch.testing.assert_close(model(images, present)[0][0], literal.linear(model.classifier, average))


def test_fusion_modules_exist_only_where_there_is_something_to_fuse():
    model = build({"cfp": 1, "ffa": 4})[0]
    assert list(model.mfswfm) == ["1"]
    assert (len(model.cfft), len(build({"ffa": 3})[0].cfft)) == (3, 0)


def test_only_the_view_embedding_and_the_windows_tell_views_apart():
    for mfswfm in (True, False):
        model, images, present = build({"ffa": 2}, mfswfm=mfswfm)
        swapped = model([images[0].flip(1)], present)[0]
        assert torch.allclose(model(images, present)[0], swapped, atol=1e-6) != mfswfm
