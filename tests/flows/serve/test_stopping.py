"""How `dpdt serve` ends. These tests end the shared server, so this file's name must sort last."""

import os
import signal

import pytest

from tests.flows.helpers import (
    processes_in,
    wait_for,
)
from tests.flows.serve.forms import ENDLESS, NEVER_SOON, training

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serve")]


def test_after_a_kill_the_next_start_ends_the_dead_run_and_keeps_all_settings(served, ui_run):
    def settings():
        deployment = served.deployment()
        schedules = {each["id"]: each | {"updated": None} for each in deployment["schedules"]}
        return [deployment[key] for key in chosen if key != "concurrency_limit"], schedules

    deployment = f"/deployments/{served.deployment()['id']}"
    chosen = {"tags": ["night"], "description": "Ours", "parameters": {"seeds": [0]}, "concurrency_limit": 1}
    chosen |= {"job_variables": {"env": {"ROOM": "2"}}, "paused": True}
    served.patch(deployment, chosen)
    served.post(f"{deployment}/schedules", [{"schedule": {"cron": "0" + NEVER_SOON}}])
    (cron,) = (each for each in served.deployment()["schedules"] if each["slug"])
    assert cron["active"] and cron["parameters"] == {"deliver_to": "../yearly"}
    edits = {"active": False, "parameters": cron["parameters"] | {"prompt_len": 2}}
    edits["schedule"] = cron["schedule"] | {"timezone": "Asia/Tokyo"}
    served.patch(f"{deployment}/schedules/{cron['id']}", edits)
    before, run = settings(), training(served, served.submit(**ENDLESS))
    # More than the server gives in one reply.
    left = {"flow_run_id": run, "task_key": "cell", "state": {"type": "PENDING"}}
    for number in range(201):
        served.post("/task_runs/", left | {"dynamic_key": str(number)})

    served.process.kill()
    wait_for(lambda: not processes_in(served.project.root), 60)
    served.start("--open", "--cron", NEVER_SOON, "--deliver-to", "../yearly")
    assert served.password is None and "stays off" in served.log.read_text()
    assert settings() == before and served.deployment()["global_concurrency_limit"]["limit"] == 1
    served.end_of(run, "CRASHED", seconds=0)
    crashed = {"flow_runs": {"id": {"any_": [run]}}, "task_runs": {"state": {"name": {"any_": ["Crashed"]}}}}
    assert served.post("/task_runs/count", crashed) == 202


def test_ctrl_c_stops_everything(served):
    """After the kill, this run also needs the dead one's place under the concurrency limit."""
    run = served.submit(**ENDLESS)
    wait_for(lambda: processes_in(served.project / ".dpdt/copies") and run in served.log.read_text())
    os.killpg(served.process.pid, signal.SIGINT)
    served.process.wait(300)
    wait_for(lambda: not processes_in(served.project.root), 60)
