"""The network's own paths: prediction and training, on a CPU and on a GPU."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

from mrdf.export.onnx_graphs import ServedModel, export_graphs
from mrdf.export.quantization import write_int8
from mrdf.inference.graphs import Graphs
from mrdf.training.distributed import ProcessGroup
from mrdf.training.hardware import choose_hardware
from mrdf.training.loader import Batch
from mrdf.training.loop import Trainer
from mrdf.training.losses import JointLoss
from mrdf.training.predicting import predict_logits
from speed.setting import PAPER, Benchmark, Setting

SCORED_AT_ONCE = 16


def _eager(setting: Setting, batches: list[Batch]) -> dict[str, Callable[[], object]]:
    model = setting.network().eval()

    @torch.inference_mode()
    def predict(mixed: bool) -> object:
        with torch.autocast(setting.device, torch.bfloat16, enabled=mixed):
            return torch.cat([model(batch.views, batch.present)[0] for batch in batches]).cpu()

    return {"plain": partial(predict, False)} | ({"autocast": partial(predict, True)} if setting.has_bfloat16 else {})


def predict_cpu(setting: Setting) -> Benchmark:
    """One case from decoded images. Export tries `ours`, then `careful_int8`, and otherwise keeps the exact `onnx`."""
    (cases, store), folder = setting.cases(1), setting.folder
    export_graphs(ServedModel(setting.network(), [[1] * 10], [1] * 10), PAPER, setting.size, folder)
    batch, inputs = setting.loader(1).batch(np.arange(1), torch.device("cpu")), store.stack(cases, PAPER.views)
    routes: dict[str, Callable[[], object]] = {}
    for name, exact_first_block in (("ours", False), ("careful_int8", True)):
        write_int8(folder, cases, PAPER, store, exact_first_block)
        routes[name] = partial(Graphs(folder, "int8").logits, *inputs)
    return Benchmark(1, {**routes, **_eager(setting, [batch]), "onnx": partial(Graphs(folder).logits, *inputs)})


def predict_gpu(setting: Setting, cases: int = 256) -> Benchmark:
    """Scoring, as a fold's end does it. The others get their batches ready on the device."""
    params = setting.train.model_copy(update={"device": setting.device})
    hardware, model, loader = choose_hardware(params), setting.network(), setting.loader(cases)
    hardware.compile(model)
    loader.move_to(hardware.device)
    ours = partial(predict_logits, model, loader, hardware, SCORED_AT_ONCE)
    return Benchmark(cases, {"ours": ours, **_eager(setting, list(loader.batches(SCORED_AT_ONCE, hardware.device)))})


def trainer_for(setting: Setting, **changes: object) -> Trainer:
    params = setting.train.model_copy(update={"device": setting.device, **changes})
    return Trainer(JointLoss(setting.network(), PAPER, params.loss_weights, np.ones(10)), params, ProcessGroup(params))


def _training(setting: Setting, size: int, steps: int) -> Benchmark:
    """Loading is included, except for `autocast`, whose batch is ready: that leaves it its best chance."""
    trainer, loader, model = trainer_for(setting), setting.loader(size), setting.network()
    state, device, optimizer = (
        trainer.initial_state(),
        trainer.hardware.device,
        torch.optim.Adam(model.parameters(), 1e-4),
    )
    if device.type == "cuda":
        loader.move_to(device)
    trainer.hardware.compile(trainer.model)
    ready = loader.batch(np.arange(size), device)

    def ours() -> float:
        for _ in range(steps):
            loss = trainer.accumulate(state, loader.batch(np.arange(size), device))
            trainer.update(state, 1e-4)
        return loss.item()

    def eager(mixed: bool) -> float:
        for _ in range(steps):
            views = ready.views
            if not mixed:
                images = (255 * setting.plain_batch(size).to(device)).movedim(2, 4)
                views = [{"pixels": pixels} for pixels in images.split([1, 4], dim=1)]
            with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
                loss = F.cross_entropy(model(views, ready.present)[0].sum(1), ready.labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return loss.item()

    routes: dict[str, Callable[[], object]] = {"ours": ours, "plain": partial(eager, False)}
    return Benchmark(size * steps, routes | ({"autocast": partial(eager, True)} if setting.has_bfloat16 else {}))


def train_cpu(setting: Setting) -> Benchmark:
    return _training(setting, size=4, steps=1)


def train_gpu(setting: Setting, steps: int = 20) -> Benchmark:
    return _training(setting, setting.train.cases_at_once, steps)
