import copy
import re

import numpy as np
import pytest
import torch

from mrdf.config import catalogue
from mrdf.config.method_list import METHODS
from mrdf.config.params import Params
from mrdf.config.recipe import Variant
from mrdf.core.paths import TEMPLATE
from mrdf.data.splits import Partition
from mrdf.models.baselines.backbones import NeighbourhoodAttention
from mrdf.models.baselines.methods import create_method, pretrained_networks
from mrdf.training.checkpoints import Checkpoint
from mrdf.training.train_run import TrainingRun
from tests.helpers import case, dataset_of, schema_of, store_of, view

# Table 2's millions, and how many copies there are.
PUBLISHED = {
    **{"alexnet": (57.05, 5), "vgg11": (128.81, 5), "resnet18": (11.18, 5), "resnet34": (21.29, 5)},
    **{"densenet121": (6.96, 5), "vit6": (43.13, 5), "vit12": (85.66, 5), "nat_b": (89.67, 5)},
    **{"shunted_b": (39.11, 5), "swin_b": (87.71, 5), "vig_b": (85.69, 5), "mil_vt": (21.73, 5)},
    **{"p3d": (24.95, 1), "resnet3d": (33.18, 1), "su": (55.91, 1), "mvmff_152": (230.61, 1)},
    **{"mvmff_101": (199.33, 1), "mvdrnet": (134.28, 1), "mmefm1": (171.32, 1), "mmefm2": (128.78, 1)},
    **{"wang": (22.36, 4), "transmed": (110.25, 1), "xiao": (177.80, 4)},
}
REPORTS = [[["dark", "eye", "."]], [["bright", "eye", "."], ["recheck", "."]]]


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    """Red against green cases of 1 + 2 views. Some lack a view, a modality or a report."""
    folder, rng = tmp_path_factory.mktemp("methods"), np.random.default_rng(0)
    cases = [case(n, labels=[n % 2], sentences=REPORTS[n % 2] if n % 7 else []) for n in range(25)]
    for n, member in enumerate(cases):
        member.views["ffa"] = [view(member.id, "ffa") if n % every else None for every in (5, 3)]
    store = store_of(
        folder, {member.id: rng.integers(0, 60, (32, 32, 3)) + 190 * np.eye(3)[n % 2] for n, member in enumerate(cases)}
    )
    dataset = dataset_of(cases, size=32)

    def train(method, scored=cases[19:], epochs=8):
        settings = {"epochs": epochs, "batch_size": 6, "learning_rate": 0.01, "schedule": "cosine", "augment": []}
        params = Params(
            model={"decoder_width": 32},
            train=settings | {"precision": "fp32", "device": "cpu", "keep_epoch": "last", "clip_norm": 2},
            methods={"size": 64, "reduced": True, "train": {"backbone_rate_scale": 0.1}},
        )
        checkpoint, recipe = (
            Checkpoint(folder / "checkpoint", str(rng.random())),
            params.recipe_of(Variant(method=method)),
        )
        return TrainingRun(
            method, recipe, dataset, Partition(cases[:17], cases[17:19], scored), store, checkpoint, folder / "decoder"
        ).train()[1]

    train.scored = cases[19:]
    return train


def test_the_tables_name_every_method():
    assert len(METHODS) == 56 and all(any(name in rows for _, rows in catalogue.TABLES.values()) for name in METHODS)
    assert set(catalogue.TABLES["table2"][1]) == PUBLISHED.keys()


@pytest.mark.parametrize("name", PUBLISHED)
def test_sizes_are_within_3_percent_of_table_2(name):
    recipe = Params(model={"pretrained": False}).recipe_of(Variant(method=name))
    with torch.device("meta"):
        model = create_method(recipe, schema_of({"cfp": 1, "ffa": 4}, 10))
    millions, copies = PUBLISHED[name]
    assert sum(weight.numel() for weight in model.parameters()) / 1e6 == pytest.approx(millions * copies, rel=0.03)


@pytest.mark.parametrize("name", METHODS)
def test_each_learns_a_tiny_set(train, name):
    writes = name in catalogue.TABLES["table4"][1]
    run = train(name, epochs=40 if writes else 14)
    assert np.argmax(run.test.logits, 2)[:, 0].tolist() == [1, 0] * 3
    assert not writes or run.test.drafts == ["bright eye. recheck.", "dark eye."] * 3
    assert "from scratch" in run.origin


@pytest.mark.parametrize("name", ["tienet", "co_att"])
def test_a_scored_report_is_never_seen(train, name):
    changed = copy.deepcopy(train.scored)
    for n, member in enumerate(changed):
        member.sentences, member.labels = REPORTS[n % 2], {"label": [f"class {n % 2}"]}
    assert train(name, epochs=2).test == train(name, changed, epochs=2).test


def test_the_documented_method_of_ones_own_learns(train, tmp_path):
    source = re.search(r"```python\n(.*?)```", (TEMPLATE / "docs/methods.md").read_text(), re.DOTALL)[1]
    (tmp_path / "mine.py").write_text(source)
    run = train(str(tmp_path / "mine.py"), epochs=40)
    assert np.argmax(run.test.logits, 2)[:, 0].tolist() == [1, 0] * 3 and run.origin.startswith("Your own")


def test_fetch_knows_a_methods_weights():
    actual = pretrained_networks(Params().recipe_of(Variant(method="transmed")))
    assert actual == {"resnet50.a1_in1k", Params().model.backbone}


def test_neighbourhood_attention_is_a_softmax_over_the_nearest_seven_by_seven():
    torch.manual_seed(0)
    attention, grid = NeighbourhoodAttention(4, 1), torch.randn(1, 9, 9, 4)
    torch.nn.init.normal_(attention.bias)
    query, key, value = attention.qkv(grid[0]).chunk(3, dim=2)
    for (y, x), (top, left) in {(0, 8): (0, 2), (4, 4): (1, 1), (7, 2): (2, 0)}.items():
        bias = attention.bias.view(13, 13)[top - y + 6 : top - y + 13, left - x + 6 : left - x + 13]
        near = slice(top, top + 7), slice(left, left + 7)
        weights = (key[near] @ query[y, x] / 2 + bias).flatten().softmax(0)
        torch.testing.assert_close(attention(grid)[0, y, x], attention.proj(weights @ value[near].flatten(0, 1)))
