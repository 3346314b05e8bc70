import pytest
import torch

from mrdf.core.errors import InputError
from mrdf.evaluation.run_record import Run
from mrdf.models.fundus_model import FundusModel
from mrdf.training.warm_start import load_trained_weights
from tests.helpers import schema_of


@pytest.fixture
def continued(trained, bundle):
    final = Run.load(trained / "work/final/run.json")

    def continued(schema=final.layout, **changes):
        model = FundusModel(final.recipe.model.model_copy(update=changes), schema, final.images.size)
        load_trained_weights(model, bundle, schema, [])
        return model.network

    continued.layout = final.layout
    return continued


def test_training_continues_from_a_bundle_with_new_output_layers_for_new_classes(continued):
    first, again, other = continued(), continued(), continued(schema_of(continued.layout.views, 3))
    assert all(torch.equal(*pair) for pair in zip(first.parameters(), again.parameters(), strict=True))
    assert all(torch.equal(*pair) for pair in zip(first.cfft.parameters(), other.cfft.parameters(), strict=True))


def test_another_network_is_never_a_silent_fresh_start(continued):
    with pytest.raises(InputError, match="another network"):
        continued(depth=2)
    with pytest.raises(InputError, match="a model of cfp, ffa"):
        continued(schema_of({"oct": 1}))
