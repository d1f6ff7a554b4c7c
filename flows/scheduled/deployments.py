"""Serves the flows as deployments, and leaves alone whatever was set in the UI."""

import asyncio
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID

import httpx
from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.states import Crashed, Scheduled
from prefect.utilities.callables import ParameterSchema, parameter_schema

from dpdt.config.yaml_file import read_yaml
from dpdt.errors import DpdtError
from dpdt.stages.layout import PARAMS
from flows.runs.template import with_defaults
from flows.scheduled.flows import form_overrides, pipeline, prepare_data, sweep
from flows.scheduled.tasks import named_for

T = TypeVar("T")
FLOWS: tuple[Flow, ...] = (prepare_data, pipeline, sweep)
# The key in a form's schema that names its project. The UI's Duplicate copies the form, but not the entry point.
OWNER = "$comment"
CRON_SLUG = "serve-cron"


class _PreservingRunner(Runner):
    """Keeps a deployment's parameters, schedules, tags, limits and job variables, which Prefect resets on start."""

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
    """Returns the schema of the flow's parameters, adjusted for the form in the UI."""
    schema = parameter_schema(flow)
    for field in schema.properties.values():
        if "anyOf" in field:
            # The UI would submit a default of None for an untouched field, and so hide the deployment's saved value.
            del field["default"]
            # Under `anyOf` the UI draws no input for a dict. The server takes None for any field that has no default.
            if field["anyOf"][0]["type"] == "object":
                field |= field.pop("anyOf")[0]
    return schema


def _all(read: Callable[..., list[T]], **filters: Any) -> list[T]:
    """Returns the rows of all pages, since the server gives at most 200 rows in a reply."""
    rows: list[T] = []
    while page := read(offset=len(rows), **filters):
        rows += page
    return rows


def _runs_of(deployments: Iterable[UUID], *types: str) -> FlowRunFilter:
    return FlowRunFilter.model_validate(
        {"deployment_id": {"any_": list(deployments)}, "state": {"type": {"any_": types}}}
    )


def _end_dead_runs(client: SyncPrefectClient, deployments: Iterable[UUID]) -> None:
    """Marks unfinished runs as crashed. They ended with the last `dpdt serve`, which could not record it if killed."""
    runs = _runs_of(deployments, "PENDING", "RUNNING", "CANCELLING")
    message = "dpdt serve ended during this run"
    tasks = TaskRunFilter.model_validate({"state": {"type": {"any_": ["PENDING", "RUNNING"]}}})
    for task in _all(client.read_task_runs, flow_run_filter=runs, task_run_filter=tasks):
        client.set_task_run_state(task.id, Crashed(message=message), force=True)
    for run in _all(client.read_flow_runs, flow_run_filter=runs):
        client.set_flow_run_state(run.id, Crashed(message=message), force=True)
        print(f"The run {run.name} was cut short when dpdt serve last ended, and is now marked Crashed")


def _set_cron(client: SyncPrefectClient, deployment_id: UUID, cron: str, flags: dict[str, Any]) -> None:
    """Sets the --cron schedule's time and `flags` fields. Its switch, time zone and the rest stay as in the UI."""
    deployment = client.read_deployment(deployment_id)
    earlier = next((each for each in deployment.schedules if each.slug == CRON_SLUG), None)
    try:
        schedule = CronSchedule(cron=cron, timezone=getattr(earlier and earlier.schedule, "timezone", None))
    except ValueError as error:
        raise DpdtError(f"--cron should be five fields in quotes, as in '0 5 * * *', not {cron!r}") from error
    fields = {key: value for key, value in (earlier.parameters if earlier else {}).items() if key not in flags}
    fields |= {key: value for key, value in flags.items() if value}
    if earlier:
        client.update_deployment_schedule(deployment_id, earlier.id, schedule=schedule, parameters=fields)
    else:
        new = DeploymentScheduleCreate(schedule=schedule, active=True, parameters=fields, slug=CRON_SLUG)
        client.create_deployment_schedules(deployment_id, [new])
    if deployment.paused or (earlier and not earlier.active):
        print("The --cron schedule was switched off in the UI, and stays off until it is switched on there")


