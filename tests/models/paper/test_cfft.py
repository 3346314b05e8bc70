import pytest
import torch

from mrdf.models.paper.cfft import MCA, MMCAM
from tests.helpers import tiny_model
from tests.models import literal


@pytest.mark.parametrize("rate", [8, 4, 2])
@pytest.mark.parametrize("modalities", [2, 3])
def test_agrees_with_equations_8_and_9(rate, modalities):
    module = literal.randomised(MMCAM(tiny_model(), 8, 7, modalities, rate))
    tokens = torch.randn(modalities, 49, 8).double()
    actual = module([item[None] for item in tokens], [torch.tensor([True])] * modalities)
    normed = [torch.stack([literal.layer_norm(module.norms1[m], x) for x in tokens[m]]) for m in range(modalities)]
    for m in range(modalities):
        mixed = tokens[m] + literal.mca(module.attentions[m], normed[m], normed[:m] + normed[m + 1 :], rate, heads=4)
        expected = [x + literal.ffn(module.ffns[m], literal.layer_norm(module.norms2[m], x)) for x in mixed]
        torch.testing.assert_close(actual[m][0], torch.stack(expected))


@pytest.mark.parametrize(("rate", "keys"), [(8, [4, 16]), (4, [16, 49]), (2, [49, 196])])
def test_every_token_reaches_a_key_in_both_branches(rate, keys):
    module = literal.randomised(MCA(tiny_model(), 8, 14, rate))
    for scale, count in zip(module.scales, keys, strict=True):
        grid = torch.randn(1, 8, 14, 14).double().requires_grad_()
        key, _ = scale(grid)
        key.square().sum().backward()
        assert key.shape[1] == count
        assert (grid.grad.abs().sum(1) > 0).all()


def test_an_absent_modality_is_not_attended_to():
    module = literal.randomised(MCA(tiny_model(), 8, 4, 2))
    item, others = torch.randn(1, 16, 8).double(), torch.randn(1, 2, 16, 8).double()
    only_first = module(item, others[:, :1], torch.tensor([[True]]))
    torch.testing.assert_close(module(item, others, torch.tensor([[True, False]])), only_first)
    assert not module(item, others, torch.tensor([[False, False]])).any()
