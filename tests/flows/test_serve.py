"""`dpdt serve` with its real server, and the UI in a real browser. The tests share one project and its cache."""

import os
import re
import shutil
import signal
import socket
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest
from playwright.sync_api import expect, sync_playwright

import dpdt
from dpdt.evaluation.rows import read_table
from dpdt.files import read_json
from tests import needs
from tests.flows.helpers import (
    OWN_DATA,
    background,
    listening_hosts,
    processes_in,
    users_files,
    wait_for,
    write_log,
)
from tests.flows.served import Served
from tests.projects import Project, smoke_project

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serve")]
STAGES = ["plan", "expert", "data", "features", "reference"]
STAGES += [f"{stage}@dpdt-0" for stage in ("teachers", "train", "adapt", "evaluate")] + ["report"]
FORM = {"preset": "smoke", "prompt_len": 10}
NEVER_SOON = f"0 5 1 {(datetime.now(UTC).month + 5) % 12 + 1} *"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = smoke_project(tmp_path_factory.mktemp("serve") / "my robot", OWN_DATA)
    project.env = {"PREFECT_RUNNER_POLL_FREQUENCY": "2", "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "3"}
    for seed, task in enumerate("abc"):
        write_log(project / f"logs/{task}.csv", seed)
    project.run("git", "add", "logs")
    return project


@pytest.fixture(scope="module")
def served(project):
    served = Served(project)
    with served.stack, served.client:
        served.start("--cron", NEVER_SOON, "--deliver-to", "../yearly")
        yield served


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=needs.chromium(), args=flags)


@pytest.fixture(scope="module")
def new_page(served, browser):
    """In a browser that was first refused, and then logged in."""
    context = browser.new_context(viewport={"width": 1100, "height": 820})
    context.set_default_timeout(60_000)
    context.route(lambda url: not url.startswith(served.address), lambda route: route.abort())

    def new_page(path):
        page = context.new_page()
        page.goto(served.address + path)
        return page

    run = f"/deployments/{served.deployment()['id']}/create_flow_run"
    with new_page("/v2/deployments") as page:
        field = page.locator("input[type=password]")
        expect(field).to_be_visible()
        assert page.evaluate("url => fetch(url, {method: 'POST', body: '{}'}).then(r => r.status)", f"/api{run}") == 401
        field.fill(served.password)
        field.press("Enter")
        expect(field).to_be_hidden()

    return new_page


@pytest.fixture(scope="module")
def ui_run(served, new_page):
    """A run started from the form, which also warms the cache."""
    before = users_files(served.project)
    with new_page(f"/v2/deployments/deployment/{served.deployment()['id']}/run") as page:
        page.get_by_role("tab", name="str").first.click()
        page.get_by_role("tabpanel", name="str").get_by_role("button").click()
        page.get_by_role("option", name="smoke").click()
        page.get_by_role("tab", name="int").click()
        page.get_by_role("spinbutton").fill("10")
        with page.expect_response("**/create_flow_run") as created:
            page.get_by_role("button", name="Submit").click()
        run = created.value.json()["id"]
        assert created.value.json()["parameters"].items() >= FORM.items()
    experiment = served.end_of(run).split()[-1]
    assert users_files(served.project) == before
    return run, experiment


def test_a_run_from_the_form_completes_and_shows_its_artifacts(served, new_page, ui_run):
    run, experiment = ui_run
    assert served.tasks(run) == dict.fromkeys(STAGES, "Completed")
    assert "Read 288 rows from 3 sources" in served.logs(run)
    assert f"dvc exp apply {experiment}" in served.artifacts(run)["experiment"]
    with new_page(f"/v2/runs/flow-run/{run}?tab=Artifacts") as page:
        expect(page.get_by_text("Completed").first).to_be_visible()
        results = page.get_by_role("heading", name="results")
        expect(results).to_be_visible()
        if picture := os.environ.get("DPDT_SCREENSHOT"):
            page.wait_for_timeout(5000)
            page.screenshot(path=picture)
        results.click()
        expect(page.get_by_role("cell", name="unseen").first).to_be_visible()
        page.go_back()
        page.get_by_role("heading", name="plot").click()
        page.wait_for_function("document.querySelector('main img[src*=pictures]')?.naturalWidth > 100")


def test_the_applied_experiment_is_what_dvc_repro_makes(project, ui_run, tmp_path):
    project.run("dvc", "exp", "apply", ui_run[1])
    assert read_json(project / "artifacts/plan/report.json")["settings"]["params"]["prompt_len"] == 10
    assert project.repro() == []
    plain = smoke_project(tmp_path / "plain", OWN_DATA | {"prompt_len": 10})
    shutil.copytree(project / "logs", plain / "logs")
    assert plain.repro() == STAGES
    assert (plain / "results/episodes.csv").read_bytes() == (project / "results/episodes.csv").read_bytes()


