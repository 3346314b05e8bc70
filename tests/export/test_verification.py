import pytest
from safetensors.torch import load_file

from mrdf.core.errors import InputError
from mrdf.data.dataset import Dataset
from mrdf.data.images.image_store import ImageStore
from mrdf.evaluation.run_record import Run
from mrdf.export.onnx_graphs import ServedModel
from mrdf.export.verification import verify_graphs
from mrdf.models.fundus_model import FundusModel


@pytest.mark.parametrize("weight", ["classifier.bias", "decoder.stop.bias", "decoder.embedding.weight"])
def test_export_fails_when_onnx_and_pytorch_differ(trained, predictor, weight):
    final, dataset = Run.load(trained / "work/final/run.json"), Dataset.load(trained / "work/dataset.json")
    model = FundusModel(final.recipe.model, final.layout, final.images.size, len(final.vocabulary), final.max_sentences)
    model.load_state_dict(load_file(trained / "work/final/model.safetensors"))
    store = ImageStore(trained / ".mrdf/cache", final.images)
    store.add([])
    served = ServedModel(model, [0] * final.layout.num_classes, final.class_weights)
    arguments = served, predictor.graphs, dataset.cases, final.layout, store, predictor.manifest.decision
    assert verify_graphs(*arguments) < 1e-4
    model.network.get_parameter(weight).data += 0.05
    with pytest.raises(InputError, match="differ from PyTorch"):
        verify_graphs(*arguments)
