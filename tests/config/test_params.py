import pytest
from ruamel.yaml import YAML

from mrdf.config.params import Params, load_params, validate_params
from mrdf.core.errors import InputError
from mrdf.core.paths import TEMPLATE


def test_the_commented_file_shows_every_key():
    params = load_params(TEMPLATE / "params.yaml")
    written = YAML(typ="safe").load(TEMPLATE / "params.yaml")
    variants = {"candidates", "ablations"}
    assert {key: value for key, value in written.items() if key not in variants} == params.model_dump(exclude=variants)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"train": {"epoch": 3}}, "train: unknown key 'epoch'. Did you mean 'epochs'"),
        ({"modle": {}}, "Did you mean 'model'"),
        ({"ablations": {"a": {"model": {"cft": False}}}}, "variant a: model: unknown key 'cft'. Did you mean 'cfft'"),
        ({"train": {"epochs": "many"}}, "train.epochs: .*integer.*'many'"),
        ({"split": {"holdout": 15}}, "split.holdout: .*less than 1"),
        ({"split": {"folds": [1, 2]}}, "count up from 0"),
        ({"candidates": {"a; b": {}}}, "should match pattern"),
        ({"data": {"max_views": 1000}}, "less than or equal to 64"),
        ({"reports": {"remove": ["("]}}, "not a regular expression"),
        ({"format": 2}, "format"),
    ],
)
def test_mistakes_are_named(values, message):
    with pytest.raises(InputError, match=message):
        validate_params(values, "params.yaml")


def test_a_variant_changes_only_what_it_lists():
    params = Params(train={"epochs": 7}, ablations={"a": {"train": {"loss_weights": {"word": 0.5}}}})
    train = params.recipe("a").train
    assert (train.epochs, train.loss_weights.word, train.loss_weights.stop) == (7, 0.5, 1)
    assert params.recipe("mrdf").train.loss_weights.word == 1