def _fault_in(run: FlowRun, params: dict[str, Any]) -> str:
    """Returns why a scheduled run will fail, or "". The server checks no fields, so a typo would show only then."""
    others = run.parameters.get("overrides")
    try:
        form_overrides(params, None, {"suite": run.parameters.get("suite")}, others if isinstance(others, dict) else {})
    except DpdtError as error:
        return f"will fail: {error}"
    return ""


class _Deployments:
    """Serves the project's three deployments, and any duplicates of them."""

    def __init__(self, root: Path, client: SyncPrefectClient) -> None:
        self.client, self.runner = client, _PreservingRunner(pause_on_shutdown=False)
        # Projects that share a server must not take each other's runs.
        self.name, self.owner = re.sub(r"[^\w-]+", "-", root.name), f"{socket.gethostname()}:{root}"
        self.served: set[UUID] = set()

    def serve(self, flow: Flow, name: str) -> UUID:
        deployment = asyncio.run(self.runner.aadd_flow(flow, name=name))
        schema = form(flow).model_dump() | {OWNER: self.owner}
        self.client.update_deployment(deployment, DeploymentUpdate(parameter_openapi_schema=schema))
        self.served.add(deployment)
        return deployment

    def last_owner(self) -> str:
        with suppress(ObjectNotFound):
            found = self.client.read_deployment_by_name(f"{pipeline.name}/{self.name}")
            return (found.parameter_openapi_schema or {}).get(OWNER, self.owner)
        return self.owner

    def serve_duplicates(self, owner: str) -> None:
        for flow in FLOWS:
            of_flow = FlowFilter.model_validate({"name": {"any_": [flow.name]}})
            for each in _all(self.client.read_deployments, flow_filter=of_flow):
                if each.id not in self.served and (each.parameter_openapi_schema or {}).get(OWNER) == owner:
                    self.serve(flow, each.name)

    def tend_waiting_runs(self) -> None:
        """Resumes each run whose pause is nearly over, and renames each upcoming run that is bound to fail."""
        runs = _all(self.client.read_flow_runs, flow_run_filter=_runs_of(self.served, "PAUSED", "SCHEDULED"))
        # A server that we did not start fails a run as soon as its pause is over.
        soon = datetime.now(UTC) + timedelta(seconds=2 * self.runner.query_seconds)
        for run in runs:
            if run.state and (end := run.state.state_details.pause_timeout) and run.state.is_paused() and end < soon:
                self.client.set_flow_run_state(run.id, Scheduled(name="Resuming", scheduled_time=end), force=True)
        params = with_defaults(read_yaml(PARAMS)) if runs else {}
        for run in runs:
            if (name := named_for(run.name, _fault_in(run, params))) != run.name:
                self.client.update_flow_run(run.id, name=name)
                print(f"An upcoming run is now named {name}", flush=True)

    def tend(self) -> None:
        while True:
            time.sleep(self.runner.query_seconds)
            # The server may be away, a run deleted or params.yaml half edited. The next round tries again.
            with suppress(httpx.HTTPError, ObjectNotFound, DpdtError, OSError):
                self.serve_duplicates(self.owner)
                self.tend_waiting_runs()


def serve_flows(root: Path, cron: str | None, flags: dict[str, Any], greeting: str, *, is_shared: bool) -> None:
    """Serves the flows. `flags` go only to the runs of `cron`, so a test run from the UI is never delivered."""
    with get_client(sync_client=True) as client:
        ours = _Deployments(root, client)
        # On the project's own server, a different owner can only be this project before it was moved.
        if (owner := ours.last_owner()) != ours.owner and is_shared:
            raise DpdtError(
                f"the deployments named {ours.name} belong to the project at {owner}; "
                "rename this project's folder, or delete them in the UI"
            )
        for flow in FLOWS:
            deployment = ours.serve(flow, ours.name)
            if flow is pipeline and cron is not None:
                _set_cron(client, deployment, cron, flags)
        ours.serve_duplicates(owner)
        _end_dead_runs(client, ours.served)
        print(greeting, flush=True)
        threading.Thread(target=ours.tend, daemon=True).start()
        asyncio.run(ours.runner.start())