def test_cancelling_leaves_no_process_and_no_lock(served, new_page, ui_run):
    copies = served.project / ".dpdt/copies"
    run = served.submit(**FORM, overrides={"train.teacher_steps": 10**8})
    wait_for(lambda: "Running stage 'teachers@dpdt-0'" in served.logs(run))
    assert len(processes_in(copies)) >= 2
    with new_page(f"/v2/runs/flow-run/{run}") as page:
        page.get_by_role("button", name="Open menu").first.click()
        page.get_by_role("menuitem", name="Cancel").click()
        with page.expect_response("**/set_state"):
            page.get_by_role("button", name="Cancel Flow Run").click()
    served.end_of(run, "CANCELLED")
    assert served.tasks(run, last="teachers@dpdt-0")["teachers@dpdt-0"] == "Cancelled"
    wait_for(lambda: not processes_in(copies) and not list(copies.iterdir()), 60)
    served.project.run("dvc", "status")


def test_a_schedule_delivers_only_what_is_new(served, ui_run):
    project, destination = served.project, served.project.root.parent / "deliveries"
    schedules = f"/deployments/{served.deployment()['id']}/schedules"

    def scheduled_run(seconds=6):
        """From a daily schedule of its own, so that no second run can start while the test looks."""
        start = datetime.now(UTC) + timedelta(seconds=seconds)
        rule = {"rrule": f"DTSTART:{start:%Y%m%dT%H%M%S}\nRRULE:FREQ=DAILY", "timezone": "UTC"}
        (made,) = served.post(schedules, [{"schedule": rule, "parameters": FORM | {"deliver_to": str(destination)}}])
        its_runs = {"flow_runs": {"created_by": {"id_": [made["id"]]}}, "sort": "EXPECTED_START_TIME_ASC"}
        run = wait_for(lambda: served.post("/flow_runs/filter", its_runs))[0]
        if datetime.fromisoformat(run["expected_start_time"]) > start:  # a slow machine missed today's
            return scheduled_run(2 * seconds)
        served.end_of(run["id"])
        return run["id"]

    assert served.tasks(scheduled_run()) == dict.fromkeys(STAGES, "Skipped")
    (first,) = read_table(destination / "history.csv")
    assert first["experiment"].startswith("run-")
    assert (first["split"], first["adaptation"]) == ("unseen", "none")
    assert (destination / first["folder"] / "report.html").is_file()

    assert served.tasks(run := scheduled_run()) == dict.fromkeys(STAGES, "Skipped")
    assert served.get(f"/flow_runs/{run}")["state"]["name"] == "Skipped"
    assert read_table(destination / "history.csv") == [first]
    adapted = read_json(destination / "live/card.json")["adapted"]
    assert list(adapted) == ["c"] and dpdt.load(destination / "live" / adapted["c"]).policy.origin.adaptation

    write_log(project / "logs/today.csv", 9)
    nightly = FORM | {"deliver_to": str(destination), "incremental": True}
    assert served.end_of(run := served.submit(**nightly)).startswith("Promoted: it is no worse")
    assert served.tasks(run)["train@dpdt-0"] == "Completed" and "| (all) |" in served.artifacts(run)["promotion"]
    assert first["folder"] in read_json(destination / "live/card.json")["started_from"]
    assert served.end_of(served.submit(**nightly)).startswith("No data, code or params are new")
    history = read_table(destination / "history.csv")
    assert history[0] == first and len(history) == 2
    checkpoint = destination / history[1]["folder"] / "checkpoints/dpdt-0"
    assert any('"today"' in path.read_text() for path in checkpoint.glob("*.json"))

    (project / "logs/today.csv").unlink()
    message = served.end_of(run := served.submit(**nightly))
    assert (
        message.startswith("Not promoted: it has no figure for today") and "today" in served.artifacts(run)["promotion"]
    )
    kept = {path.name for path in destination.iterdir()}

    (project / "logs/today.csv").write_text("episode,obs_0,obs_1,action_0,reward\n0,1,oops,0,0\n")
    run = served.submit(**FORM, deliver_to=str(destination))
    message = served.end_of(run, "FAILED")
    (project / "logs/today.csv").unlink()
    assert message.startswith("stage data failed") and "today.csv" in message
    assert served.tasks(run, last="data")["data"] == "Failed"
    assert read_table(destination / "history.csv") == history
    assert {path.name for path in destination.iterdir()} == kept
    assert (destination / "live").readlink().name == history[1]["folder"]


