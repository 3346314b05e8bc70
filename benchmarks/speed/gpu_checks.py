"""Whether training on a GPU computes what the CPU does, repeats itself, never waits, and fits a 24 GB card."""

from dataclasses import replace

import numpy as np
import torch

from mrdf.config.presets import Preset
from speed.network import trainer_for
from speed.setting import Setting

LIMITS = {"fp32_gradient_error": 0.01, "mixed_gradient_error": 0.1, "repeat_difference": 0.0, "peak_gigabytes": 22.0}
PRESETS: tuple[Preset, ...] = ("paper", "cpu", "gpu")


def _gradient(setting: Setting, precision: str) -> torch.Tensor:
    """Without dropout, whose draws differ by device."""
    trainer = trainer_for(
        replace(setting, model=setting.model.model_copy(update={"dropout": 0.0})), precision=precision
    )
    with trainer.hardware.autocast():
        loss = trainer.loss(setting.loader(1).batch(np.arange(1), trainer.hardware.device))[0]
    loss.backward()
    return torch.cat([weight.grad.flatten().cpu() for weight in trainer.model.parameters() if weight.grad is not None])


def gradient_errors(setting: Setting) -> dict[str, float]:
    expected, mixed = _gradient(replace(setting, device="cpu"), "fp32"), _gradient(setting, "auto")
    return {
        "fp32_gradient_error": float((_gradient(setting, "fp32") - expected).norm() / expected.norm()),
        "mixed_gradient_error": float((mixed - expected).norm() / expected.norm()),
        "repeat_difference": float((_gradient(setting, "auto") - mixed).abs().max()),
    }


def peak_gigabytes(setting: Setting) -> float:
    """Uncompiled, which takes more. PyTorch raises an error if a step makes the host wait."""
    trainer, loader = trainer_for(setting), setting.loader(size := setting.train.cases_at_once)
    state, device = trainer.initial_state(), trainer.hardware.device
    loader.move_to(device)
    torch.cuda.reset_peak_memory_stats()
    for mode in ("default", "error", "error"):
        torch.cuda.set_sync_debug_mode(mode)
        trainer.accumulate(state, loader.batch(np.arange(size), device))
        trainer.update(state, 1e-4)
    torch.cuda.set_sync_debug_mode("default")
    return torch.cuda.max_memory_allocated() / 2**30


def check_setting(setting: Setting) -> dict[str, float]:
    return gradient_errors(setting) | {"peak_gigabytes": peak_gigabytes(setting)}


def check_gpu(setting: Setting) -> dict[str, float]:
    """The worst of the presets, with their heads and any decoder. A block that is not compiled is an error."""
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    results = [check_setting(setting.with_preset(preset)) for preset in PRESETS]
    return {name: max(result[name] for result in results) for name in LIMITS}
