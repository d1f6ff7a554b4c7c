"""One `dpdt serve` with its real server, one project with its cache, and one real browser, for all these tests."""

import os
import re
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import needs
from tests.flows.helpers import (
    OWN_DATA,
    users_files,
    write_log,
)
from tests.flows.serve.forms import FORM, NEVER_SOON, PLUGIN
from tests.flows.served import Served, mock_proxy
from tests.projects import smoke_project

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def project(tmp_path_factory):
    project = smoke_project(tmp_path_factory.mktemp("serve") / "my robot", OWN_DATA)
    for seed, task in enumerate("abc"):
        write_log(project / f"logs/{task}.csv", seed)
    (project / "endless").mkdir()
    (project / "endless/endless.py").write_text(PLUGIN)
    project.run("git", "add", "logs")
    return project


@pytest.fixture(scope="package")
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


@pytest.fixture(scope="package")
def browser():
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    # Drawing a run's graph in software is slow, and only the manual's screenshot needs it.
    flags += [] if "DPDT_SCREENSHOT" in os.environ else ["--disable-3d-apis"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=needs.chromium(), args=flags)


@pytest.fixture(scope="package")
def new_page(server, browser):
    """In a browser that followed the printed link, was refused, and then logged in."""
    viewport = {"width": 1280, "height": 720}
    context = browser.new_context(viewport=viewport, base_url=f"{server.address}/v2/", reduced_motion="reduce")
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


@pytest.fixture(scope="package")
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


@pytest.fixture(scope="package")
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
        # Prefect answers 503 while its SQLite database is busy, and a user then clicks again.
        for _ in range(3):
            with page.expect_response("**/schedules") as created:
                form.get_by_role("button", name="Save").click()
            if created.value.status != 503:
                break
        assert created.value.ok, created.value.text()
        (schedule,) = created.value.json()
    server.post(f"{deployment}/schedule", {})
    run = server.post("/flow_runs/filter", {"flow_runs": {"created_by": {"id_": [schedule["id"]]}}})[0]
    assert run["parameters"] == FORM | {"push_to": " hub", "deliver_to": "../policies\n"}
    server.force(run["id"], "SCHEDULED", state_details={"scheduled_time": datetime.now(UTC).isoformat()})
    state = server.end_of(run["id"])
    server.patch(f"{deployment}/schedules/{schedule['id']}", {"active": False})
    server.patch(deployment, {"parameters": {}})
    return run["id"], state
