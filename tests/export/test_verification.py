import numpy as np
import pytest
import torch

from mrdf.core.errors import InputError
from mrdf.export.onnx_graphs import ServedModel, export_graphs
from mrdf.export.verification import verify_graphs
from mrdf.inference.decision import DecisionRule, TargetRule
from mrdf.inference.graphs import Graphs
from mrdf.models.fundus_model import FundusModel
from tests.helpers import case, schema_of, store_of, tiny_model


def test_export_fails_when_onnx_and_pytorch_differ(tmp_path):
    schema, cases = schema_of(multi_label=True), [case(n) for n in range(4)]
    rng = np.random.default_rng(0)
    store = store_of(tmp_path / "images", {member.id: rng.integers(0, 256, (16, 16, 3)) for member in cases})
    torch.manual_seed(0)
    model = FundusModel(tiny_model(guided_decoder=True), schema, 16, words=8, max_sentences=2)
    served = ServedModel(model, [[1] * schema.num_classes], [1] * schema.num_classes)
    export_graphs(served, schema, 16, tmp_path)
    arguments = (
        served,
        Graphs(tmp_path),
        cases,
        schema,
        store,
        DecisionRule(targets=[TargetRule(offsets=[0, 0], thresholds=[0.5, 0.5])]),
    )
    for name in ("classifier.bias", "decoder.stop.bias", "decoder.embedding.weight"):
        assert verify_graphs(*arguments) < 1e-4
        model.network.get_parameter(name).data += 0.05
        with pytest.raises(InputError, match="differ from PyTorch"):
            verify_graphs(*arguments)
        model.network.get_parameter(name).data -= 0.05
