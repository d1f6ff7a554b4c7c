"""Where the server's episodes begin and end, whose outcomes it stores, and which policies it takes up."""

import asyncio
import errno
import os
import re
import shlex
import signal
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest
from websockets.sync.client import connect

import dpdt
from dpdt.data.reading import Store
from dpdt.data.recording import logs_in, read_log, told_outcome
from dpdt.deploy import session, trial
from dpdt.deploy.policy_version import LoadedVersion, Version
from dpdt.deploy.recorder import Recorder
from dpdt.deploy.requests import Dialect
from dpdt.deploy.server import Flywheel, Host
from dpdt.deploy.session import Candidate, Session
from tests import arm, toy
from tests.data.samples import save_robomimic
from tests.flows.helpers import free_port, wait_for
from tests.flows.test_host import saved

STATES = arm.sweeps(1, seed=1)[0].observations
NAMES = {"observation_names": ("lift", "elbow"), "rate": arm.RATE}
load = partial(LoadedVersion, load=dpdt.load)


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folder, small = tmp_path_factory.mktemp("versions"), {"heads": 0, "chunk": 4, "execute": 4}
    policies = (arm.untrained(arm.sweeps(count), **small)[0] for count in (3, 4))
    return [load(Version.at(saved(policy, folder / str(n), **NAMES))) for n, policy in enumerate(policies)]


