"""Runs a step's independent pieces in parallel workers. Small batches run far better on one core each than on all."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from dpdt.experiment.plans import Device
from dpdt.files import json_digest, read_json, write_json
from dpdt.progress import progress

T = TypeVar("T")
# A worker holds a batch of environments.
WORKER_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Job:
    hardware: Device
    # The folder for progress. A stage's survives a kill, and only a run with the same plan and inputs finds it again.
    resume: Path
    # Forking is safe only in a process that has not computed yet, as a stage's.
    may_fork: bool

    def once(self, name: Any, compute: Callable[[], Any]) -> Any:
        """Returns `compute()` as JSON, or the saved result if an interrupted run has already finished it."""
        path = self.resume / f"{json_digest(name)}.json"
        if not path.exists():
            write_json(path, compute())
        return read_json(path)

    def cores(self) -> int:
        """Returns how many cores workers may use. Call it before torch computes: its threads do not survive a fork."""
        import torch

        from dpdt.policy.hardware import divide_threads

        if not self.may_fork or self.hardware.device != "cpu" or sys.platform != "linux":
            divide_threads(self.hardware.device)
            return 1
        cores = torch.get_num_threads()
        torch.set_num_threads(1)
        return cores


@contextmanager
def _helping(count: int, work: Callable[[], None]) -> Iterator[None]:
    def quietly() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        # What a helper leaves undone, its parent does, and then reports the error itself.
        with suppress(Exception):
            work()

    helpers = [multiprocessing.get_context("fork").Process(target=quietly) for _ in range(count)]
    for helper in helpers:
        helper.start()
    try:
        yield
        for helper in helpers:
            helper.join()
    finally:
        for helper in helpers:
            helper.kill()


def side_by_side(
    job: Job, label: str, pieces: Sequence[Callable[[T], Any]], opened: Callable[[int], AbstractContextManager[T]],
    cores: int,
) -> list[Any]:  # fmt: skip
    """Runs the pieces in parallel and returns their JSON results. Each worker opens simulators on its own cores."""
    room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // WORKER_BYTES if cores > 1 else 1
    workers = max(1, min(cores, len(pieces), room))
    claimed, parent = multiprocessing.Value("i", 0), os.getpid()

    def work(tools: T, report: Callable[[int], None]) -> None:
        while parent in (os.getpid(), os.getppid()):
            with claimed.get_lock():
                number, claimed.value = claimed.value, claimed.value + 1
            if number >= len(pieces):
                return
            job.once(number, partial(pieces[number], tools))
            report(number + 1)

    def help_out() -> None:
        with opened(cores // workers) as tools:
            work(tools, lambda _: None)

    # Helpers are forked first, since `opened` may start threads.
    with ExitStack() as stack:
        with _helping(workers - 1, help_out), progress(label, len(pieces)) as report:
            work(tools := stack.enter_context(opened(cores // workers)), report)
        return [job.once(number, partial(piece, tools)) for number, piece in enumerate(pieces)]
