"""What the server keeps, and whom it answers."""

import asyncio
import shutil
import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dpdt
from dpdt.data.reading import Store
from dpdt.data.recording import logs_in, read_log
from dpdt.deploy.policy_version import LoadedVersion, Version
from dpdt.deploy.recorder import Recorder
from dpdt.deploy.requests import Dialect
from dpdt.deploy.session import Session
from tests import arm, needs, toy
from tests.flows.helpers import processes_in, wait_for
from tests.flows.test_host import client_of, saved, serving

pytestmark = pytest.mark.xdist_group("host")
SHOWN = arm.sweeps(1, camera=True)[0]
FIXTURE = toy.ROOT / "tests/fixtures/recording_v1"


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    return LoadedVersion(Version.at(saved(arm.seeing(), tmp_path_factory.mktemp("arm") / "arm")), dpdt.load)


def at(row, **more):
    return {"state": SHOWN.observations[row], "top": SHOWN.images["top"][row], **more}


def talk(version, folder, requests, dialect=None):
    recorder = folder and Recorder(folder, version.contract)
    client = Session(dialect, recorder)
    replies = [asyncio.run(client.answer(version, request)) for request in requests]
    client.close(told=True)
    if recorder:
        recorder.writer.shutdown()
    return replies


def test_an_episode_is_kept_with_what_was_really_done(version, tmp_path, command):
    person, clipped = np.array([-1.2, 1.3, 2], np.float32), np.array([-1.4, 1.4, 3], np.float32)
    requests = [at(0), at(1, previous_action=clipped), at(2, intervention=True, action=person), at(20, intervention=1)]
    replies = talk(version, tmp_path, [*requests, at(21), {"success": True}, at(0), at(1, success=False)])
    first, second = dpdt.read_store(tmp_path)["sweep the table"]
    np.testing.assert_array_equal(first.actions[:3], [clipped, replies[1]["actions"][0], person])
    np.testing.assert_array_equal(first.images["top"][4], SHOWN.images["top"][21])
    assert (first.extras["intervention"].tolist(), first.extras["action_unknown"].tolist()) == (
        [0, 0, 1, 1, 0],
        [0, 0, 0, 1, 0],
    )
    assert "cannot be learned from" in replies[4]["warnings"][0]
    assert (first.success, second.success, len(second)) == (True, False, 2)
    # The policy goes on from where the person left the arm, and not from its own last action.
    assert np.abs(replies[4]["actions"][0, :2] - SHOWN.observations[21]).max() < 0.3
    assert f"Episodes by policy: {replies[0]['policy']} (2)" in command("convert", tmp_path, tmp_path.parent / "store")
    assert Store(tmp_path.parent / "store").load("sweep the table").success.tolist() == [1, 0]


def test_an_outcome_may_come_later_from_another_client_or_by_hand(version, tmp_path):
    name = talk(version, tmp_path, [at(0), at(1)])[0]["episode"]

    def outcome():
        return read_log(*logs_in(tmp_path)).episode.success

    assert outcome() is None
    talk(version, tmp_path, [{"episode": name, "success": False}])
    assert outcome() is False
    (tmp_path / f"{name}.outcome").write_bytes(b"\xef\xbb\xbf\r\n Success \r\n")
    assert outcome() is True
    (tmp_path / f"{name}.outcome").write_text("good")
    with pytest.raises(dpdt.DpdtError, match="write success or failure"):
        outcome()
    for wrong in ("../elsewhere", name[:-1] + "x", 3):
        with pytest.raises(dpdt.DpdtError, match="no recorded episode"):
            talk(version, tmp_path, [{"episode": wrong, "success": True}])


@given(st.floats(0, 1), st.integers(0, 9))
def test_a_log_that_is_cut_anywhere_keeps_its_whole_steps(tmp_path_factory, share, zeros):
    (whole,) = logs_in(FIXTURE)
    content, cut = whole.read_bytes(), tmp_path_factory.mktemp("cut") / whole.name
    cut.write_bytes(content[: int(share * len(content))] + bytes(zeros * (share in (0, 1))))
    if recorded := read_log(cut):
        np.testing.assert_array_equal(recorded.episode.observations, SHOWN.observations[: len(recorded.episode)])
    assert recorded or share < 0.6


