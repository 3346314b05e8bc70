import pytest
import torch

from mrdf.models.fundus_model import FundusModel
from mrdf.models.neck import Neck
from tests.helpers import schema_of, tiny_model

FROZEN = {"pretrained": True, "depth": 3, "fusion_width": 8, "token_pool": 2, "pooling": "mean_max", "probe": True}


def build(views, frozen_blocks):
    torch.manual_seed(0)
    return FundusModel(tiny_model(frozen_blocks=frozen_blocks, **FROZEN), schema_of(views), 32).eval()


@pytest.mark.parametrize("frozen_blocks", [2, 3])
def test_modalities_share_the_frozen_blocks_and_have_their_own_trained_ones(frozen_blocks):
    state = build({"cfp": 1, "ffa": 2, "oct": 1}, frozen_blocks).state_dict()
    blocks = [name.partition(".")[0] for name in state if name.endswith("attn.qkv.weight")]
    assert (blocks.count("encoder"), blocks.count("network")) == (frozen_blocks, 3 * (3 - frozen_blocks))


@pytest.mark.parametrize("frozen_blocks", [2, 3])
def test_absent_views_change_neither_head(frozen_blocks):
    model = build({"cfp": 1, "ffa": 2}, frozen_blocks)
    for buffer in model.probes.buffers():
        buffer.normal_()
    views = [{"pixels": torch.randint(0, 256, (2, count, 32, 32, 3), dtype=torch.uint8)} for count in (1, 2)]
    present = [torch.tensor([[True], [False]]), torch.tensor([[False, False], [False, True]])]
    before = model.predict(views, present)[0]
    for features, mask in zip(views, present, strict=True):
        features["pixels"][~mask] = 0
    assert before.shape == (2, 2, 2) and torch.equal(model.predict(views, present)[0], before)


def test_one_patch_is_enough_for_the_neck():
    neck, tokens = Neck(1, 1, 1, pool=2, dropout=0), torch.zeros(1, 17, 1)
    for weight in neck.parameters():
        torch.nn.init.constant_(weight, weight.ndim - 1)
    neck.patches[0].mean += 1
    neck.patches[0].std *= 2
    tokens[:, 1:] = 1
    tokens[0, 1 + 7] = 21
    assert neck(tokens[:, :1], tokens[:, 1:])[0, :, 0].tolist() == pytest.approx([0, 10, 0, 0])
