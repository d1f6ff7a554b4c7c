"""`dpdt host` with openpi's own client; and that Python, an ONNX file and the server fail alike."""

import asyncio
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import httpx
import msgpack
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import dpdt
from dpdt.deploy import session
from dpdt.deploy.onnx_export import export_onnx
from dpdt.deploy.policy_version import LoadedVersion, Version
from dpdt.deploy.protocol import unpacked
from tests import arm, needs, toy
from tests.flows.helpers import background, listening_hosts, processes_in, wait_for
from tests.manual import controller_of
from tests.projects import Project

pytestmark = pytest.mark.xdist_group("host")
KEY = "a-long-secret"


def saved(policy, path, **origin):
    """At a rate so slow that no stall of a busy machine is taken for a pause."""
    policy = policy.fork()
    policy.adapted, policy.origin = None, replace(policy.origin, **{"rate": 0.01} | origin)
    dpdt.Agent(policy).save(path)
    return path


@contextmanager
def serving(root, *arguments):
    project, log = Project(root, {"DPDT_HOST_KEY": KEY}, False), root.parent / "log"
    with background(project, log, "dpdt", "host", ".", "--port", 0, *arguments) as process:
        wait_for(lambda: "Serving on" in log.read_text() or process.poll() is not None)
        project.address, project.log = re.search(r"ws://[\d.:]+", log.read_text())[0], log
        yield project


def make_live(root, name):
    (root / "next").symlink_to(name)
    (root / "next").replace(root / "live")


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    root = tmp_path_factory.mktemp("host") / "policies"
    card = {"method": "dpdt", "checkpoint": "checkpoints/dpdt-0", "adapted": {"new": "adapted/new"}}
    for name, steps in (("first", 10), ("second", 11)):
        path = saved(toy.trained("dpdt", steps=steps, context=3), root / name / card["checkpoint"])
        dpdt.load(path).for_instruction("goal 1.5").save(root / name / "adapted/new")
        (root / name / "card.json").write_text(json.dumps(card))
    make_live(root, "first")
    with serving(root, "--max-megabytes", 1) as project:
        yield project


def client_of(hosted, key=KEY):
    needs.openpi_client()
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    return WebsocketClientPolicy(hosted.address, api_key=key)


class Remote:
    def __init__(self, client, prompt):
        self.client, self.prompt, self.is_new = client, prompt, False

    def reset(self, seed):
        self.is_new = True

    def act(self, state, reward):
        reply = self.client.infer({"state": state, "reward": reward, "prompt": self.prompt, "reset": self.is_new})
        self.is_new = False
        return reply["actions"][0]


@pytest.mark.slow
def test_clients_side_by_side_get_the_returns_of_dpdt_load(hosted):
    agent = dpdt.load(hosted / "live/checkpoints/dpdt-0")
    with ThreadPoolExecutor() as pool:
        remote = pool.map(lambda task: toy.mean_return(Remote(client_of(hosted), task), toy.GOALS[task]), toy.GOALS)
    assert list(remote) == [toy.mean_return(agent.for_task(task), goal) for task, goal in toy.GOALS.items()]
    assert client_of(hosted).get_server_metadata()["tasks"] == [*toy.GOALS, "new"]


