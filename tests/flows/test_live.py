"""`dpdt promote`, `rollback` and `host`, the last with openpi's own client."""

import multiprocessing
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import msgpack
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import dpdt
from dpdt.evaluation.rows import read_table, write_rows
from flows.runs.promotion import Deliveries
from tests import needs, toy
from tests.data.test_commands import dpdt as command  # noqa: F401
from tests.flows.helpers import background, listening_hosts, processes_in, wait_for
from tests.projects import Project

pytestmark = pytest.mark.xdist_group("live")
NAMES = [f"2026-01-0{day}-050000-run-{day}" for day in (1, 2, 3)]
KEY = "a-long-secret"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """As release 0.1 delivered them: no cards and no link. The second is better than the first, and the third worse."""
    root = tmp_path_factory.mktemp("deliveries")
    for name, level, steps in zip(NAMES, (-10, -8, -20), (20, 21, 1), strict=True):
        dpdt.Agent(toy.train_method("dpdt", steps, context=2)).save(root / name / "checkpoints/dpdt-0")
        labels = {"suite": "custom", "method": "dpdt", "adaptation": "none", "split": "seen", "task": "a", "seed": 0}
        write_rows(root / name / "episodes.csv", [labels | {"episode": n, "return": level - n / 9} for n in range(5)])
        (root / name / "params.yaml").write_text("suite: custom\n")
    header = "time,folder,experiment,method,split,adaptation,return,success,action_error,digest"
    (root / "history.csv").write_text(f"{header}\n2026-01-01,{NAMES[0]},run-1,dpdt,seen,none,-10.2,,,sha256:0\n")
    return root


@pytest.fixture
def folder(made, tmp_path):
    return shutil.copytree(made, tmp_path / "policies")


def test_only_what_is_no_worse_goes_live_and_rollback_steps_back(folder, command):  # noqa: F811
    assert "held back: it is worse overall" in command("promote", folder, status=1)
    assert (folder / "live").readlink().name == NAMES[0]
    assert NAMES[1] in command("promote", folder, "run-2")
    assert NAMES[2] in command("promote", folder, "--force")
    assert NAMES[1] in command("rollback", folder) and NAMES[0] in command("rollback", folder)
    assert "no earlier delivery" in command("rollback", folder, status=1)
    assert "no delivery 'x'" in command("promote", folder, "x", status=1)
    assert [row["experiment"][-1] for row in read_table(folder / "history.csv")] == list("12321")
    decisions = [row["decision"] for row in read_table(folder / "decisions.csv")]
    assert decisions == ["held back", "promoted", "promoted", "rolled back to", "rolled back to"]


def test_another_simulator_cannot_be_compared(folder, command):  # noqa: F811
    (folder / NAMES[1] / "params.yaml").write_text("suite: custom\nmax_steps: 5\n")
    assert "another suite or simulator" in command("promote", folder, "run-2", status=1)


def killed_promotion(folder, renames):
    replace, done = Path.replace, []

    def counted(*paths):
        if len(done) == renames:
            os.kill(os.getpid(), signal.SIGKILL)
        done.append(replace(*paths))

    Path.replace = counted
    Deliveries(folder).consider(folder / NAMES[1])


@pytest.mark.parametrize("renames", range(5))
def test_a_kill_at_any_step_of_a_promotion_leaves_a_whole_live_policy(renames, folder):
    process = multiprocessing.get_context("fork").Process(target=killed_promotion, args=(folder, renames))
    process.start()
    process.join()
    deliveries = Deliveries(folder)
    assert process.exitcode == -signal.SIGKILL and deliveries.live.name == NAMES[renames > 1]
    deliveries.catch_up()
    assert read_table(folder / "history.csv")[-1]["folder"] == deliveries.live.name
    assert dpdt.load(folder / "live/checkpoints/dpdt-0").tasks


