"""A running `dpdt serve`, and its API."""

import re
import socketserver
import threading
from contextlib import ExitStack, contextmanager

import httpx

from tests.flows.helpers import background, free_port, wait_for


@contextmanager
def mock_proxy():
    """The environment that names it, and what it is sent. It forwards nothing."""
    received = []

    def record(connection, *_):
        received.append(connection.recv(4096))

    with socketserver.TCPServer(("127.0.0.1", 0), record) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield dict.fromkeys(("http_proxy", "HTTPS_PROXY"), f"http://127.0.0.1:{server.server_address[1]}"), received
        server.shutdown()


class Served:
    def __init__(self, project):
        self.project, self.port, self.stack = project, free_port(), ExitStack()
        self.address = f"http://127.0.0.1:{self.port}"
        self.log = project.root.parent / "serve.log"
        self.client = httpx.Client(base_url=f"{self.address}/api", timeout=120, trust_env=False)

    def start(self, *flags):
        command = "dpdt", "serve", "--port", self.port, *flags
        self.process = self.stack.enter_context(background(self.project, self.log, *command))
        wait_for(lambda: self.address in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        printed = re.search(r"The password is (admin:\S+)", self.log.read_text())
        self.password = printed and printed[1]
        self.client.auth = printed and tuple(printed[1].split(":"))

    def request(self, method, path, body=None):
        """503 means that SQLite was busy, and asks for another try."""
        reply = wait_for(lambda: (reply := self.client.request(method, path, json=body)).status_code != 503 and reply)
        return reply.raise_for_status().content and reply.json()

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, body):
        return self.request("POST", path, body)

    def patch(self, path, body):
        self.request("PATCH", path, body)

    def deployment(self, flow="pipeline"):
        return self.get(f"/deployments/name/{flow}/my-robot")

    def submit(self, flow="pipeline", **parameters):
        path = f"/deployments/{self.deployment(flow)['id']}/create_flow_run"
        return self.post(path, {"parameters": parameters})["id"]

    def force(self, run, kind, **fields):
        """As the UI's buttons do."""
        self.post(f"/flow_runs/{run}/set_state", {"state": {"type": kind, **fields}, "force": True})

    def end_of(self, run, expected="COMPLETED", seconds=600):
        def ended():
            state = self.get(f"/flow_runs/{run}")["state"]
            return state["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and state

        state = wait_for(ended, seconds)
        assert state["type"] == expected, self.log.read_text()[-3000:]
        return state

    def of_run(self, kind, run):
        return self.post(f"/{kind}/filter", {"flow_runs": {"id": {"any_": [run]}}})

    def tasks(self, run, last="report"):
        """The server learns of tasks a moment after their flow ends."""

        def settled():
            states = {task["name"]: task["state_name"] for task in self.of_run("task_runs", run)}
            return last in states and not {"Pending", "Running"} & set(states.values()) and states

        return wait_for(settled)

    def artifacts(self, run):
        return {artifact["key"]: artifact for artifact in self.of_run("artifacts", run)}

    def logs(self, run):
        return "\n".join(
            log["message"] for log in self.post("/logs/filter", {"logs": {"flow_run_id": {"any_": [run]}}})
        )
