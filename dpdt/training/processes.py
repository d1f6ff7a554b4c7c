"""Supports data-parallel training, as `torchrun` starts it. Each process takes a share of every batch's windows.

All run the same code on the same data. Only the first keeps its progress and its result.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import torch
from torch import Tensor, distributed

from dpdt.errors import DpdtError

T = TypeVar("T")
# The environment variable with the rendezvous file, through which one host's processes meet without a port.
MEETING_FILE = "DPDT_MEETING_FILE"


def rank() -> int:
    return int(os.environ.get("RANK", "0")) if "WORLD_SIZE" in os.environ else 0


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


@contextmanager
def _watched() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0][-200:]
        raise DpdtError(
            f"another process of this training has ended or cannot be reached ({cause}); "
            "run the same command again to resume"
        ) from error


@contextmanager
def joined() -> Iterator[None]:
    """Joins the process group, if a launcher has started other processes."""
    if (size := int(os.environ.get("WORLD_SIZE", "1"))) == 1 or count() > 1:
        yield
        return
    meeting = os.environ.get(MEETING_FILE)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    distributed.init_process_group(backend, f"file://{meeting}" if meeting else "env://", rank=rank(), world_size=size)
    try:
        yield
    finally:
        distributed.destroy_process_group()


@contextmanager
def launched(processes: int) -> Iterator[None]:
    """Starts this command again in further processes on this host, which share its cores."""
    if processes == 1 or "WORLD_SIZE" in os.environ:
        yield
        return
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        torch.set_num_threads(threads := max(1, torch.get_num_threads() // processes))
        loopback = "lo" if sys.platform == "linux" else "lo0"
        shared = {"WORLD_SIZE": str(processes), MEETING_FILE: f"{scratch}/meeting", "OMP_NUM_THREADS": str(threads)}
        os.environ.update(shared, GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback, RANK="0", LOCAL_RANK="0")
        for place in map(str, range(1, processes)):
            helper = subprocess.Popen(sys.orig_argv, env=os.environ | {"RANK": place, "LOCAL_RANK": place})
            stack.callback(helper.wait)
            stack.callback(helper.kill)
        yield


def from_first(value: T) -> T:
    """Broadcasts rank 0's value to all processes. Any tensors in the value must be on the CPU."""
    box = [value]
    with _watched():
        distributed.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]


def add_up(tensors: Sequence[Tensor]) -> None:
    """Sums the tensors over all processes, in place."""
    flat = torch.cat([each.flatten() for each in tensors])
    with _watched():
        distributed.all_reduce(flat)
    for tensor, part in zip(tensors, flat.split([each.numel() for each in tensors]), strict=True):
        tensor.copy_(part.view_as(tensor))