@pytest.fixture(scope="module")
def hosted(made, tmp_path_factory):
    project = Project(
        shutil.copytree(made, tmp_path_factory.mktemp("host") / "policies"), {"DPDT_HOST_KEY": KEY}, False
    )
    Deliveries(project.root).catch_up()
    log = project.root.parent / "log"
    with background(project, log, "dpdt", "host", ".", "--port", 0, "--max-megabytes", 1) as process:
        wait_for(lambda: "Serving on" in log.read_text() or process.poll() is not None)
        project.address = re.search(r"ws://[\d.:]+", log.read_text())[0]
        yield project


def client_of(hosted, key=KEY):
    needs.openpi_client()
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    return WebsocketClientPolicy(hosted.address, api_key=key)


class Remote:
    def __init__(self, client, prompt):
        self.client, self.prompt, self.is_new = client, prompt, False

    def reset(self):
        self.is_new = True

    def act(self, state, reward):
        reply = self.client.infer({"state": state, "reward": reward, "prompt": self.prompt, "reset": self.is_new})
        self.is_new = False
        return reply["actions"][0]


def test_clients_side_by_side_get_the_returns_of_dpdt_load(hosted):
    agent = dpdt.load(hosted / "live/checkpoints/dpdt-0")
    with ThreadPoolExecutor() as pool:
        remote = pool.map(lambda task: toy.mean_return(Remote(client_of(hosted), task), toy.GOALS[task]), toy.GOALS)
    assert list(remote) == [toy.mean_return(agent.for_task(task), goal) for task, goal in toy.GOALS.items()]
    assert client_of(hosted).get_server_metadata()["tasks"] == list(toy.GOALS)


def test_a_bad_request_gets_its_cause_and_the_connection_goes_on(hosted):
    client, state = client_of(hosted), np.ones(2)
    objects = {b"__ndarray__": True, b"data": bytes(16), b"dtype": "|O", b"shape": [2]}
    for request, cause in [
        ({}, "must hold `state`"),
        ({"state": np.ones(3)}, "2 state values, not 3"),
        ({"state": np.nan * state}, "NaN"),
        ({"state": objects}, "must hold numbers"),
        ({"state": state, "prompt": 3}, "prompt must be"),
        ([1], "must be a dict"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            client.infer(request)
    assert client.infer({"observation/state": state})["actions"].shape == (1, 1)


def test_locks(hosted, command):  # noqa: F811
    key = {"Authorization": f"Api-Key {KEY}"}
    for options in (
        {},
        {"additional_headers": {"Authorization": "Api-Key x"}},
        {"additional_headers": key, "origin": "http://a.invalid"},
    ):
        with pytest.raises(InvalidStatus), connect(hosted.address, **options):
            pass
    with (
        connect(hosted.address, additional_headers=key) as connection,
        pytest.raises(ConnectionClosed, match="too big"),
    ):
        connection.recv()
        connection.send(msgpack.packb({"state": bytes(2**20)}))
        connection.recv()
    assert httpx.get(f"http{hosted.address[2:]}/healthz", trust_env=False).is_success
    assert listening_hosts(processes_in(hosted.root)) == {"127.0.0.1"}
    assert "needs a key" in command("host", "nowhere", "--host", "0.0.0.0", status=1)


def test_a_promotion_is_taken_up_between_episodes(hosted):
    client, step = client_of(hosted), {"state": np.ones(2)}
    first = client.infer(step)["policy"]
    Deliveries(hosted.root).consider(hosted / NAMES[1])
    wait_for(lambda: client.infer(step) and client_of(hosted).get_server_metadata()["policy"] != first)
    assert client.infer(step)["policy"] == first
    # Each of the server's processes looks for itself.
    reply = wait_for(lambda: (reply := client.infer(step | {"reset": True}))["policy"] != first and reply)
    assert reply["actions"][0] == dpdt.load(hosted / NAMES[1] / "checkpoints/dpdt-0").act(step)
