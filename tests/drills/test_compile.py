"""Dynamo's side of torch.compile, which needs no GPU."""

import torch

from mrdf.models.fundus_model import FundusModel
from mrdf.training.hardware import compile_blocks
from tests.helpers import schema_of, tiny_model


def test_no_block_falls_back_to_eager_over_the_shapes_and_modes_of_a_run(monkeypatch):
    monkeypatch.setattr(torch._dynamo.config, "fail_on_recompile_limit_hit", True)
    model, graphs = FundusModel(tiny_model(), schema_of({"cfp": 1, "ffa": 2}), 32), []
    compile_blocks(model, lambda graph, _: graphs.append(graph) or graph.forward)

    def run(cases, training):
        views = [{"pixels": torch.zeros(cases, count, 32, 32, 3, dtype=torch.uint8)} for count in (1, 2)]
        with torch.set_grad_enabled(training):
            model.train(training)(views, [torch.ones(cases, count, dtype=torch.bool) for count in (1, 2)])

    for cases, training in ((4, True), (3, True), (1, True), (4, False), (1, False)):
        run(cases, training)
    compiled = len(graphs)
    run(5, True)
    assert len(graphs) == compiled > 15
