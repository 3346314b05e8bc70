"""Whether training on a GPU computes what the CPU does, never waits, and fits the paper's card."""

from dataclasses import replace

import numpy as np
import torch

from speed.network import trainer_for
from speed.setting import Setting

LIMITS = {"fp32_gradient_error": 0.01, "mixed_gradient_error": 0.1, "peak_gigabytes": 22.0}


def _gradient(setting: Setting, precision: str) -> torch.Tensor:
    trainer = trainer_for(setting, precision=precision)
    with trainer.hardware.autocast():
        loss = trainer.loss(setting.loader(2).batch(np.arange(2), trainer.hardware.device))[0]
    loss.backward()
    return torch.cat([weight.grad.flatten().cpu() for weight in trainer.model.parameters() if weight.grad is not None])


def gradient_errors(setting: Setting) -> dict[str, float]:
    expected = _gradient(replace(setting, device="cpu"), "fp32")
    return {
        f"{name}_gradient_error": float((_gradient(setting, precision) - expected).norm() / expected.norm())
        for name, precision in (("fp32", "fp32"), ("mixed", "auto"))
    }


def peak_gigabytes(setting: Setting) -> float:
    """Of the paper's recipe. PyTorch raises an error if a step makes the host wait."""
    trainer, loader = trainer_for(setting), setting.loader(16)
    state, device = trainer.initial_state(), trainer.hardware.device
    loader.move_to(device)
    torch.cuda.reset_peak_memory_stats()
    # The first steps compile.
    for mode in ("default", "default", "error", "error"):
        torch.cuda.set_sync_debug_mode(mode)
        trainer.step(state, loader.batch(np.arange(16), device), 1e-4)
    torch.cuda.set_sync_debug_mode("default")
    return torch.cuda.max_memory_allocated() / 2**30


def check_gpu(setting: Setting) -> dict[str, float]:
    return gradient_errors(setting) | {"peak_gigabytes": peak_gigabytes(setting)}
