"""Holds what the flows share: running stages as tasks, cleaning form fields, and turning errors into states."""

import functools
import inspect
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ParamSpec

import httpx
from prefect import get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import Abort, ObjectNotFound, Pause, TerminationSignal
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed, State

from dpdt.errors import DpdtError
from flows.runs.stages import Log

P = ParamSpec("P")
SKIPPED = "Skipped"
POLL_SECONDS = 2
# DVC's is the only cache. A second one would return stale results.
uncached_task = functools.partial(task, cache_policy=NO_CACHE, persist_result=False)


def failing_plainly(function: Callable[P, Any]) -> Callable[P, Any]:
    """Wraps a function so that an error that a user can mend becomes a Failed state's message, with no traceback."""

    @functools.wraps(function)
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> Any:
        try:
            return function(*arguments, **keywords)
        except (DpdtError, OSError) as error:
            return Failed(message=str(error))

    return wrapped


def stripped(name: str, value: Any) -> Any:
    """Strips the white space around a form's value, since its inputs are text areas, in which Enter adds a line."""
    if isinstance(value, list):
        return [item for item in (stripped(name, each) for each in value) if item != ""]
    if not isinstance(value, str):
        return value
    if len(value.strip().splitlines()) > 1:
        raise DpdtError(f"{name} should be one line, not {value!r:.80}")
    return value.strip()


def _exit_with_parent() -> None:
    """Ends the run if `dpdt serve` is killed, or it could promote a policy with nobody able to see or cancel it."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _is_running(client: SyncPrefectClient, run_id: Any) -> bool:
    try:
        run = client.read_flow_run(run_id)
    except ObjectNotFound:
        return False
    if run.state_type != "CANCELLING":
        return run.state_type == "RUNNING"
    # Prefect's runner stops a deployment's run itself. A sweep that was started in a terminal has no runner.
    if run.deployment_id is None:
        client.set_flow_run_state(run_id, Cancelled(), force=True)
    return run.deployment_id is not None


@contextmanager
def while_running(stop: Callable[[], None]) -> Iterator[None]:
    """Calls `stop` once the flow run is paused, deleted or ended. Prefect itself would let the current task finish."""
    is_done = threading.Event()

    def has_stopped(client: SyncPrefectClient, run_id: Any) -> bool:
        # A server that is briefly unreachable must not cost hours of training.
        with suppress(httpx.HTTPError):
            return not _is_running(client, run_id)
        return False

    def watch(client: SyncPrefectClient, run_id: Any) -> None:
        while not is_done.wait(POLL_SECONDS):
            if has_stopped(client, run_id) and not is_done.is_set():
                return stop()

    with get_client(sync_client=True) as client:
        threading.Thread(target=watch, args=(client, flow_run.id), daemon=True).start()
        try:
            yield
        except DpdtError:
            # A worker may have noticed first, so that its stage seems to have failed.
            is_done.set()
            if has_stopped(client, flow_run.id):
                stop()
            raise
        finally:
            is_done.set()


def _abort(*_: object) -> None:
    raise Abort("the run was paused, cancelled or deleted")


def named_for(name: str, cause: str) -> str:
    """Returns a run's name with the cause, if any, appended. Its page shows a message only below the graph."""
    return name.partition(" · ")[0] + (f" · {' '.join(cause.split()):.200}" if cause else "")


def served(function: Callable[P, Any]) -> Callable[P, Any]:
    """Wraps the body of a flow that `dpdt serve` runs from a form."""

    def rename(cause: str) -> None:
        with get_client(sync_client=True) as client:
            client.update_flow_run(flow_run.id, name=named_for(flow_run.name, cause))

    @functools.wraps(function)
    @failing_plainly
    def wrapped(*arguments: P.args, **keywords: P.kwargs) -> Any:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        # Only a signal interrupts a wait for a stage or a lock.
        signal.signal(signal.SIGUSR1, _abort)
        fields = inspect.signature(function).bind(*arguments, **keywords)
        rename("")
        try:
            with while_running(functools.partial(signal.pthread_kill, threading.get_ident(), signal.SIGUSR1)):
                fields.arguments = {name: stripped(name, value) for name, value in fields.arguments.items()}
                return function(*fields.args, **fields.kwargs)
        except (DpdtError, OSError) as error:
            rename(str(error))
            raise

    return wrapped


def log(line: str) -> None:
    get_run_logger().info("%s", line)


def failure(state: State) -> str | None:
    return None if state.is_completed() else state.message or state.name


def run_here(flow: Callable[..., State], *arguments: Any) -> None:
    """Runs a flow in this process, and raises its failure as an error for the terminal."""
    try:
        cause = failure(flow(*arguments, return_state=True))
    except (Abort, Pause):
        cause = "the run was stopped in the Prefect UI; give this command again to continue it"
    if cause:
        raise DpdtError(cause)


def _log_stage(line: str) -> None:
    log(line.replace("The report is ", "After `dvc exp apply` of this run's experiment, the report is "))


def as_task(stage: str, reproduce: Callable[[Log], bool]) -> bool:
    """Runs a stage as a task, and returns whether it had to run. It is never retried, as it would fail again."""
    endings: list[BaseException] = []

    @uncached_task(name="stage", task_run_name=lambda: stage)
    @failing_plainly
    def run() -> State:
        try:
            has_run = reproduce(_log_stage)
        except (TerminationSignal, Abort) as ending:
            endings.append(ending)
            return Cancelled(message="Stopped with its run")
        return Completed() if has_run else Completed(name=SKIPPED, message="Up to date in DVC's cache")

    state = run(return_state=True)
    if endings:
        raise endings[0]
    if cause := failure(state):
        raise DpdtError(cause)
    return state.name != SKIPPED
