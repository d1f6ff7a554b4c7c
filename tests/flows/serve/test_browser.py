"""Runs as they are started and shown in the UI."""

import os
import shutil
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from dpdt.files import read_json
from dpdt.report.tables import Table, markdown_text
from tests.flows.helpers import (
    OWN_DATA,
    listening_hosts,
    processes_in,
    wait_for,
    write_log,
)
from tests.flows.serve.forms import FORM, NEVER_SOON
from tests.projects import smoke_project

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serve")]


def test_a_run_from_the_form_is_what_dvc_repro_makes(served, project, ui_run, tmp_path):
    run, experiment = ui_run
    plain = smoke_project(tmp_path / "plain", OWN_DATA | {"prompt_len": 10} | FORM["overrides"])
    shutil.copytree(project / "logs", plain / "logs")
    assert served.tasks(run) == dict.fromkeys(plain.repro(), "Completed")
    logs, artifacts = served.logs(run), served.artifacts(run)
    assert (
        "Read 288 rows from 3 sources" in logs and f"{served.address}/v2/runs/flow-run/{run}" in served.log.read_text()
    )
    assert f"dvc exp apply {experiment}" in artifacts["experiment"]["data"]
    project.run("dvc", "exp", "apply", experiment)
    assert project.repro() == []
    assert (plain / "results/episodes.csv").read_bytes() == (project / "results/episodes.csv").read_bytes()
    assert artifacts["results"]["data"].startswith(markdown_text(read_json(plain / "results/about.json")["verdict"][0]))


def test_artifacts_are_readable_at_1280_pixels(served, new_page, ui_run):
    from flows.scheduled.artifacts import narrow_tables

    artifacts = served.artifacts(ui_run[0])
    if screenshot := os.environ.get("DPDT_SCREENSHOT"):
        with new_page(f"runs/flow-run/{ui_run[0]}?tab=Artifacts") as page:
            page.set_viewport_size({"width": 1280, "height": 860})
            page.wait_for_timeout(8000)
            page.screenshot(path=screenshot)
    names = ["cheetah_vel", "adapt.finetune.episodes=5", "unseen", "finetune", "prompt_dt"]
    wide = Table(["adaptation"] * 5 + ["standing still"] * 7, [names + ["-1170.0 ± 207.5"] * 7]).markdown()
    text = "\n".join([artifacts["results"]["data"], f"![]({artifacts['plot']['data']})\n", narrow_tables(wide), wide])
    with new_page(f"artifacts/artifact/{served.post('/artifacts/', {'type': 'markdown', 'data': text})['id']}") as page:
        expect(page.get_by_role("cell", name="unseen").first).to_be_visible()
        page.wait_for_function("document.querySelector('main img[src*=pictures]')?.naturalWidth > 100")
        overflows = "tables => tables.map(table => table.offsetWidth > table.parentElement.offsetWidth)"
        *ours, as_it_was = page.locator("table").evaluate_all(overflows)
    assert as_it_was and not any(ours)


def test_a_mistyped_field_is_on_the_first_screen_and_nothing_is_delivered(served, new_page, tmp_path):
    run = served.submit(prompt_len=0, deliver_to=str(tmp_path / "policies"))
    message = served.end_of(run, "FAILED")["message"]
    assert message == "in this run's form, prompt_len cannot be 0: it should be greater than or equal to 1"
    assert served.tasks(run, last="plan") == {"plan": "Failed"} and "params.yaml" not in served.logs(run)
    assert not (tmp_path / "policies").exists()
    with new_page(f"runs/flow-run/{run}") as page:
        expect(page.get_by_text(message).first).to_be_in_viewport(ratio=1)


def test_a_duplicate_is_served_a_data_error_names_a_key_and_a_retry_gets_its_plain_name(served, new_page, tmp_path):
    with new_page(f"deployments/deployment/{served.deployment('prepare-data')['id']}/duplicate") as page:
        page.get_by_label("Name", exact=True).fill("second robot")
        with page.expect_response("**/deployments/") as created:
            page.get_by_role("button", name="Save").click()
        duplicate = created.value.json()["id"]
    (log := tmp_path / "c.csv").write_text("obs_0,action_0\n1,2\n3,4\n")
    run = served.post(f"/deployments/{duplicate}/create_flow_run", {"parameters": {"source": str(log)}})
    message = served.end_of(run["id"], "FAILED")["message"]
    assert "--" not in message and 'in overrides, as in {"data.read.horizon": ...}' in message
    assert served.get(f"/flow_runs/{run['id']}")["name"].startswith(f"{run['name']} · ")
    write_log(log)
    served.force(run["id"], "SCHEDULED", name="AwaitingRetry")
    served.end_of(run["id"])
    assert served.get(f"/flow_runs/{run['id']}")["name"] == run["name"]


def test_a_mistyped_key_in_a_schedule_shows_in_its_upcoming_runs(served):
    deployment = f"/deployments/{served.deployment()['id']}"
    mistyped = {"schedule": {"cron": NEVER_SOON}, "parameters": {"overrides": {"student.rnak": 2}}}
    (schedule,) = served.post(f"{deployment}/schedules", [mistyped])
    served.post(f"{deployment}/schedule", {"max_runs": 1, "end_time": f"{datetime.now(UTC).year + 2}-01-01T00:00:00Z"})
    upcoming = {"flow_runs": {"created_by": {"id_": [schedule["id"]]}}}
    name = wait_for(lambda: served.post("/flow_runs/filter", upcoming)[0]["name"].partition(" · ")[2], 60)
    assert name == "will fail: there is no params key student.rnak; did you mean 'student.rank'?"
    served.request("DELETE", f"{deployment}/schedules/{schedule['id']}")


def test_prepare_data_stops_at_the_store_and_is_skipped_when_nothing_happens(served, ui_run):
    run = served.submit("prepare-data", preset="smoke", overrides={"prompt_len": 10} | FORM["overrides"])
    assert served.end_of(run)["name"] == "Skipped"
    assert served.tasks(run, last="data") == dict.fromkeys(["plan", "expert", "data"], "Skipped")
    assert "| a | 16 | 96 |" in served.artifacts(run)["data"]["data"]


def test_a_sweep_runs_from_the_ui_with_a_worker_for_each_gpu(served, ui_run):
    (served.project / "lengths.yaml").write_text("grid:\n  prompt_len: [10, 0]\n")
    run = served.submit("sweep", name="lengths.yaml", overrides=FORM["overrides"], gpus="3,5")
    planner = wait_for(lambda: processes_in(served.project / ".dpdt/copies"))[0]
    assert planner.environ()["CUDA_VISIBLE_DEVICES"] in ("3", "5")
    assert listening_hosts(processes_in(served.project.root)) == {"127.0.0.1"}
    message = served.end_of(run, "FAILED")["message"]
    assert "1 of 2 cells" in message and "prompt_len cannot be 0" in message
    assert "unseen" in served.artifacts(run)["sweep"]["data"]
