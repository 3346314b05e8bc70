"""One run across several processes of one machine, through Accelerate. Each takes its share of every batch."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from mrdf.config.recipe import TrainParams
from mrdf.core.errors import InputError
from mrdf.core.processes import end_with
from mrdf.core.terminal import say
from mrdf.training.hardware import choose_hardware

# For the main process to fail by itself, with a better message.
GRACE_SECONDS = 10


class ProcessGroup:
    """By default, of one process."""

    def __init__(self, params: TrainParams, rank: int = 0, rendezvous: Path | None = None) -> None:
        self.rank, self.size = rank, params.processes if rendezvous else 1
        self.hardware = choose_hardware(params, rank)
        if not rendezvous:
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
            "gloo" if on_cpu else "nccl", rendezvous.as_uri(), rank=rank, world_size=self.size
        )
        # A share may lack a modality, or reports.
        options = DistributedDataParallelKwargs(find_unused_parameters=True)
        self._accelerator = Accelerator(cpu=on_cpu, mixed_precision="no", kwargs_handlers=[options])
        torch.set_num_threads(threads)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def wrap(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the group."""
        return self._accelerator.prepare_model(module) if self.size > 1 else module

    def shard(self, cases: np.ndarray) -> tuple[np.ndarray, float]:
        """This process's cases, and the weight of their mean loss. All must take a step, if need be of weight 0."""
        shard = cases[self.rank :: self.size]
        return shard if len(shard) else cases[:1], len(shard) * self.size / len(cases)

    def mean(self, value: Tensor) -> Tensor:
        return self._accelerator.reduce(value, "mean") if self.size > 1 else value

    def main_first(self) -> AbstractContextManager[None]:
        return self._accelerator.main_process_first() if self.size > 1 else nullcontext()


@contextmanager
def launch(params: TrainParams, work: Callable[[ProcessGroup], object]) -> Iterator[ProcessGroup]:
    """Start the other processes on `work`, and yield the main process's group."""
    if params.processes == 1:
        yield ProcessGroup(params)
        return
    choose_hardware(params, params.processes - 1)
    with TemporaryDirectory() as folder:
        rendezvous, start = Path(folder, "rendezvous"), multiprocessing.get_context("spawn").Process
        workers = [start(target=_work, args=(params, rank, rendezvous, work)) for rank in range(1, params.processes)]
        for worker in workers:
            worker.start()
        threads, over = torch.get_num_threads(), threading.Event()
        for worker in workers:
            threading.Thread(target=_end_if_it_dies, args=(worker, over), daemon=True).start()
        try:
            yield ProcessGroup(params, 0, rendezvous)
        finally:
            over.set()
            for worker in workers:
                worker.kill()
                worker.join()
            # A table's next row trains in this process too.
            torch.set_num_threads(threads)
            if torch.distributed.is_initialized():
                torch.distributed.destroy_process_group()


def _end_if_it_dies(worker: BaseProcess, over: threading.Event) -> None:
    """On GPUs the main process would wait for it in native code, where no exception reaches."""
    wait([worker.sentinel])
    if not over.wait(GRACE_SECONDS) and worker.exitcode:
        say(f"A training process died with status {worker.exitcode}. Run again to resume from the last checkpoint.")
        os._exit(1)


def _work(params: TrainParams, rank: int, rendezvous: Path, work: Callable[[ProcessGroup], object]) -> None:
    end_with(psutil.Process().parent())
    group = ProcessGroup(params, rank, rendezvous)
    try:
        work(group)
    except InputError as error:
        raise SystemExit(f"Process {rank + 1}: {error}") from None
