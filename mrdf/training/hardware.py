"""The device, and the precision that is fastest on it."""

import os
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from timm.models.vision_transformer import Block
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from mrdf.config.recipe import TrainParams
from mrdf.core.errors import InputError
from mrdf.models.paper.cfft import MMCAM
from mrdf.models.paper.mfswfm import WindowBlock

RECOMPILE_LIMIT = 64
OR_THE_CPU = "Or set train.device to cpu."


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @contextmanager
    def autocast(self) -> Iterator[None]:
        mixed = self.dtype != torch.float32
        # On a CPU, fused attention's backward pass in bfloat16 is several times slower than plain products.
        unfused = mixed and self.device.type == "cpu" and torch.is_grad_enabled()
        with (
            torch.autocast(self.device.type, self.dtype, enabled=mixed),
            sdpa_kernel(SDPBackend.MATH) if unfused else nullcontext(),
        ):
            yield

    def compile(self, model: nn.Module) -> None:
        """On a CPU it costs more time than it saves. Triton needs this generation of GPU, and a C compiler."""
        if self.device.type == "cuda" and self.dtype == torch.bfloat16 and shutil.which("gcc"):
            compile_blocks(model)

    def free_bytes(self) -> int:
        """Of a GPU's own memory."""
        return torch.cuda.mem_get_info(self.device)[0] if self.device.type == "cuda" else 0

    def __str__(self) -> str:
        on_gpu = self.device.type == "cuda"
        name = torch.cuda.get_device_name(self.device) if on_gpu else f"CPU, {torch.get_num_threads()} threads"
        return f"{name}, {str(self.dtype).removeprefix('torch.')}"


def compile_blocks(model: nn.Module, backend: Callable[..., Any] | str = "inductor") -> None:
    """Block by block, since copies of a block compile once."""
    # Blocks of one class share a limit, and each shape, rate and mode of them counts against it.
    torch._dynamo.config.recompile_limit = RECOMPILE_LIMIT
    for module in model.modules():
        if isinstance(module, Block | WindowBlock | MMCAM):
            module.compile(backend=backend)


def has_gpu() -> bool:
    """A GPU that PyTorch finds and cannot start, as with a driver that is too old, is an error and not a slow run."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        available = torch.cuda.is_available()
    if not available and (
        faults := [str(each.message) for each in caught if "CUDA initialization" in str(each.message)]
    ):
        raise InputError(f"The GPU cannot be used. {faults[0].partition(' (Triggered')[0]} {OR_THE_CPU}")
    return available


def _require_kernels(device: torch.device) -> None:
    try:
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        raise InputError(
            f"PyTorch {torch.__version__} cannot run on {torch.cuda.get_device_name(device)}: "
            f"{str(error).splitlines()[0]}. If the GPU is old, install a build for an earlier CUDA. {OR_THE_CPU}"
        ) from None


def choose_hardware(params: TrainParams, rank: int = 0) -> Hardware:
    """Process `rank` of a run takes the GPU that many places after train.device."""
    found = params.device != "cpu" and has_gpu()
    device = torch.device(("cuda" if found else "cpu") if params.device == "auto" else params.device)
    if device.type == "cuda":
        device = torch.device("cuda", (device.index or 0) + rank)
        if device.index >= torch.cuda.device_count():
            raise InputError(
                f"params.yaml: train.device is {params.device} and train.processes is {params.processes}, "
                f"but PyTorch sees {torch.cuda.device_count()} GPUs."
            )
        torch.cuda.set_device(device)
        _require_kernels(device)
        # cuBLAS reads this at its first call, and repeats its results only with it.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        fastest = torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    else:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
        # Emulated bfloat16 is slower than float32.
        fastest = torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
    return Hardware(device, fastest if params.precision == "auto" else torch.float32)
