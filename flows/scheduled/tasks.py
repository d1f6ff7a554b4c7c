"""What the flows and their tasks share: stages as tasks, clean fields, and failures as states."""

import functools
import inspect
import multiprocessing
import os
import threading
from collections.abc import Callable
from typing import Any, ParamSpec

from prefect import get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import TerminationSignal
from prefect.runtime import flow_run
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


def stripped(name: str, value: Any) -> Any:
    """The form's inputs are text areas, in which Enter adds a line."""
    if isinstance(value, list):
        return [item for item in (stripped(name, each) for each in value) if item != ""]
    if not isinstance(value, str):
        return value
    if len(value.strip().splitlines()) > 1:
        raise DpdtError(f"{name} should be one line, not {value!r:.80}")
    return value.strip()


def _exit_with_parent() -> None:
    """Or a run would outlive a killed `dpdt serve`, and promote a policy with nobody able to see or cancel it."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def served(function: Callable[P, Any]) -> Callable[P, Any]:
    """The body of a flow that `dpdt serve` runs from a form."""

    @functools.wraps(function)
    @failing_plainly
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> Any:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        fields = inspect.signature(function).bind(*arguments, **keywords)
        try:
            fields.arguments = {name: stripped(name, value) for name, value in fields.arguments.items()}
            return function(*fields.args, **fields.kwargs)
        except (DpdtError, OSError) as error:
            # A run's page shows its name first, and its message only below the graph.
            name, cause = flow_run.name.partition(" · ")[0], " ".join(str(error).split())
            with get_client(sync_client=True) as client:
                client.update_flow_run(flow_run.id, name=f"{name} · {cause:.200}")
            raise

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
