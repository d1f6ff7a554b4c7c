"""A run that is paused, cancelled or deleted leaves nothing running."""

import json
from datetime import UTC, datetime

import pytest

from tests.flows.helpers import (
    background,
    free_port,
    processes_in,
    wait_for,
)
from tests.flows.serve.forms import ENDLESS, ENDLESS_STAGE, training
from tests.projects import Project

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serve")]


def stopped(served):
    copies = served.project / ".dpdt/copies"
    return wait_for(lambda: not processes_in(copies) and not list(copies.iterdir()), 60)


def press(new_page, run, action):
    with new_page(f"runs/flow-run/{run}") as page:
        page.get_by_role("button", name="Open menu").first.click()
        page.get_by_role("menuitem", name=action).click()
        button = {"Cancel": "Cancel Flow Run", "Pause": "Pause Flow Run"}.get(action, action)
        with page.expect_response(lambda reply: reply.url.endswith("/set_state") or reply.status == 204):
            page.get_by_role("button", name=button, exact=True).click()


def test_pause_cancel_and_delete_each_leave_no_process_and_no_lock(served, new_page, ui_run):
    run = training(served, served.submit(**ENDLESS))
    press(new_page, run, "Pause")
    assert stopped(served) and served.tasks(run, last=ENDLESS_STAGE)[ENDLESS_STAGE] == "Cancelled"
    paused = served.get(f"/flow_runs/{run}")["state"]
    assert paused["name"] == "Suspended"
    served.force(run, "CANCELLING")
    served.end_of(run, "CANCELLED", seconds=0)

    # The same pause, but with its time nearly over, ends by itself.
    details = paused["state_details"] | {"pause_timeout": datetime.now(UTC).isoformat(), "transition_id": None}
    served.force(run, "PAUSED", name="Suspended", state_details=details)
    press(new_page, training(served, run), "Cancel")
    served.end_of(run, "CANCELLED")
    assert stopped(served) and served.tasks(run, last=ENDLESS_STAGE)[ENDLESS_STAGE] == "Cancelled"

    served.force(run, "SCHEDULED", name="AwaitingRetry")
    press(new_page, training(served, run), "Delete")
    assert stopped(served) and served.client.get(f"/flow_runs/{run}").status_code == 404
    served.project.run("dvc", "status")


def test_cancelling_a_terminals_sweep_ends_the_stage_on_a_schedulers_worker(served, scheduled_run, tmp_path):
    # A scheduler's workers get only the files that git knows, and the project's own plugins.
    served.project.run("git", "add", "endless")
    (served.project / "endless.yaml").write_text(json.dumps({"set": {"prompt_len": 10} | ENDLESS["overrides"]}))
    given = {"PREFECT_API_URL": f"{served.address}/api", "PREFECT_API_AUTH_STRING": served.password}
    terminal = Project(served.project.root, given | {"PREFECT_HOME": str(tmp_path / "home")})
    address, local = f"127.0.0.1:{free_port()}", ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0")
    scheduler = "dask", "scheduler", "--port", address.split(":")[1], *local
    worker = "dask", "worker", address, "--nthreads", 1, "--no-nanny", "--local-directory", "work", *local
    with (
        background(Project(tmp_path), tmp_path / "scheduler.log", *scheduler),
        background(Project(tmp_path), tmp_path / "worker.log", *worker),
        background(terminal, tmp_path / "log", "dpdt", "sweep", "endless.yaml", "--scheduler", address) as sweep,
    ):
        wait_for(lambda: f"Running stage '{ENDLESS_STAGE}" in (tmp_path / "worker.log").read_text() or sweep.poll())
        assert processes_in(tmp_path / "work"), (tmp_path / "log").read_text()
        (run,) = served.post("/flow_runs/filter", {"flow_runs": {"state": {"type": {"any_": ["RUNNING"]}}}})
        served.force(run["id"], "CANCELLING")
        served.end_of(run["id"], "CANCELLED", 60)
        wait_for(lambda: not processes_in(tmp_path / "work"), 60)
        assert sweep.wait(120) == 1 and "error: the run was stopped" in (tmp_path / "log").read_text()
