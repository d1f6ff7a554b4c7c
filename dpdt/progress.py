"""Shows progress and the time left, as a bar on a terminal and as plain lines elsewhere."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LINES = 10


def say(message: str) -> None:
    # In distributed training, only the first process prints.
    if "WORLD_SIZE" not in os.environ or os.environ.get("RANK", "0") == "0":
        print(message, file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the amount done so far."""
    if sys.stderr.isatty():
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        with Progress(*columns, TimeRemainingColumn(elapsed_when_finished=True), console=Console(stderr=True)) as bar:
            task = bar.add_task(label, total=total)
            yield lambda done: bar.update(task, completed=done)
        return

    began = last_line = time.monotonic()
    # Resumed work starts above zero, so the pace is taken from the first report on.
    first: tuple[int, float] | None = None

    def report(done: int) -> None:
        nonlocal first, last_line
        now = time.monotonic()
        first = first or (done, now)
        if now - last_line >= SECONDS_BETWEEN_LINES and first[0] < done < total:
            left = timedelta(seconds=round((total - done) * (now - first[1]) / (done - first[0])))
            say(f"{label}: {done:,}/{total:,}, {left} left")
            last_line = now

    yield report
    say(f"{label}: done in {time.monotonic() - began:.0f} s")
