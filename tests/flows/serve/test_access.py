"""Who may call the server, and which `dpdt serve` may start beside it."""

import re
import socket
from uuid import UUID

import pytest

from tests.flows.helpers import (
    background,
    wait_for,
)
from tests.projects import Project, smoke_project

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("serve")]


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