@pytest.fixture
def served(versions, tmp_path, monkeypatch):
    """A server's parts in this process, on a clock and a disk that the test controls."""
    recorder, opened = Recorder(tmp_path, versions[0].contract), Path.open
    host = SimpleNamespace(now=0.0, is_full=False, candidate=Candidate(versions[1], 0.5))

    class Filling:
        def __init__(self, file):
            self.file, self.flush, self.close = file, file.flush, file.close

        def write(self, content):
            if host.is_full:
                self.file.write(content[: len(content) // 2])
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return self.file.write(content)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.close()

    def filling(path, mode="r", *others, **options):
        file = opened(path, mode, *others, **options)
        return Filling(file) if mode in ("xb", "wb") else file

    monkeypatch.setattr(Path, "open", filling)
    monkeypatch.setattr(session, "time", SimpleNamespace(monotonic=lambda: host.now, perf_counter=float))
    with asyncio.Runner() as runner:

        def ask(client, request, seconds=1 / arm.RATE):
            host.now += seconds
            return runner.run(client.answer(versions[0], request, host.candidate))

        host.ask, host.connect = ask, partial(Session, None, recorder)
        host.settle = lambda: recorder.writer.submit(int).result()
        yield host
    recorder.writer.shutdown()


class Robot:
    """A client that signals its episodes and does things at random. It keeps its own account of what it told."""

    def __init__(self, served, random):
        self.served, self.random, self.client = served, random, served.connect()
        # By its own number for each episode: the server's name and policy, and the outcomes that it gave.
        self.names, self.given, self.warnings = {}, defaultdict(list), ""
        self.number, self.row, self.is_running, self.marked = 0, 0, False, None

    def ask(self, request, seconds=1 / arm.RATE):
        try:
            reply = self.served.ask(self.client, request, seconds)
        except dpdt.DpdtError:
            return None
        self.warnings += str(reply.get("warnings"))
        return reply

    def step(self, spoil=1.0, seconds=1 / arm.RATE):
        request = {"state": STATES[min(self.row, 29)] * spoil, "reset": not self.is_running}
        if not self.is_running:
            self.number, self.is_running, self.marked = self.number + 1, True, None
        success = [None, None, False, False, True][self.random.integers(5)]
        if reply := self.ask(request | {"success": success}, seconds):
            assert self.names.setdefault(self.number, (reply["episode"], reply["policy"])) == (
                reply["episode"],
                reply["policy"],
            )
            self.row += 1
            if success is not None and not self.marked:
                self.marked = success
                self.given[self.number] += [("mark", True)] * success
        assert (reply is None) == (spoil != 1)

    def be_refused(self):
        self.step([np.nan, 1e4][self.random.integers(2)])

    def stall(self):
        self.step(seconds=30)

    def begin(self):
        if self.is_running and self.marked is False:
            self.given[self.number].append(("mark", False))
        self.is_running, self.row = False, 0
        self.step()

    def end(self):
        success = bool(self.random.integers(2))
        if reply := self.ask({"success": success}):
            assert self.is_running and self.names.setdefault(self.number, (reply["episode"],))[0] == reply["episode"]
            self.given[self.number].append(("label", success))
        self.is_running, self.row = False, 0

    def label_late(self):
        if earlier := [number for number in self.names if number < self.number]:
            number, success = earlier[self.random.integers(len(earlier))], bool(self.random.integers(2))
            if self.ask({"episode": self.names[number][0], "success": success}):
                self.given[number].append(("label", success))

    def reconnect(self):
        self.client.close(told=False)
        self.client, self.is_running, self.row = self.served.connect(), False, 0

    def toggle_the_disk(self):
        self.served.is_full = not self.served.is_full and self.random.random() < 0.6


@pytest.mark.parametrize("seed", range(3))
def test_every_stored_outcome_was_given_for_its_episode_and_every_lost_one_was_reported(served, tmp_path, seed):
    random = np.random.default_rng(seed)
    robots = [Robot(served, random) for _ in range(2)]
    moves = ["step"] * 5 + ["be_refused", "stall", "begin", "end", "end", "label_late", "reconnect", "toggle_the_disk"]
    for _ in range(250):
        getattr(robots[random.integers(2)], random.choice(moves))()
        served.settle()
    for robot in robots:
        robot.reconnect()
    served.settle()
    stored = {log.stem: r.episode.success if (r := read_log(log)) else told_outcome(log) for log in logs_in(tmp_path)}
    kept = lost = 0
    for robot in robots:
        for number, (name, *_) in robot.names.items():
            found, given = stored.pop(name), robot.given[number]
            labels = [success for kind, success in given if kind == "label"]
            expected = (labels or [success for _, success in given] or [None])[-1]
            assert found == expected or (found is None and not labels and name in robot.warnings)
            kept, lost = kept + (found is not None), lost + (found != expected)
    assert set(stored.values()) <= {None} and kept and lost


def test_an_outcome_after_a_refused_first_state_is_not_the_last_episodes(served, tmp_path):
    client = served.connect()
    for ending, beginning in (({"success": True}, {}), ({"state": STATES[1], "success": True}, {"reset": True})):
        name = served.ask(client, {"state": STATES[0]})["episode"]
        served.ask(client, ending)
        with pytest.raises(dpdt.DpdtError, match="NaN"):
            served.ask(client, {"state": [np.nan, 0]} | beginning)
        assert served.ask(client, {"success": False})["episode"] != name
        assert read_log(tmp_path / f"{name}.episode").episode.success is True
    silent = served.connect()
    served.ask(silent, {"state": STATES[0], "success": True})
    with pytest.raises(dpdt.DpdtError, match="NaN"):
        served.ask(silent, {"state": [np.nan, 0]})
    with pytest.raises(dpdt.DpdtError, match="its episode is unclear"):
        served.ask(silent, {"success": False})
    assert "not stored" in served.ask(silent, {"state": STATES[0], "success": False, "episode": name})["warnings"][0]


def test_a_pause_of_a_client_that_never_signals_is_no_failure_and_no_change_of_policy(served, tmp_path):
    client = served.connect()
    replies = [served.ask(client, {"state": state, "success": False}, seconds=5) for state in STATES[:20]]
    served.settle()
    assert len({reply["episode"] for reply in replies}) == 20 and len({reply["policy"] for reply in replies}) == 1
    assert {read_log(log).episode.success for log in logs_in(tmp_path)} == {None}


def test_a_full_disk_costs_no_action_and_an_outcome_can_be_sent_again(served, versions):
    served.candidate, client, agent = None, served.connect(), dpdt.Agent(versions[0].policy_for(None))
    for row, state in enumerate(STATES[:4]):
        served.is_full = row > 0
        reply = served.ask(client, {"state": state})
        assert (reply["actions"] == agent.act(state)).all()
        served.settle()
    with pytest.raises(dpdt.DpdtError, match=f"No space left on device.*send it again with episode {reply['episode']}"):
        served.ask(client, {"success": True})
    served.is_full = False
    assert served.ask(client, {"success": True, "episode": reply["episode"]})["episode"] == reply["episode"]


def test_a_slow_client_is_told_and_a_state_may_come_by_name(served):
    client = served.connect()
    replies = [served.ask(client, {"state": {"elbow": elbow, "lift": lift}}, 1 / 3) for lift, elbow in STATES.tolist()]
    (warning,) = (warning for reply in replies for warning in reply.get("warnings", ()))
    assert warning.startswith("steps come at 3 Hz, but the policy was trained at 8 Hz")
    with pytest.raises(dpdt.DpdtError, match="in another order"):
        served.ask(client, {"state": STATES[0][::-1], "reset": True})


def test_a_trial_counts_a_refusal_as_a_failure_and_reads_nothing_while_idle(served, versions, tmp_path, monkeypatch):
    client, digests = served.connect(), [version.version.digest for version in versions]
    for steps in range(3):
        for row, state in enumerate([*STATES[:steps], [np.nan, 0]]):
            with suppress(dpdt.DpdtError):
                served.ask(client, {"state": state, "reset": row == 0})
    served.ask(client, {"success": True})
    served.ask(client, {"state": STATES[0]})
    served.settle()
    os.utime(tmp_path, (0, 0))
    watched = trial.Trial(tmp_path, *digests)
    assert [each.success for each in watched.standing().outcomes] == [None, None, True]
    with monkeypatch.context() as patch:
        patch.delattr(os, "listdir"), patch.delattr(trial.Trial, "_outcome")
        assert len(watched.standing().outcomes) == 3
    served.ask(client, {"success": False})
    assert len(watched.standing().outcomes) == 4


def test_a_policy_whose_columns_are_in_another_order_is_never_taken_up(versions, tmp_path, command):
    live, hosted = versions[0].version.checkpoint, tmp_path / "hosted"
    swapped = saved(versions[1].agent.policy, tmp_path / "swapped", **NAMES | {"observation_names": ("elbow", "lift")})
    cause = re.escape("dimensions are [elbow, lift], and not [lift, elbow]")
    assert re.search(cause, command("host", live, "--candidate", swapped, "--record", tmp_path / "kept", status=1))
    assert re.search(cause, command("compare", live, swapped, "--env", "ToyPoint-v0", status=1))
    hosted.symlink_to(live)
    host = Host(hosted, load, None, Dialect())
    hosted.unlink(), hosted.symlink_to(swapped)
    with pytest.raises(dpdt.DpdtError, match=cause):
        host._look()
    assert host.live.version == versions[0].version
    recorder = Recorder(tmp_path, host.live.contract)
    asyncio.run(Session(None, recorder).answer(host.live, {"state": STATES[0]}))
    recorder.writer.shutdown()
    with pytest.raises(dpdt.DpdtError, match="holds episodes whose dimensions are not this policy's"):
        Recorder(tmp_path, load(Version.at(swapped)).contract)


def test_without_fork_it_serves_and_its_own_end_is_no_failure_of_an_episode(versions, tmp_path, monkeypatch):
    host = Host(versions[0].version.checkpoint, load, None, Dialect(), Flywheel(tmp_path, 0.3, None, print))
    port, request = free_port(), msgpack.packb({"state": STATES[0].tolist(), "success": False})

    def connected():
        with suppress(OSError):
            return connections.enter_context(connect(f"ws://127.0.0.1:{port}", proxy=None))

    def clients():
        leaving = wait_for(connected)
        try:
            for connection in (leaving, connected()):
                connection.recv(), connection.send(request), connection.recv()
            leaving.close()
        finally:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.delattr(os, "fork")
    with ExitStack() as connections, ThreadPoolExecutor(1) as pool:
        connections.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        talked = pool.submit(clients)
        host.run("127.0.0.1", port, 2**20)
        talked.result()
    assert [read_log(log).episode.success for log in logs_in(tmp_path)] == [False, None]


def test_the_manuals_flags_serve_openpis_libero_client_from_a_libero_file(tmp_path, command, monkeypatch):
    training, hosting = re.search(
        r"dpdt train libero\S* policy (.*) -S .*\ndpdt host policy (.*)", (toy.ROOT / "docs/hosting.md").read_text()
    ).groups()
    shown = []
    for episode in arm.sweeps(2, camera=True):
        images, rewards = np.asarray(episode.images["top"])[:, :, 4:-4], np.zeros(len(episode))
        cameras = {"agentview_rgb": images, "eye_in_hand_rgb": images[:, ::-1]}
        shown.append(dpdt.Episode(np.tile(episode.observations, 4), episode.actions, rewards, images=cameras))
    file = save_robomimic(tmp_path / "a_demo.hdf5", shown, ("obs/ee_states", "obs/gripper_states"), "sweep the table")
    command("convert", file, tmp_path / "store", *shlex.split(training))
    episodes, hosts = list(Store(tmp_path / "store").load("sweep the table")), []
    policy = saved(arm.untrained(episodes, heads=0, chunk=8, execute=8)[0], tmp_path / "policy")
    monkeypatch.setattr(Host, "run", lambda host, *_: hosts.append(host))
    command("host", policy, *shlex.split(hosting))

    state, images = episodes[0].observations[3], {name: frames[3] for name, frames in episodes[0].images.items()}
    request = {"observation/state": state, "prompt": "sweep the table"}
    request["observation/image"], request["observation/wrist_image"] = (images[name][::-1, ::-1] for name in cameras)
    reply = asyncio.run(Session(hosts[0].dialect).answer(hosts[0].live, request))
    assert reply["actions"].shape == (5, 3) and "warnings" not in reply and len(state) == 8
    np.testing.assert_array_equal(reply["actions"][0], dpdt.load(policy).act({"state": state} | images))
