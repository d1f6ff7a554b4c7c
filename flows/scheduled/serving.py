"""Runs the flows against a server: served as deployments, or once for a sweep on Dask."""

import asyncio
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dpdt.errors import DpdtError
from flows.runs.snapshot import STATE, project_root
from flows.scheduled.server import prefect_server

# Prefect is imported late, once `prefect_server` has put its settings in the environment.
if TYPE_CHECKING:
    from prefect import Flow
    from prefect.client.schemas.actions import DeploymentScheduleCreate
    from prefect.runner import Runner

CRON_SLUG = "serve-cron"


def _deploy(runner: "Runner", flow: "Flow", name: str, cron: "DeploymentScheduleCreate | None" = None) -> None:
    """Deploying replaces every setting, so those from the UI and from earlier starts are carried over."""
    from prefect import get_client
    from prefect.client.schemas.actions import DeploymentScheduleCreate
    from prefect.client.schemas.objects import ConcurrencyLimitConfig
    from prefect.exceptions import ObjectNotFound

    with get_client(sync_client=True) as client:
        try:
            earlier = client.read_deployment_by_name(f"{flow.name}/{name}")
        except ObjectNotFound:
            earlier = None
    schedules = [
        DeploymentScheduleCreate(schedule=kept.schedule, active=kept.active, parameters=kept.parameters, slug=kept.slug)
        for kept in (earlier.schedules if earlier else ())
        if not (cron and kept.slug == CRON_SLUG)
    ]
    limit = None
    if earlier and earlier.global_concurrency_limit:
        options = earlier.concurrency_options.model_dump(exclude_none=True) if earlier.concurrency_options else {}
        limit = ConcurrencyLimitConfig(limit=earlier.global_concurrency_limit.limit, **options)
    runner.add_flow(
        flow,
        name=name,
        schedules=[*schedules, cron] if cron else schedules,
        parameters=earlier.parameters if earlier else {},
        paused=bool(earlier and earlier.paused),
        concurrency_limit=limit,
        **earlier.model_dump(include={"tags", "description", "enforce_parameter_schema"}) if earlier else {},
    )


def _cron_schedule(cron: str, parameters: dict[str, Any]) -> "DeploymentScheduleCreate":
    from prefect.client.schemas.actions import DeploymentScheduleCreate
    from prefect.client.schemas.schedules import CronSchedule

    try:
        schedule = CronSchedule(cron=cron)
    except ValueError as error:
        raise DpdtError(f"--cron should be five fields in quotes, as in '0 5 * * *', not {cron!r}") from error
    return DeploymentScheduleCreate(schedule=schedule, active=True, parameters=parameters, slug=CRON_SLUG)


def serve_project(port: int, cron: str | None, parameters: dict[str, Any], *, is_open: bool = False) -> None:
    """`parameters` go to the scheduled runs alone, so that a trial from the UI is never delivered."""
    root = project_root()
    home = Path(os.environ.get("PREFECT_HOME", root / STATE / "prefect")).expanduser()
    with prefect_server(home, port, is_open=is_open) as lines:
        from prefect.runner import Runner

        from flows.scheduled.deployed import pipeline, prepare_data, sweep

        schedule = None if cron is None else _cron_schedule(cron, parameters)
        # Projects that share a server must not take each other's runs.
        name = re.sub(r"[^\w-]+", "-", root.name)
        runner = Runner(pause_on_shutdown=False)
        _deploy(runner, prepare_data, name)
        _deploy(runner, pipeline, name, schedule)
        _deploy(runner, sweep, name)
        print("\n".join(lines) + "; Ctrl-C stops serving", flush=True)
        asyncio.run(runner.start())


def sweep_on_dask(
    name: str, only: Sequence[str], overrides: dict[str, Any], out: str, gpus: str | None, scheduler: str | None
) -> None:
    with tempfile.TemporaryDirectory() as home, prefect_server(Path(home)):
        from flows.scheduled.deployed import sweep
        from flows.scheduled.tasks import failure

        if cause := failure(sweep(name, list(only), overrides, out, gpus, scheduler, return_state=True)):
            raise DpdtError(cause)
