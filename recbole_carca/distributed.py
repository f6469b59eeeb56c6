"""Data-parallel processes on torch.distributed. Rank 0 alone writes files and decides when training stops."""

import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from tqdm import tqdm
lazy from loky.backend.process import LokyProcess

from recbole_carca.errors import InputError

MAX_PROCESSES = 64


@dataclass(frozen=True)
class DistributedContext:
    """Every rank must make the same collective calls in the same order. The default is a single process."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    init_method: str = "env://"

    @property
    def shard(self) -> slice:
        return slice(self.rank, None, self.world_size)

    def all_gather[Value](self, values: list[Value]) -> list[Value]:
        """Join each rank's results for its `shard` of a list, in that list's order."""
        if self.world_size == 1:
            return values
        shards: list[Any] = [None] * self.world_size
        with _wrap_connection_errors():
            dist.all_gather_object(shards, values)
        return [shards[index % self.world_size][index // self.world_size] for index in range(sum(map(len, shards)))]

    def broadcast[Value](self, value: Value) -> Value:
        """Return rank 0's `value`."""
        return self.all_gather([value])[0]

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the ranks."""
        if self.world_size == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        with _wrap_connection_errors():
            dist.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))


@contextmanager
def _wrap_connection_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(f"Another process of this run has stopped, and --resume continues it: {error}") from None


def _is_under_torchrun() -> bool:
    return dist.is_torchelastic_launched() and os.environ["WORLD_SIZE"] != "1"


def get_distributed_context(nproc: int = 1) -> DistributedContext:
    """Return the context that torchrun gave this process, or else that of rank 0 of `nproc` processes."""
    context = DistributedContext(world_size=nproc)
    if _is_under_torchrun():
        rank, world_size, local_rank = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
        context = DistributedContext(rank, world_size, local_rank)
    if not 1 <= nproc <= MAX_PROCESSES or nproc not in (1, context.world_size):
        raise InputError(f"nproc={nproc}: choose from 1 to {MAX_PROCESSES}, and leave it out under torchrun.")
    return context


@contextmanager
def join_process_group(context: DistributedContext) -> Iterator[None]:
    """CUDA tensors go through NCCL, and all else through gloo."""
    tqdm.set_lock(threading.RLock())  # its default is a semaphore, which is reported as leaked if a rank is killed
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and dist.is_nccl_available() else "gloo"
    dist.init_process_group(backend, context.init_method, rank=context.rank, world_size=context.world_size)
    try:
        yield
    finally:
        # gloo's thread needs the GIL to free the last message, and torch can hold the GIL as it waits for that thread.
        time.sleep(0.2)
        dist.destroy_process_group()


@contextmanager
def launch_workers(context: DistributedContext, worker: Callable[[DistributedContext], object]) -> Iterator[None]:
    """Join the process group as rank 0. Unless torchrun has started the other ranks, run `worker` as each of them."""
    with ExitStack() as stack:
        if context.world_size > 1 and not _is_under_torchrun():
            init_method = Path(stack.enter_context(tempfile.TemporaryDirectory()), "rendezvous").as_uri()
            context = DistributedContext(0, context.world_size, 0, init_method)
            thread_count = max(torch.get_num_threads() // context.world_size, 1)
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(thread_count)
            if sys.platform == "linux" and "GLOO_SOCKET_IFNAME" not in os.environ:  # listen on loopback only
                os.environ["GLOO_SOCKET_IFNAME"] = "lo"
                stack.callback(os.environ.pop, "GLOO_SOCKET_IFNAME")
            reader, _ = map(stack.enter_context, Pipe(duplex=False))
            for rank in range(1, context.world_size):
                arguments = worker, DistributedContext(rank, context.world_size, rank, init_method), reader
                # Unlike multiprocessing, loky does not run the user's main script again.
                process = LokyProcess(target=_run_worker, args=arguments, env={"OMP_NUM_THREADS": str(thread_count)})
                with _block_interrupts():
                    process.start()
                    stack.callback(process.join)
                    stack.callback(process.terminate)
        if context.world_size > 1:
            stack.enter_context(join_process_group(context))
        yield


@contextmanager
def _block_interrupts() -> Iterator[None]:
    """A child inherits the signal mask, so it does not see Ctrl-C even during its imports. Rank 0 handles it."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            stack.callback(
                signal.pthread_sigmask, signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            )
        yield


def _run_worker(
    worker: Callable[[DistributedContext], object], context: DistributedContext, parent_pipe: Connection
) -> None:
    def exit_with_parent() -> None:
        parent_pipe.poll(None)  # nothing is sent, so this returns when rank 0 exits
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    with suppress(ConnectionError):  # rank 0 has stopped, and reports why
        worker(context)
