"""Chooses the device and the precision that a policy runs with."""

import os
import platform
import re
import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch

from dpdt.errors import DpdtError

# A step has few tasks, and each worker needs its own environments, so above this many cores OpenMP does the work.
MOST_THREADS = 4


@dataclass(frozen=True)
class Hardware:
    device: str = "cpu"
    precision: str = "fp32"
    # How many threads a batch is divided among. With more than one, torch itself should have one.
    threads: int = 1

    def autocast(self) -> AbstractContextManager:
        kind = torch.device(self.device).type
        return torch.autocast(kind, dtype=torch.bfloat16, enabled=self.precision == "bf16")


def own_device(device: str) -> str:
    """Returns this process's device. Under a launcher, each process takes the GPU of its local rank."""
    if device != "cuda" or "LOCAL_RANK" not in os.environ:
        return device
    if (rank := int(os.environ["LOCAL_RANK"])) >= (count := torch.cuda.device_count()):
        raise DpdtError(f"each process needs a GPU of its own, and this host has {count}; start fewer processes")
    return f"cuda:{rank}"


def has_bf16(device: str) -> bool:
    """Returns whether the device has native bf16. Emulated bf16 is many times slower than fp32."""
    if device.startswith("cuda"):
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def choose_hardware(device: str = "auto", precision: str = "auto") -> Hardware:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise DpdtError(f"device cannot be {device!r}: choose from auto, cpu, cuda, cuda:N")
    if precision not in ("auto", "fp32", "bf16"):
        raise DpdtError(f"precision cannot be {precision!r}: choose from auto, fp32, bf16")
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device.startswith("cuda") and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise DpdtError(f"device is {device}, but torch finds {torch.cuda.device_count()} GPUs; use auto or cpu")
    if precision == "auto":
        precision = "bf16" if has_bf16(device) else "fp32"
    if precision == "bf16" and not has_bf16(device):
        raise DpdtError(f"precision is bf16, which this {device} device lacks; use auto or fp32")
    return Hardware(device, precision)


def divide_threads(device: str) -> int:
    """Limits torch to one thread, and returns how many threads or workers of ours may use the freed cores.

    Call it before torch computes anything: workers are forked, which OpenMP's threads do not survive.
    """
    threads = torch.get_num_threads()
    if device != "cpu" or sys.platform != "linux" or threads > MOST_THREADS:
        return 1
    torch.set_num_threads(1)
    return threads


def processor_name(device: str) -> str:
    if device.startswith("cuda"):
        return torch.cuda.get_device_name(device)
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
