"""One run across several processes of one machine, through Accelerate. Each takes its share of every batch."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from mrdf.config.params import TrainParams
from mrdf.core.errors import InputError
from mrdf.core.processes import end_with
from mrdf.training.hardware import choose_hardware


class Team:
    """By default, of one."""

    def __init__(self, params: TrainParams, rank: int = 0, meeting: Path | None = None) -> None:
        self.rank, self.size = rank, params.processes if meeting else 1
        self.hardware = choose_hardware(params, rank)
        if not meeting:
            return
        from accelerate import Accelerator, DistributedDataParallelKwargs

        device = self.hardware.device
        on_cpu = device.type == "cpu"
        # Left alone, both listen on the machine's public address.
        loopback = next(name for name, state in psutil.net_if_stats().items() if "loopback" in state.flags)
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(self.size), LOCAL_WORLD_SIZE=str(self.size))
        os.environ.update(LOCAL_RANK=str(device.index or rank), MASTER_ADDR="127.0.0.1")
        threads = max(1, torch.get_num_threads() // self.size)
        torch.distributed.init_process_group(
            "gloo" if on_cpu else "nccl", meeting.as_uri(), rank=rank, world_size=self.size
        )
        # A share may lack a modality, or reports.
        options = DistributedDataParallelKwargs(find_unused_parameters=True)
        self._accelerator = Accelerator(cpu=on_cpu, mixed_precision="no", kwargs_handlers=[options])
        torch.set_num_threads(threads)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def synchronised(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the team."""
        return self._accelerator.prepare_model(module) if self.size > 1 else module

    def share(self, cases: np.ndarray) -> tuple[np.ndarray, float]:
        """This process's cases, and the weight of their mean loss. All must take a step, if need be of weight 0."""
        own = cases[self.rank :: self.size]
        return own if len(own) else cases[:1], len(own) * self.size / len(cases)

    def mean(self, value: Tensor) -> Tensor:
        return self._accelerator.reduce(value, "mean") if self.size > 1 else value

    def leader_first(self) -> AbstractContextManager[None]:
        return self._accelerator.main_process_first() if self.size > 1 else nullcontext()


@contextmanager
def assembled(params: TrainParams, work: Callable[[Team], object]) -> Iterator[Team]:
    """Start the other processes on `work`, and yield the leader's place."""
    if params.processes == 1:
        yield Team(params)
        return
    choose_hardware(params, params.processes - 1)
    with TemporaryDirectory() as folder:
        meeting, start = Path(folder, "meeting"), multiprocessing.get_context("spawn").Process
        helpers = [start(target=_help, args=(params, rank, meeting, work)) for rank in range(1, params.processes)]
        for helper in helpers:
            helper.start()
        threads = torch.get_num_threads()
        try:
            yield Team(params, 0, meeting)
        finally:
            for helper in helpers:
                helper.kill()
                helper.join()
            # A table's next row trains in this process too.
            torch.set_num_threads(threads)
            if torch.distributed.is_initialized():
                torch.distributed.destroy_process_group()


def _help(params: TrainParams, rank: int, meeting: Path, work: Callable[[Team], object]) -> None:
    end_with(psutil.Process().parent())
    team = Team(params, rank, meeting)
    try:
        work(team)
    except InputError as error:
        raise SystemExit(f"Process {rank + 1}: {error}") from None
