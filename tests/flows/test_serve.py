"""`dpdt serve` with its real server, and the UI in a real browser. The tests share one project and its cache."""

import json
import os
import re
import shutil
import signal
import socket
from datetime import UTC, datetime
from uuid import UUID

import pytest
from playwright.sync_api import expect, sync_playwright

import dpdt
from dpdt.evaluation.rows import read_table
from dpdt.files import read_json
from dpdt.report.tables import Table, markdown_text
from flows.runs.delivery import deliver
from flows.runs.promotion import Deliveries
from tests import needs
from tests.flows.helpers import (
    OWN_DATA,
    background,
    free_port,
    listening_hosts,
    processes_in,
    users_files,
    wait_for,
    write_log,
)
from tests.flows.served import Served, mock_proxy
from tests.projects import Project, smoke_project

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serve")]
FORM = {"preset": "smoke", "prompt_len": 10, "overrides": {"student.rank": 2}}
ENDLESS = FORM | {"overrides": {"train.teacher_steps": 10**8}}
NEVER_SOON = f"0 5 1 {(datetime.now(UTC).month + 5) % 12 + 1} *"
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = smoke_project(tmp_path_factory.mktemp("serve") / "my robot", OWN_DATA)
    for seed, task in enumerate("abc"):
        write_log(project / f"logs/{task}.csv", seed)
    project.run("git", "add", "logs")
    return project


@pytest.fixture(scope="module")
def server(project):
    """With a proxy in its environment, and so in that of its runs and its Dask workers."""
    server = Served(project)
    with mock_proxy() as (proxies, server.proxied), server.stack, server.client:
        project.env = proxies | {"PREFECT_RUNNER_POLL_FREQUENCY": "2"}
        # These poll the database every few seconds, for features that no test uses.
        idle = ("LATE_RUNS", "CLEANUP_RECONCILER", "FOREMAN")
        project.env |= {f"PREFECT_SERVER_SERVICES_{service}_ENABLED": "false" for service in idle}
        server.start("--cron", NEVER_SOON, "--deliver-to", "../yearly")
        yield server


@pytest.fixture
def served(server):
    yield server
    assert server.proxied == []


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    # Drawing a run's graph in software is slow, and only the manual's screenshot needs it.
    flags += [] if "DPDT_SCREENSHOT" in os.environ else ["--disable-3d-apis"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=needs.chromium(), args=flags)


@pytest.fixture(scope="module")
def new_page(server, browser):
    """In a browser that followed the printed link, was refused, and then logged in."""
    context = browser.new_context(viewport={"width": 1280, "height": 720}, base_url=f"{server.address}/v2/")
    context.set_default_timeout(60_000)

    def new_page(path):
        page = context.new_page()
        page.goto(path)
        return page

    run = f"/deployments/{server.deployment()['id']}/create_flow_run"
    with new_page(re.search(r"UI is at (\S+)", server.log.read_text())[1]) as page:
        field = page.locator("input[type=password]")
        expect(field).to_be_visible()
        assert page.evaluate("url => fetch(url, {method: 'POST', body: '{}'}).then(r => r.status)", f"/api{run}") == 401
        field.fill(server.password)
        field.press("Enter")
        expect(page.get_by_text("Switch to V1 UI")).to_be_visible()

    return new_page


def field_of(form, name):
    return form.locator("div.group", has_text=f"{name} (Optional)").first


@pytest.fixture(scope="module")
def ui_run(server, new_page):
    """A run started from the form, which also warms the cache."""
    before = users_files(server.project)
    with new_page(f"deployments/deployment/{server.deployment()['id']}/run") as page:
        field_of(page, "preset").get_by_role("tabpanel").get_by_role("button").click()
        page.get_by_role("option", name="smoke").click()
        field_of(page, "prompt_len").get_by_role("spinbutton").fill("10")
        field_of(page, "overrides").get_by_role("textbox").fill('{"student.rank": 2}')
        with page.expect_response("**/create_flow_run") as created:
            page.get_by_role("button", name="Submit").click()
        run = created.value.json()
    assert run["parameters"] == FORM | {"incremental": False}
    experiment = server.end_of(run["id"])["message"].split()[-1]
    assert users_files(server.project) == before
    return run["id"], experiment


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


