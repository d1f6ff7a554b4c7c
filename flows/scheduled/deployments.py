"""Serves the flows as deployments, and leaves alone whatever was set in the UI."""

import asyncio
import re
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.states import Crashed
from prefect.utilities.callables import ParameterSchema, parameter_schema

from dpdt.errors import DpdtError
from flows.scheduled.flows import pipeline, prepare_data, sweep

CRON_SLUG = "serve-cron"


class _PreservingRunner(Runner):
    """Prefect's own resets a deployment's parameters, schedules, tags, limits and job variables at each start."""

    async def aadd_deployment(self, deployment: RunnerDeployment) -> UUID:
        async with get_client() as client:
            try:
                paused = (await client.read_deployment_by_name(deployment.full_name)).paused
            except ObjectNotFound:
                return await super().aadd_deployment(deployment)
        # An update sends only the fields that are set.
        identity = deployment.model_dump(include={"name", "flow_name", "entrypoint"})
        return await super().aadd_deployment(RunnerDeployment(**identity, paused=paused))


def form(flow: Flow) -> ParameterSchema:
    """The flow's fields, as the UI needs them."""
    schema = parameter_schema(flow)
    for field in schema.properties.values():
        if "anyOf" in field:
            # The UI would submit a default of None for an untouched field, and so hide the deployment's saved value.
            del field["default"]
            # Under `anyOf` it draws no input for a dict. The server takes None for any field that has no default.
            if field["anyOf"][0]["type"] == "object":
                field |= field.pop("anyOf")[0]
    return schema


def _end_dead_runs(client: SyncPrefectClient, deployment: UUID) -> None:
    """Runs end with the process that serves them, and one that was killed could not record it."""
    unfinished = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
    runs = FlowRunFilter.model_validate({"deployment_id": {"any_": [deployment]}, "state": unfinished})
    message = "dpdt serve ended during this run"
    tasks = TaskRunFilter.model_validate({"state": unfinished})
    for task in client.read_task_runs(flow_run_filter=runs, task_run_filter=tasks):
        client.set_task_run_state(task.id, Crashed(message=message), force=True)
    for run in client.read_flow_runs(flow_run_filter=runs):
        client.set_flow_run_state(run.id, Crashed(message=message), force=True)
        print(f"The run {run.name} was cut short when dpdt serve last ended, and is now marked Crashed")


def _set_cron(client: SyncPrefectClient, deployment_id: UUID, cron: str, flags: dict[str, Any]) -> None:
    """The command line decides the time and its flags' fields. The switch and the other fields are the UI's."""
    try:
        schedule = CronSchedule(cron=cron)
    except ValueError as error:
        raise DpdtError(f"--cron should be five fields in quotes, as in '0 5 * * *', not {cron!r}") from error
    deployment = client.read_deployment(deployment_id)
    earlier = next((each for each in deployment.schedules if each.slug == CRON_SLUG), None)
    fields = {key: value for key, value in (earlier.parameters if earlier else {}).items() if key not in flags}
    fields |= {key: value for key, value in flags.items() if value}
    if earlier:
        client.update_deployment_schedule(deployment_id, earlier.id, schedule=schedule, parameters=fields)
    else:
        new = DeploymentScheduleCreate(schedule=schedule, active=True, parameters=fields, slug=CRON_SLUG)
        client.create_deployment_schedules(deployment_id, [new])
    if deployment.paused or (earlier and not earlier.active):
        print("The --cron schedule was switched off in the UI, and stays off until it is switched on there")


def serve_flows(root: Path, cron: str | None, flags: dict[str, Any], greeting: str) -> None:
    """`flags` go to the runs of `cron` alone, so that a trial from the UI is never delivered."""
    # Projects that share a server must not take each other's runs.
    name = re.sub(r"[^\w-]+", "-", root.name)
    runner = _PreservingRunner(pause_on_shutdown=False)
    with get_client(sync_client=True) as client:
        for flow in (prepare_data, pipeline, sweep):
            deployment = asyncio.run(runner.aadd_flow(flow, name=name))
            client.update_deployment(deployment, DeploymentUpdate(parameter_openapi_schema=form(flow).model_dump()))
            _end_dead_runs(client, deployment)
            if flow is pipeline and cron is not None:
                _set_cron(client, deployment, cron, flags)
    print(greeting, flush=True)
    asyncio.run(runner.start())
