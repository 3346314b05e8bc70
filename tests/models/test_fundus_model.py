from contextlib import nullcontext

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from mrdf.config.params import Params
from mrdf.config.presets import DataShape, preset_changes
from mrdf.models.fundus_model import FundusModel
from mrdf.models.neck import Neck, Patches
from mrdf.models.patch_head import PatchHead
from tests.helpers import FROZEN, schema_of, tiny_model


def build(views, frozen_blocks):
    torch.manual_seed(0)
    return FundusModel(tiny_model(**FROZEN | {"frozen_blocks": frozen_blocks}), schema_of(views), 32).eval()


@pytest.mark.parametrize("frozen_blocks", [2, 3])
def test_modalities_share_the_frozen_blocks_and_have_their_own_trained_ones(frozen_blocks):
    state = build({"cfp": 1, "ffa": 2, "oct": 1}, frozen_blocks).state_dict()
    blocks = [name.partition(".")[0] for name in state if name.endswith("attn.qkv.weight")]
    assert (blocks.count("encoder"), blocks.count("network")) == (frozen_blocks, 3 * (3 - frozen_blocks))


@pytest.mark.parametrize("frozen_blocks", [2, 3])
def test_absent_views_change_no_head(frozen_blocks):
    model = build({"cfp": 1, "ffa": 2}, frozen_blocks)
    for buffer in model.probes.buffers():
        buffer.normal_()
    views = [{"pixels": torch.randint(0, 256, (2, count, 32, 32, 3), dtype=torch.uint8)} for count in (1, 2)]
    present = [torch.tensor([[True], [False]]), torch.tensor([[False, False], [False, True]])]
    before = model.predict(views, present)[0]
    for features, mask in zip(views, present, strict=True):
        features["pixels"][~mask] = 0
    assert before.shape == (2, 3, 2) and torch.equal(model.predict(views, present)[0], before)
    assert model.predict(views, [torch.zeros_like(mask) for mask in present])[0].isfinite().all()


def test_one_patch_is_enough_for_the_neck_unless_it_was_skipped():
    neck, tokens = Neck(1, 1, pool=2, dropout=0), torch.zeros(1, 17, 1)
    for weight in neck.parameters():
        torch.nn.init.constant_(weight, weight.ndim - 1)
    neck.patches.mean += 1
    neck.patches.std *= 2
    tokens[:, 1:] = 1
    tokens[0, [1 + 7, 1 + 15]] = 21
    cells = neck(Patches(tokens, tokens[:, :1], torch.arange(16)[None] < 15))
    assert cells[0, :, 0].tolist() == pytest.approx([0, 10, 0, 0])


def test_the_patches_evidence_adds_up_to_the_logits_and_grades_keep_their_order():
    torch.manual_seed(0)
    schema = schema_of(classes=4)
    schema.diagnosis.kind = "graded"
    head, inside = PatchHead(schema, 8, 0), torch.rand(3, 100) < 0.8
    patches = Patches(torch.randn(3, 101, 8), torch.zeros(3, 1, 8), inside)
    logits, evidence = head(patches), head.by_patch(patches)
    torch.testing.assert_close(evidence.sum(1), logits)
    assert not evidence[~inside].any() and logits.diff(n=2).abs().max() < 1e-6 < logits.diff().abs().min()


class FakeGpu(TorchFunctionMode):
    """Tensors on `cuda` have shapes and no values, so reading one, or mixing one with the host's, is an error."""

    fake = FakeTensorMode(allow_non_fake_inputs=True)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        on_gpu = any(
            isinstance(each, FakeTensor) or (isinstance(each, torch.device) and each.type == "cuda")
            for each in tree_leaves((args, kwargs))
        )
        with self.fake if on_gpu else nullcontext():
            return function(*args, **kwargs or {})


@pytest.mark.parametrize("preset", ["cpu", "gpu", "retfound", "paper"])
def test_every_preset_runs_on_cuda(preset, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    params = Params(**preset_changes(preset, DataShape(100, 300, 3, 512, True), {}, on_gpu=True))
    schema, size, cuda = schema_of({"cfp": 1, "ffa": 2}), params.images.size, torch.device("cuda")
    with torch.device("meta"):
        model = FundusModel(params.model, schema, size).eval()
    present = [torch.ones(2, 1, dtype=torch.bool), torch.eye(2, dtype=torch.bool)]
    with FakeGpu(), torch.no_grad():
        for module in model.modules():
            for tensors in (module._parameters, module._buffers):
                tensors |= {
                    name: torch.empty_like(each, device=cuda) for name, each in tensors.items() if each is not None
                }
        views = [{"pixels": torch.zeros(2, count, size, size, 3, dtype=torch.uint8, device=cuda)} for count in (1, 2)]
        logits = model.predict(views, present)[0]
    assert logits.is_cuda and logits.shape == (2, 1 + params.model.patch_head + params.model.probe, 2)