def training(served, run):
    """Waits until the run's endless stage is at work."""
    copies = served.project / ".dpdt/copies"
    wait_for(lambda: any("teachers" in " ".join(each.info["cmdline"]) for each in processes_in(copies)))
    wait_for(lambda: any(task["state_name"] == "Running" for task in served.of_run("task_runs", run)))
    return run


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
    assert stopped(served) and served.tasks(run, last="teachers@dpdt-0")["teachers@dpdt-0"] == "Cancelled"
    paused = served.get(f"/flow_runs/{run}")["state"]
    assert paused["name"] == "Suspended"
    served.force(run, "CANCELLING")
    served.end_of(run, "CANCELLED", seconds=0)

    # The same pause, but with its time nearly over, ends by itself.
    details = paused["state_details"] | {"pause_timeout": datetime.now(UTC).isoformat(), "transition_id": None}
    served.force(run, "PAUSED", name="Suspended", state_details=details)
    press(new_page, training(served, run), "Cancel")
    served.end_of(run, "CANCELLED")
    assert stopped(served) and served.tasks(run, last="teachers@dpdt-0")["teachers@dpdt-0"] == "Cancelled"

    served.force(run, "SCHEDULED", name="AwaitingRetry")
    press(new_page, training(served, run), "Delete")
    assert stopped(served) and served.client.get(f"/flow_runs/{run}").status_code == 404
    served.project.run("dvc", "status")


@pytest.fixture(scope="module")
def scheduled_run(server, project, new_page, ui_run):
    """The first of a schedule that was added in the UI, and that relies on the deployment's saved parameters."""
    project.run("git", "init", "--bare", "../hub.git")
    project.run("git", "remote", "add", "hub", project.root.parent / "hub.git")
    project.run("dvc", "remote", "add", "--local", "--default", "store", project.root.parent / "store")
    deployment = f"/deployments/{server.deployment()['id']}"
    server.patch(deployment, {"parameters": {"preset": "smoke", "prompt_len": 10}})
    with new_page(f"deployments/deployment/{server.deployment()['id']}") as page:
        page.get_by_role("button", name="Schedule", exact=True).click()
        form = page.get_by_role("dialog")
        for name, text in {"overrides": '{"student.rank": 2}', "push_to": " hub", "deliver_to": "../policies"}.items():
            field_of(form, name).get_by_role("textbox").fill(text)
        page.keyboard.press("Enter")
        with page.expect_response("**/schedules") as created:
            form.get_by_role("button", name="Save").click()
        (schedule,) = created.value.json()
    server.post(f"{deployment}/schedule", {})
    run = server.post("/flow_runs/filter", {"flow_runs": {"created_by": {"id_": [schedule["id"]]}}})[0]
    assert run["parameters"] == FORM | {"push_to": " hub", "deliver_to": "../policies\n"}
    server.force(run["id"], "SCHEDULED", state_details={"scheduled_time": datetime.now(UTC).isoformat()})
    state = server.end_of(run["id"])
    server.patch(f"{deployment}/schedules/{schedule['id']}", {"active": False})
    server.patch(deployment, {"parameters": {}})
    return run["id"], state


def test_a_schedule_promotes_and_pushes_from_cached_stages(served, project, scheduled_run):
    (run, state), policies = scheduled_run, project.root.parent / "policies"
    assert {each for name, each in served.tasks(run).items() if not name.startswith("push")} == {"Skipped"}
    assert state["name"] == "Completed" and state["message"].startswith("Promoted: ")
    first = read_table(policies / "history.csv")[0]
    assert first["experiment"] == state["message"].split()[-1]
    assert (first["split"], first["adaptation"]) == ("unseen", "none")
    assert (policies / first["folder"] / "report.html").is_file()
    adapted = read_json(policies / first["folder"] / "card.json")["adapted"]
    assert list(adapted) == ["c"] and dpdt.load(policies / first["folder"] / adapted["c"]).policy.origin.adaptation

    project.run("git", "clone", ".", "../colleague")
    colleague = Project(project.root.parent / "colleague")
    colleague.run("dvc", "remote", "add", "--local", "--default", "store", project.root.parent / "store")
    colleague.run("dvc", "exp", "pull", project.root.parent / "hub.git", first["experiment"])
    colleague.run("dvc", "exp", "apply", first["experiment"])
    pulled = colleague / "artifacts/train/dpdt-0/checkpoint/model.safetensors"
    assert pulled.read_bytes() == (policies / first["folder"] / "checkpoints/dpdt-0/model.safetensors").read_bytes()


