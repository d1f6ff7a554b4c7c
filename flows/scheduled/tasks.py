"""Stages as Prefect tasks, and failures as states."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import TerminationSignal
from prefect.states import Cancelled, Completed, Failed, State

from dpdt.errors import DpdtError
from flows.runs.stages import Log

P = ParamSpec("P")
SKIPPED = "Skipped"
# DVC's is the only cache. A second one would return stale results.
uncached_task = functools.partial(task, cache_policy=NO_CACHE, persist_result=False)


def failing_plainly(function: Callable[P, Any]) -> Callable[P, Any]:
    """What a user can mend becomes the message of a Failed state, with no traceback."""

    @functools.wraps(function)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> Any:
        try:
            return function(*arguments, **keywords)
        except (DpdtError, OSError) as error:
            return Failed(message=str(error))

    return wrapped


def log(line: str) -> None:
    get_run_logger().info("%s", line)


def failure(state: State) -> str | None:
    return None if state.is_completed() else state.message or state.name


def _log_stage(line: str) -> None:
    log(line.replace("The report is ", "After `dvc exp apply` of this run's experiment, the report is "))


def as_task(stage: str, reproduce: Callable[[Log], bool]) -> bool:
    """Whether it had to run. Never retried: a stage that failed would fail again."""
    endings: list[BaseException] = []

    @uncached_task(name="stage", task_run_name=lambda: stage)
    @failing_plainly
    def run() -> State:
        try:
            has_run = reproduce(_log_stage)
        except TerminationSignal as ending:
            endings.append(ending)
            return Cancelled(message="Stopped with its run")
        return Completed() if has_run else Completed(name=SKIPPED, message="Up to date in DVC's cache")

    state = run(return_state=True)
    if endings:
        raise endings[0]
    if cause := failure(state):
        raise DpdtError(cause)
    return state.name != SKIPPED