def test_the_first_format_opens():
    ((episode,),) = dpdt.read_store(FIXTURE).values()
    assert (len(episode), episode.success, episode.images["top"][2].shape) == (3, True, (*arm.SHAPE, 3))


@pytest.mark.slow
def test_a_kill_loses_no_finished_episode_and_a_worse_candidate_is_withdrawn(tmp_path, command):
    live, worse = (saved(arm.untrained(arm.sweeps(count))[0], tmp_path / f"arm-{count}") for count in (3, 4))
    with serving(live, "--record", tmp_path / "kept", "--candidate", worse, "--share", 0.5) as hosted:
        client, policies = client_of(hosted), []
        good = client.get_server_metadata()["policy"]

        def is_withdrawn():
            for _ in range(10):
                policies.append(client.infer({"state": SHOWN.observations[0]})["policy"])
                client.infer({"success": policies[-1] == good})
            return len(set(policies)) == 2 and set(policies[-30:]) == {good}

        wait_for(is_withdrawn)
        wait_for(lambda: "The last candidate was worse" in hosted.log.read_text())
        wait_for(lambda: len(list((tmp_path / "kept").glob("*.outcome"))) == len(policies))
        client.infer({"state": SHOWN.observations[0], "success": False})
        for process in processes_in(live):
            process.send_signal(signal.SIGKILL)
    kept = dpdt.read_store(tmp_path / "kept")["sweep the table"]
    assert [each.success for each in kept if each.success is not None] == [each == good for each in policies]
    assert "the second is worse" in command("compare", live, worse, "--recording", tmp_path / "kept")


def test_openpis_example_clients_and_lerobots_names_are_answered(version):
    needs.openpi_client()
    from openpi_client import image_tools

    state, image = SHOWN.observations[3], image_tools.resize_with_pad(SHOWN.images["top"][3], 224, 224)
    droid = {"observation/joint_position": state[:1], "observation/gripper_position": state[1:]}
    lerobot = {"observation.state": state[:1], "observation.environment_state": state[1:]}
    clients = [
        (droid | {"observation/wrist_image_left": image}, {"top": ["observation/wrist_image_left"],
                                                          "state": ["joint_position", "gripper_position"]}),
        ({"observation/state": state, "observation/image": image, "prompt": "sweep the table"}, {"top": ["image"]}),
        ({"state": state, "images": {"cam_high": image.transpose(2, 0, 1)}}, {"top": ["cam_high"]}),
        (lerobot | {"observation.images.top": image}, {}),
    ]  # fmt: skip
    first, *others = (talk(version, None, [request], Dialect(names, 6, 4))[0] for request, names in clients)
    assert first["actions"].shape == (6, 3) and "warnings" not in first
    np.testing.assert_array_equal([reply["actions"] for reply in others], [first["actions"]] * 3)
    steps = np.abs(np.diff(first["actions"], axis=0))[:, :2]
    assert steps[0].any() and (steps <= version.agent.policy.guard.max_change[:2].numpy() + 1e-6).all()


def test_a_client_may_not_play_more_than_the_policy_plans(version, command):
    assert "the policy plans 4" in command("host", version.version.checkpoint, "--rows", 10, status=1)
    assert "every state" in command("host", "a", "--rows", 2, "--record", "b", status=1)


@pytest.mark.slow
def test_any_two_checkpoints_are_compared_on_the_same_starts(tmp_path, command):
    for task in ("goal-0", "goal-4"):
        dpdt.Agent(toy.trained("dpdt")).for_task(task).save(tmp_path / task)
    same, flags = shutil.copytree(tmp_path / "goal-0", tmp_path / "same"), ("--env", "ToyPoint-v0", "--episodes", 5)
    assert "the second is better" in command("compare", same, tmp_path / "goal-4", *flags, "--env-arg", "goal=2")
    assert "neither" in command("compare", same, tmp_path / "goal-0", *flags)
    dpdt.write_store(tmp_path / "shown", {"left": toy.demonstrations(-2, 4)})
    assert "the first is better" in command("compare", same, tmp_path / "goal-4", "--data", tmp_path / "shown")