def test_an_experiment_is_pushed_with_its_outputs(served, ui_run, tmp_path):
    project = served.project
    project.run("git", "init", "--bare", tmp_path / "hub.git")
    project.run("git", "remote", "add", "hub", tmp_path / "hub.git")
    project.run("dvc", "remote", "add", "--local", "--default", "store", tmp_path / "store")
    experiment = served.end_of(served.submit(**FORM, push_to="hub")).split()[-1]
    assert experiment in project.run("git", "ls-remote", "hub")
    assert any(path.read_bytes().startswith(b"suite,method") for path in (tmp_path / "store").glob("files/md5/*/*"))


def test_prepare_data_stops_at_the_store(served, ui_run):
    run = served.submit("prepare-data", preset="smoke", overrides={"prompt_len": 10})
    served.end_of(run)
    assert set(served.tasks(run, last="data")) == {"plan", "expert", "data"}
    assert "| a | 16 | 96 |" in served.artifacts(run)["data"]


def test_a_sweep_runs_from_the_ui_with_a_worker_for_each_gpu(served, ui_run):
    (served.project / "lengths.yaml").write_text("grid:\n  prompt_len: [10, 0]\n")
    run = served.submit("sweep", name="lengths.yaml", gpus="3,5")
    planner = wait_for(lambda: processes_in(served.project / ".dpdt/copies"))[0]
    assert planner.environ()["CUDA_VISIBLE_DEVICES"] in ("3", "5")
    assert listening_hosts(processes_in(served.project.root)) == {"127.0.0.1"}
    message = served.end_of(run, "FAILED")
    assert "1 of 2 cells" in message and "prompt_len cannot be 0" in message
    assert "| unseen |" in served.artifacts(run)["sweep"]


def test_other_web_pages_cannot_call_the_server(served):
    asking = {"Origin": "http://elsewhere.invalid", "Access-Control-Request-Method": "POST"}
    assert served.client.options("/flow_runs/", headers=asking).status_code == 400


def test_without_the_password_or_under_another_name_no_route_answers(served):
    routes = served.get("/openapi.json")["paths"]
    asked = [(method, re.sub(r"{.*?}", str(UUID(int=0)), path)) for path in routes for method in routes[path]]
    answered = {path for method, path in asked if served.client.request(method, path, auth=None).status_code != 401}
    assert len(asked) > 100 and answered == {"/health", "/ready"}
    assert served.client.get("/hello", auth=("admin", "guess")).status_code == 401
    assert served.client.get("/hello", headers={"Host": "elsewhere.invalid"}).status_code == 400


def test_a_mistyped_field_is_the_runs_message(served):
    assert served.end_of(served.submit(suite="cheeta_vel"), "FAILED") == (
        "there is no suite 'cheeta_vel'; did you mean 'cheetah_vel'?"
    )


def test_a_busy_port_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"port {port} is not free" in project.run("dpdt", "serve", "--port", port, fails=True)


def test_a_given_server_is_used(served, tmp_path):
    other = Project(smoke_project(tmp_path / "other").root, {"PREFECT_HOME": str(tmp_path / "home")})
    other.env["PREFECT_API_URL"] = f"{served.address}/api"
    assert "PREFECT_API_AUTH_STRING" in other.run("dpdt", "serve", fails=True)
    other.env["PREFECT_API_AUTH_STRING"] = served.password
    with background(other, tmp_path / "log", "dpdt", "serve") as process:
        wait_for(lambda: served.address in (tmp_path / "log").read_text() or process.poll() is not None)
        assert served.get("/deployments/name/pipeline/other")["id"] != served.deployment()["id"]
    assert served.get("/health")


def test_ctrl_c_stops_everything_and_schedules_survive(served):
    def schedules():
        listed = served.deployment()["schedules"]
        return sorted(str([each[key] for key in ("schedule", "active", "parameters")]) for each in listed)

    served.post(f"/deployments/{served.deployment()['id']}/schedules", [{"schedule": {"cron": "0" + NEVER_SOON}}])
    chosen = {"tags": ["night"], "description": "Ours", "concurrency_limit": 2}
    served.client.patch(f"/deployments/{served.deployment()['id']}", json=chosen).raise_for_status()
    before = schedules()
    assert any(NEVER_SOON in each and "../yearly" in each for each in before) and len(before) > 1
    served.submit(overrides={"train.teacher_steps": 10**8})
    wait_for(lambda: processes_in(served.project / ".dpdt/copies"))
    os.killpg(served.process.pid, signal.SIGINT)
    served.process.wait(300)
    wait_for(lambda: not processes_in(served.project.root), 60)
    served.start("--open")
    assert served.password is None and schedules() == before
    after = served.deployment()
    assert [after["tags"], after["description"], after["global_concurrency_limit"]["limit"]] == list(chosen.values())
    assert not served.deployment()["paused"]
