"""Hands a sweep's cells to Dask, which decides where and when they run."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from prefect.settings import get_current_settings

from dpdt.errors import DpdtError
from flows.runs.sweeps import shipping
from flows.runs.sweeps.cells import Cell, Sweep
from flows.runs.sweeps.gathering import Executor, Outcome
from flows.scheduled.server import bypass_proxy
from flows.scheduled.tasks import as_task, failing_plainly, failure, uncached_task, while_running

try:
    import distributed
    from prefect_dask import DaskTaskRunner
except ImportError as error:
    raise DpdtError("sweeps on Dask need prefect-dask; install dpdt with its `dask` extra") from error

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
cell_task = uncached_task(name="cell", task_run_name="cell {cell.number}")


@cell_task
@failing_plainly
def _run_locally(sweep: Sweep, cell: Cell) -> None:
    sweep.run(cell, as_task)


@cell_task
@failing_plainly
def _run_remotely(cell: Cell, parcel: shipping.Parcel, remote: dict[str, Any]) -> shipping.Parcel:
    root = Path(distributed.get_worker().local_directory) / "dpdt"
    # Dask's locks are leases, so those of a killed worker lapse.
    return shipping.run_away(root, parcel, remote, as_task, distributed.Lock, while_running)


def _local_cluster(gpus: str) -> DaskTaskRunner:
    devices = [device.strip() for device in gpus.split(",")]
    if not all(device.isdecimal() or device.startswith(("GPU-", "MIG-")) for device in devices):
        raise DpdtError(f"gpus should list device numbers, as in 0,1, not {gpus!r}")
    options = LOOPBACK | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.WARNING}
    workers = {
        number: {"cls": distributed.Nanny, "options": options | {"env": {"CUDA_VISIBLE_DEVICES": device}}}
        for number, device in enumerate(devices)
    }
    scheduler = {"cls": distributed.Scheduler, "options": LOOPBACK | {"port": 0, "dashboard": False}}
    spec = {"workers": workers, "scheduler": scheduler}
    return DaskTaskRunner(cluster_class=distributed.SpecCluster, cluster_kwargs=spec)


def _connect_workers_to_prefect(client: distributed.Client) -> None:
    api = str(get_current_settings().api.url)
    # A worker has its own host's proxy settings, and may join later.
    client.register_worker_callbacks(partial(bypass_proxy, api))
    for worker, reply in client.run(httpx.get, f"{api}/health", timeout=60, on_error="return").items():
        if isinstance(reply, Exception):
            raise DpdtError(
                f"the worker {worker} cannot reach Prefect at {api}; run `dpdt serve`, "
                "forward its port to each worker's host, and set PREFECT_API_URL"
            )


def _outcome(sweep: Sweep, cell: Cell, future: distributed.Future) -> Outcome:
    try:
        state = future.result()
        if cause := failure(state):
            return cell, cause
        if parcel := state.result():
            shipping.receive(sweep, cell, parcel, as_task)
    except (DpdtError, distributed.KilledWorker, distributed.CancelledError) as error:
        return cell, str(error)
    return cell, None


def _execute(
    sweep: Sweep, runner: DaskTaskRunner, remote: dict[str, Any] | None, cells: Sequence[Cell]
) -> Iterator[Outcome]:
    with runner:
        try:
            client = runner.client
        except (OSError, ValueError) as error:
            raise DpdtError(f"cannot connect to Dask ({error}); is a scheduler running there?") from error
        if remote:
            _connect_workers_to_prefect(client)
        ended, submitted = distributed.as_completed(loop=client.loop), {}
        for cell in cells:
            try:
                if remote:
                    parcel = shipping.send(sweep, cell, as_task)
                    future = runner.submit(_run_remotely, {"cell": cell, "parcel": parcel, "remote": remote})
                else:
                    future = runner.submit(_run_locally, {"sweep": sweep, "cell": cell})
            except DpdtError as error:
                yield cell, str(error)
                continue
            submitted[future.wrapped_future] = cell
            ended.add(future.wrapped_future)
            # Building data can take long, and what has ended meanwhile should not wait for it.
            yield from (_outcome(sweep, submitted.pop(each), each) for each in ended.next_batch(block=False))
        yield from (_outcome(sweep, submitted.pop(each), each) for each in ended)


def dask_executor(sweep: Sweep, gpus: str | None, scheduler: str | None) -> Executor:
    """Returns a Dask executor. Local workers use the project's cache; a scheduler's are taken to share no folder."""
    if gpus and scheduler:
        raise DpdtError("give either gpus or scheduler")
    logging.getLogger("distributed").setLevel(logging.WARNING)
    if gpus:
        return partial(_execute, sweep, _local_cluster(gpus), None)
    return partial(_execute, sweep, DaskTaskRunner(address=scheduler), shipping.shared_remote(sweep.snapshot.root))
