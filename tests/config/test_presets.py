import pytest

from mrdf.config.params import Params
from mrdf.config.presets import DataShape, preset_changes


def configured(preset, cases=500, slots=1, side=1000, reports=False, labels=(), given=None):
    shape = DataShape(cases, cases * slots, slots, side, reports, labels)
    return Params(**preset_changes(preset, shape, given or {}))


@pytest.mark.parametrize(
    ("cases", "side", "size"),
    [(500, 224, 336), (500, 512, 504), (500, 2000, 672), (3000, 2000, 504), (9000, 2000, 336)],
)
def test_the_image_size_follows_the_files_and_the_time(cases, side, size):
    params = configured("cpu", cases, side=side)
    assert params.images.size == size and size % (14 * params.model.token_pool) == 0


def test_the_pooling_fits_the_users_own_size_and_backbone():
    params = configured("cpu", given={"images": {"size": 416}, "model": {"backbone": "vit_small_patch16_224"}})
    assert (params.images.size, params.model.token_pool) == (416, 2)


def test_a_small_set_gets_more_epochs_and_more_dropout():
    few, many = configured("cpu", 200), configured("cpu", 20_000)
    assert few.train.epochs > many.train.epochs and few.model.dropout > many.model.dropout


def test_images_are_turned_only_where_nothing_names_a_place():
    assert "rotate" in configured("gpu", labels=["glaucoma", "moderate"]).train.augment
    for changes in ({"reports": True}, {"labels": ["superior BRVO"]}, {"labels": ["左眼黄斑"]}):
        assert configured("gpu", **changes).train.augment == ["jitter", "colour"]


def test_more_views_make_a_smaller_micro_batch():
    assert [configured("gpu", slots=slots, side=512).train.cases_at_once for slots in (1, 5, 64)] == [16, 9, 1]
