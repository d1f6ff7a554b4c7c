"""Independent pieces of a stage's work, side by side. Small batches use one core each far better than all together."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from dpdt.progress import progress
from dpdt.stages.runtime import Stage

T = TypeVar("T")


@contextmanager
def _helping(count: int, work: Callable[[], None]) -> Iterator[None]:
    def quietly() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        # What a helper leaves undone, its parent does, and then reports the error itself.
        with suppress(Exception):
            work()

    helpers = [multiprocessing.get_context("fork").Process(target=quietly, daemon=True) for _ in range(count)]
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
    run: Stage, label: str, pieces: Sequence[Callable[[T], Any]], opened: Callable[[], AbstractContextManager[T]],
    workers: int,
) -> list[Any]:  # fmt: skip
    """Each piece's result, as JSON. A worker opens its own simulators, and hands them to every piece."""
    claimed, parent = multiprocessing.Value("i", 0), os.getpid()

    def work(tools: T, report: Callable[[int], None]) -> None:
        while parent in (os.getpid(), os.getppid()):
            with claimed.get_lock():
                number, claimed.value = claimed.value, claimed.value + 1
            if number >= len(pieces):
                return
            run.once(number, partial(pieces[number], tools))
            report(number + 1)

    def help_out() -> None:
        with opened() as tools:
            work(tools, lambda _: None)

    with opened() as tools:
        with _helping(min(workers, len(pieces)) - 1, help_out), progress(label, len(pieces)) as report:
            work(tools, report)
        return [run.once(number, partial(piece, tools)) for number, piece in enumerate(pieces)]