@pytest.mark.slow
def test_a_bad_request_gets_its_cause_and_the_connection_goes_on(hosted):
    client, state = client_of(hosted), np.ones(2)
    objects = {b"__ndarray__": True, b"data": bytes(16), b"dtype": "|O", b"shape": [2]}
    for request, cause in [
        ({}, "must hold `state`"),
        ({"state": state}, "needs a prompt; its tasks are goal-0, "),
        ({"state": np.nan * state, "prompt": "new"}, "NaN"),
        ({"state": np.ones(3)}, "2 state values, not 3"),
        ({"state": np.ones(10**5, np.uint8)}, "over the limit"),
        ({"state": objects}, "must hold numbers"),
        ({"state": state, "prompt": 3}, "prompt must be"),
        ([1], "must be a dict"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            client.infer(request)
    first, second = (client.infer({"observation/state": state, "rewrd": 1}) for _ in range(2))
    assert first["actions"].shape == (1, 1) and "warnings" not in second
    assert first["warnings"] == ["the key 'rewrd' is ignored; did you mean 'reward'?"]
    assert hosted.log.read_text().count("'rewrd'") == 1


@pytest.mark.slow
def test_locks(hosted, command):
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


@pytest.mark.slow
def test_only_a_delivery_that_loads_whole_is_taken_up_and_only_between_episodes(hosted):
    client, step = client_of(hosted), {"state": np.ones(2), "prompt": "goal-1"}
    first = client.infer(step)["policy"]
    for name, file, content in (("cut", "adapted/new/model.safetensors", "cut"), ("null", "card.json", "null")):
        (shutil.copytree(hosted / "second", hosted / name) / file).write_text(content)
        make_live(hosted.root, name)
        wait_for(lambda wanted=f"{name}/{file}": wanted in hosted.log.read_text())
        assert client.infer(step | {"reset": True})["policy"] == first
    make_live(hosted.root, "second")
    wait_for(lambda: client.infer(step) and client_of(hosted).get_server_metadata()["policy"] != first)
    assert client.infer(step)["policy"] == first
    # Each of the server's processes looks for itself.
    reply = wait_for(lambda: (reply := client.infer(step | {"reset": True}))["policy"] != first and reply)
    assert reply["actions"][0] == dpdt.load(hosted / "second/checkpoints/dpdt-0").for_task("goal-1").act(step["state"])


@pytest.mark.parametrize("state", [[0] * 10**6, [[0] * 1000] * 1000, [[[]] * 9000] * 100])
def test_a_huge_list_is_refused_before_it_is_read(state):
    with pytest.raises(dpdt.DpdtError, match=r"no list of over|values in lists"):
        unpacked(msgpack.packb({"state": state}))


@pytest.fixture
def sweeping(tmp_path):
    policy = arm.untrained(arm.sweeps(4), chunk=4, execute=4)[0]
    return LoadedVersion(Version.at(saved(policy, tmp_path / "arm", rate=arm.RATE)), dpdt.load)


def test_a_pause_or_a_jump_begins_an_episode_and_a_glitch_does_not(sweeping, monkeypatch):
    clock, states, agent = [0], arm.sweeps(1)[0].observations, dpdt.Agent(sweeping.policy_for(None))
    monkeypatch.setattr(session, "time", SimpleNamespace(monotonic=lambda: clock[0], perf_counter=float))
    client = session.Session()
    for row, seconds, begins in [(0, 0, True), (1, 0.5, False), (2, 2, True), (3, 0.1, False), (25, 0.1, True)]:
        clock[0] += seconds
        if begins:
            agent.reset()
        assert (asyncio.run(client.answer(sweeping, {"state": states[row]}))["actions"] == agent.act(states[row])).all()
    with pytest.raises(dpdt.DpdtError, match="jumped to far from the training data"):
        asyncio.run(client.answer(sweeping, {"state": [2.0, -1.0]}))
    assert (asyncio.run(client.answer(sweeping, {"state": states[26]}))["actions"] == agent.act(states[26])).all()


def test_with_no_pose_a_steady_speed_that_training_never_showed_is_one_jump_at_most(tmp_path):
    episodes = [replace(each, actions=each.actions[:, 2]) for each in arm.sweeps(2)]
    policy = arm.untrained(episodes, chunk=8, execute=8)[0]
    version, client = LoadedVersion(Version.at(saved(policy, tmp_path / "wheel")), dpdt.load), session.Session()
    _, *replies = (asyncio.run(client.answer(version, {"state": [step, 1]}))["actions"][0] for step in range(5))
    agent = dpdt.Agent(version.policy_for(None))
    assert replies == [agent.act([step, 1]) for step in range(1, 5)]


def test_a_prompt_must_ask_for_a_task(sweeping):
    for prompt in ("Sweep the table.", "please clean the desk"):
        assert sweeping.policy_for(prompt).origin.adaptation.task == "sweep the table"
    for prompt in ("Stop and do not move", "sweep the floor"):
        with pytest.raises(dpdt.DpdtError, match=r"is like no task of this policy; .*sweep the table"):
            sweeping.policy_for(prompt)


# By a part of its cause, what turns a true state and image into faulty ones.
FAULTS = [
    ("NaN or infinity", lambda state, image: (state * [1, np.nan], image)),
    ("NaN or infinity", lambda state, image: (state + [np.inf, 0], image)),  # noqa: RUF005
    ("absurdly far", lambda state, image: (np.degrees(state), image)),
    ("absurdly far", lambda state, image: (state * 0 + 1e30, image)),
    ("absurdly far", lambda state, image: (state * 0 - 3.4e38, image)),
    ("camera top is black", lambda state, image: (state, image // 60)),
    ("camera top has red and blue swapped", lambda state, image: (state, image[..., ::-1].copy())),
    ("camera top has black bars", lambda state, image: (state, np.pad(image[4:-4], [(4, 4), (0, 0), (0, 0)]))),
]


@pytest.mark.slow
def test_python_onnx_and_the_server_fail_alike(tmp_path):
    agent = dpdt.load(saved(arm.seeing(), tmp_path / "arm"), precision="fp32").for_task("sweep the table")
    export_onnx(agent.policy, tmp_path / "arm.onnx")
    controller = controller_of(tmp_path / "arm.onnx")
    random, limit, met = np.random.default_rng(0), agent.policy.guard.max_change.numpy()[:2], set()

    def outcomes(state, image, **request):
        calls = (
            lambda: agent.act({"state": state, "top": image}),
            lambda: controller.act(state, image_top=image),
            lambda: client.infer({"state": state, "top": image} | request)["actions"][0],
        )
        for call in calls:
            try:
                yield call()
            except Exception as error:
                yield str(error)

    with serving(tmp_path / "arm") as hosted:
        client, ended = client_of(hosted), -99
        for episode in arm.sweeps(12, seed=1, camera=True):
            agent.reset()
            controller.reset()
            first = random.integers(12)
            # The server is told of a reset only where the state does not jump.
            request, previous = {"reset": bool(abs(first - ended) < 8)}, episode.observations[first]
            ended, frozen = first + 17, first + random.integers(1, 20)
            for row in range(first, ended + 1):
                state, image = episode.observations[row], episode.images["top"][row]
                if random.random() < 0.3:
                    cause, spoil = FAULTS[random.integers(len(FAULTS))]
                    assert all(cause in str(found) for found in outcomes(*spoil(state, image), **request))
                    met.add(cause)
                shown = episode.images["top"][frozen] if frozen < row <= frozen + arm.RATE else image
                actions, request = list(outcomes(state, shown, **request)), {}
                if frozen + 0.75 * arm.RATE <= row <= frozen + arm.RATE:
                    assert all("camera top is frozen" in str(found) for found in actions)
                    met.add("frozen")
                    # A robot that is refused stands still, so its camera comes back where it stopped.
                    actions, frozen = list(outcomes(state, image)), 99
                np.testing.assert_allclose(actions, [actions[0]] * 3, atol=0.02)
                assert (np.abs(np.array(actions)[:, :2] - np.array(previous)[..., :2]) <= limit + 1e-5).all()
                previous = actions
    assert met == {"frozen", *dict(FAULTS)}