def test_nights_deliver_only_what_is_new_and_no_worse(served, project, scheduled_run, monkeypatch):
    policies = project.root.parent / "policies"
    (first,) = read_table(policies / "history.csv")
    project.run("dvc", "exp", "apply", first["experiment"])
    monkeypatch.chdir(project.root)
    assert deliver(project.root, Deliveries(policies), first["experiment"]) is None

    write_log(project / "logs/today.csv", 9)
    # A program may give None for any field.
    nightly = FORM | {"deliver_to": str(policies), "incremental": True, "suite": None, "quality": None, "seeds": None}
    assert served.end_of(run := served.submit(**nightly))["message"].startswith("Promoted: it is no worse")
    assert served.tasks(run)["train@dpdt-0"] == "Completed" and "(all)" in served.artifacts(run)["promotion"]["data"]
    assert first["folder"] in read_json(policies / "live/card.json")["started_from"]
    assert any('"today"' in path.read_text() for path in policies.glob("live/checkpoints/dpdt-0/*.json"))
    state = served.end_of(served.submit(**nightly))
    assert state["name"] == "Skipped" and state["message"].startswith("No data, code or params are new")
    history = read_table(policies / "history.csv")
    assert history[0] == first and len(history) == 2

    (project / "logs/today.csv").unlink()
    _, decision = deliver(project.root, Deliveries(policies), first["experiment"])
    assert not decision.passes and decision.reason.startswith("it has no figure for today")
    assert (policies / "live").readlink().name == history[1]["folder"]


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


def test_cancelling_a_terminals_sweep_ends_the_stage_on_a_schedulers_worker(served, scheduled_run, tmp_path):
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
        wait_for(lambda: "Running stage 'teachers" in (tmp_path / "worker.log").read_text() or sweep.poll())
        assert processes_in(tmp_path / "work"), (tmp_path / "log").read_text()
        (run,) = served.post("/flow_runs/filter", {"flow_runs": {"state": {"type": {"any_": ["RUNNING"]}}}})
        served.force(run["id"], "CANCELLING")
        served.end_of(run["id"], "CANCELLED", 60)
        wait_for(lambda: not processes_in(tmp_path / "work"), 60)
        assert sweep.wait(120) == 1 and "error: the run was stopped" in (tmp_path / "log").read_text()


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


def test_a_busy_port_and_a_second_start_are_refused(served, tmp_path):
    assert "already running" in served.project.run("dpdt", "serve", "--port", served.port, fails=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, elsewhere = listener.getsockname()[1], Project(served.project.root, {"PREFECT_HOME": str(tmp_path)})
        assert f"port {port} is not free" in elsewhere.run("dpdt", "serve", "--port", port, fails=True)


def test_a_given_server_is_used(served, tmp_path):
    other = smoke_project(tmp_path / "other")
    other.env = served.project.env | {
        "PREFECT_HOME": str(tmp_path / "home"),
        "PREFECT_API_URL": f"{served.address}/api",
    }
    assert "PREFECT_API_AUTH_STRING" in other.run("dpdt", "serve", fails=True)
    other.env["PREFECT_API_AUTH_STRING"] = served.password
    with background(other, tmp_path / "log", "dpdt", "serve") as process:
        wait_for(lambda: served.address in (tmp_path / "log").read_text() or process.poll() is not None)
        assert served.get("/deployments/name/pipeline/other")["id"] != served.deployment()["id"]
    assert served.get("/health")
    namesake = smoke_project(tmp_path / "elsewhere/other")
    namesake.env = other.env
    assert f"{other.root}; rename this project's folder" in namesake.run("dpdt", "serve", fails=True)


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
