"""Stages as Prefect tasks, and failures as states."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed, State

from dpdt.errors import DpdtError
from flows.runs.stages import Log

P = ParamSpec("P")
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


def as_task(stage: str, reproduce: Callable[[Log], bool]) -> None:
    """Never retried: a stage that failed would fail again."""

    @uncached_task(name="stage", task_run_name=lambda: stage)
    @failing_plainly
    def run() -> State:
        return Completed() if reproduce(log) else Completed(name="Skipped", message="Up to date in DVC's cache")

    if cause := failure(run(return_state=True)):
        raise DpdtError(cause)
