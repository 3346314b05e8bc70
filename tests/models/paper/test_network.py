import pytest
import torch

from mrdf.config.params import ModelParams
from mrdf.data.schema import Schema
from mrdf.models.neck import Neck
from mrdf.models.paper.network import MRDF
from tests.helpers import tiny_model
from tests.models import literal

LAYOUTS = [{"cfp": 1}, {"ffa": 3}, {"cfp": 1, "ffa": 4}, {"cfp": 2, "ffa": 3, "眼底 OCT.1": 1}]
VARIANTS = [{}, {"mfswfm": False}, {"cfft": False}, {"pooling": "mean_max", "fusion_width": 8, "token_pool": 2}]


def build(views, **changes):
    torch.manual_seed(0)
    model = MRDF(tiny_model(**changes), Schema(views=views, classes=["a", "b", "c"]), 32).eval()
    images = [torch.randint(0, 256, (3, count, 32, 32, 3), dtype=torch.uint8) for count in views.values()]
    return model, images, [torch.ones(3, count, dtype=torch.bool) for count in views.values()]


def test_the_paper_classifier_is_within_2_percent_of_the_published_size():
    with torch.device("meta"):
        model = MRDF(ModelParams(), Schema(views={"cfp": 1, "ffa": 4}, classes=list("0123456789")), 224)
    assert sum(weight.numel() for weight in model.parameters()) == pytest.approx(142.35e6, rel=0.02)


@pytest.mark.parametrize("views", LAYOUTS)
@pytest.mark.parametrize("changes", VARIANTS)
def test_absent_views_cannot_change_the_output_and_present_ones_do(views, changes):
    model, images, present = build(views, **changes)
    present[-1][0, -1] = present[0][1, 0] = False
    before = model(images, present)[0]
    for own, mask in zip(images, present, strict=True):
        own[~mask] = 255 - own[~mask]
    assert torch.equal(model(images, present)[0], before)
    # Nor does anything that stands in their place later on.
    tokens = [stream.encode(*pair) for stream, *pair in zip(model.streams, images, present, strict=True)]
    for own, mask in zip(tokens, present, strict=True):
        own[~mask] = torch.randn_like(own[~mask])
    torch.testing.assert_close(model.fuse(tokens, present)[0], before)
    images[-1][2, -1] = 0
    after = model(images, present)[0]
    assert not torch.allclose(after[2], before[2])
    torch.testing.assert_close(after[:2], before[:2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_wholly_absent_modality_gives_finite_outputs_and_gradients(dtype):
    model, images, present = build({"cfp": 1, "ffa": 4}, pooling="mean_max")
    present[1][:] = False
    present[0][0] = False
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        logits = model.train()(images, present)[0]
    logits.square().sum().backward()
    assert logits.abs().max() < 100
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None)


def test_the_classifier_is_equation_10_over_the_concatenated_tokens():
    model, images, present = build({"cfp": 1, "ffa": 4}, mfswfm=False, cfft=False)
    cfp, ffa = (stream(own[0]) for stream, own in zip(model.streams, images, strict=True))
    average = torch.cat([cfp[0], ffa.mean(0)]).mean(0)
    torch.testing.assert_close(model(images, present)[0][0], literal.linear(model.classifier, average))


def test_fusion_modules_exist_only_where_there_is_something_to_fuse():
    model = build({"cfp": 1, "ffa": 4})[0]
    assert [stream.mfswfm is not None for stream in model.streams] == [False, True]
    assert (len(model.cfft), len(build({"ffa": 3})[0].cfft)) == (3, 0)


def test_one_patch_is_enough_for_the_neck():
    neck, tokens = Neck(1, 1, 1, pool=2, dropout=0), torch.zeros(1, 17, 1)
    for weight in neck.parameters():
        torch.nn.init.constant_(weight, weight.ndim - 1)
    neck.patches[0].centre += 1
    neck.patches[0].spread *= 2
    tokens[:, 1:] = 1
    tokens[0, 1 + 7] = 21
    assert neck([tokens])[0, :, 0].tolist() == pytest.approx([0, 10, 0, 0])


def test_only_the_view_embedding_and_the_windows_tell_views_apart():
    for mfswfm in (True, False):
        model, images, present = build({"ffa": 2}, mfswfm=mfswfm)
        swapped = model([images[0].flip(1)], present)[0]
        assert torch.allclose(model(images, present)[0], swapped, atol=1e-6) != mfswfm
