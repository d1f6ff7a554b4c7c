"""The description of the robot, and all that reads it: the encoding of chunks, the memory, the guard and resampling."""

import json
import runpy
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dpdt
from data_prep.convert import convert
from data_prep.mixing import resampled
from dpdt.config.schema import ReadOptions, SuiteChoice
from dpdt.controller import Controller
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.memory import memories, next_memory
from dpdt.data.reading import Store
from dpdt.data.robot import Kinds, describe
from dpdt.data.rotations import wrapped
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows
from dpdt.deploy.onnx_export import export_onnx
from dpdt.experiment.split import Split
from tests import arm, toy

NAMES = ["x", "yaw", "dy", "grip"]


def mixed(seed=0, centre=180.0, count=4):
    """A position, an angle in degrees that the robot follows the short way, a delta, and a pulse."""
    random, episodes = np.random.default_rng(seed), []
    for _ in range(count):
        targets = np.linspace([0, centre - 40], [1, centre + 40], 40) + random.normal(0, [0.01, 0.5], (40, 2))
        poses, moves = [targets[0]], random.normal(0, 0.1, 40)
        for target in targets[:-1]:
            poses.append(poses[-1] + 0.5 * (target - poses[-1]))
        states, pulses = np.column_stack([poses, moves.cumsum() - moves]), np.arange(40) == random.integers(5, 35)
        actions = np.column_stack([targets, moves, pulses])
        episodes.append(Episode(wrapped(states, np.array([0, 360, 0])), wrapped(actions, np.array([0, 360, 0, 0]))))
    return episodes


def kinds_of(episodes, names=(), stated=()):
    return [action.kind for action in describe([Trajectories.of(episodes)], (), names, Kinds((), stated)).actions]


def test_the_data_shows_each_kind():
    assert kinds_of(mixed()) == ["position", "angle", "delta", "switch"]
    speeds = [replace(each, actions=each.actions[:, 2:3] * 20) for each in mixed()]
    assert kinds_of(speeds) == ["velocity"] and kinds_of(arm.pushed()) == ["force"]


def test_the_user_comes_before_the_names_and_the_names_before_the_data():
    names = ["action.x_torque", "action.yaw", "action.y", "action.grip"]
    assert kinds_of(mixed(), names)[0] == "force"
    assert kinds_of(mixed(), names, ["*:force", "X_torque:Position", "3:switch"]) == [
        "position", "force", "force", "switch",
    ]  # fmt: skip


def test_a_number_counts_from_0_even_where_the_names_count_from_1():
    assert kinds_of(mixed(), [f"joint_{n}" for n in range(1, 5)], ["1:force"])[:2] == ["position", "force"]


@pytest.mark.parametrize(("entry", "words"), [("grip:swich", "switch"), ("grap:switch", "grip"), ("delta", "NAME:")])
def test_a_wrong_entry_is_refused_with_the_nearest_choice(entry, words):
    with pytest.raises(dpdt.DpdtError, match=words):
        kinds_of(mixed(), NAMES, [entry])


def test_small_turns_beside_a_gripper_are_no_quaternion_and_reach_training_as_recorded(tmp_path):
    random = np.random.default_rng(0)
    actions = np.column_stack([random.normal(0, 0.03, (60, 3)), np.where(np.arange(60) < 30, -1, 1)])
    dpdt.write_store(tmp_path / "store", {"a": [episode := Episode(random.normal(size=(60, 2)), actions)]})
    split = Split(Store(tmp_path / "store"), SuiteChoice(name="custom", unseen=()), None)
    assert split.robot.actions[3].levels == (-1, 1) and (split.usable("a").actions == episode.actions).all()


def test_a_named_quaternion_that_flips_is_learned_with_one_sign():
    angles, signs = np.linspace(0.2, 1, 60), np.where(np.arange(60) % 20 < 5, -1, 1)[:, None]
    turns = np.column_stack([np.cos(angles), 0.6 * np.sin(angles), 0.8 * np.sin(angles), 0 * angles])
    episodes = [Episode(angles, signs * turns)]
    assert kinds_of(episodes, ["qw", "qx", "qy", "qz"]) == ["quaternion"] * 4 and "quaternion" not in kinds_of(episodes)


@given(st.integers(0, 99), st.sampled_from([0.0, 170.0, 180.0]), st.booleans())
def test_every_encoded_chunk_decodes_to_the_recorded_actions(seed, centre, is_relative):
    episodes = mixed(seed, centre, 2)
    policy = arm.untrained(episodes, chunk=6, relative_actions=is_relative)[0]
    windows = policy.draw([TaskWindows(Trajectories.of(episodes))], np.random.default_rng(seed), 50)
    misses = policy.chunks(policy.targets(windows), windows.observations) - windows.chunks
    assert wrapped(misses, torch.tensor([0, 360, 0, 0])).abs().max() < 1e-2 and not misses[..., 3].any()


def test_choices_decode_as_recorded_and_a_tap_of_unsure_timing_is_not_averaged_away():
    episodes = [Episode(np.linspace(0, 1, 12), 3 * (np.arange(12) == step)) for step in range(1, 6)]
    data = [TaskWindows(Trajectories.of(episodes))]
    robot = describe([data[0].data], (), ["key"], Kinds(actions=["key:discrete"]))
    policy = arm.untrained(episodes, declared=Declared(robot=robot), chunk=8)[0]
    windows = policy.draw(data, np.random.default_rng(0), 300)
    targets, are_first = policy.targets(windows), windows.observations[..., 0] == 0
    assert (policy.chunks(targets, windows.observations) == windows.chunks).all()
    averaged = policy.chunks(targets[are_first].mean(0, keepdim=True), windows.observations[are_first][:1])
    assert sorted(averaged.flatten().tolist()) == [0] * 7 + [3]


def test_the_seam_changes_neither_the_targets_nor_the_limit():
    found = []
    for centre in (0.0, 180.0):
        policy = arm.untrained(episodes := mixed(centre=centre), chunk=4, relative_actions=True)[0]
        windows = policy.draw([TaskWindows(Trajectories.of(episodes))], np.random.default_rng(0), 50)
        found.append((policy.targets(windows), policy.guard.max_change[:2]))
    torch.testing.assert_close(*found, atol=0.02, rtol=0)
    limited = policy.guard.limited(torch.tensor([0, -150.0, 0, 0]), torch.tensor([0, 179.0, 0, 0]))
    assert float(limited[1]) == pytest.approx(179 + float(policy.guard.max_change[1]) - 360, abs=1e-3)


@given(st.integers(0, 99), st.integers(1, 300))
def test_the_memory_of_a_recording_is_the_one_that_acting_builds(seed, steps):
    states, actions = (np.random.default_rng(seed).normal(size=(steps, n)).astype(np.float32) for n in (2, 3))
    whole = torch.from_numpy(memories(states, actions))
    stepped = next_memory(whole[:-1], *map(torch.from_numpy, (np.diff(states, axis=0), actions[:-1])))
    assert not whole[0].any() and torch.allclose(stepped, whole[1:], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("heads", [0, 2])
def test_onnx_remembers_and_wraps_as_the_agent_does_under_either_controller(heads, tmp_path):
    model = {"heads": heads, "context": 3, "chunk": 4, "execute": 2, "relative_actions": True, "memory": True}
    policy = arm.untrained(mixed(), **model)[0]
    for parameter in policy.head.parameters():
        parameter.normal_(std=0.2)
    export_onnx(policy, path := tmp_path / "arm.onnx")
    dpdt.Agent(policy).save(tmp_path / "saved")
    pasted = runpy.run_path(toy.ROOT / "tests/fixtures/release_0.3/control.py_")["Controller"]
    actors = dpdt.load(tmp_path / "saved", precision="fp32"), Controller(path), pasted(path)
    ours, *others = (np.array([each.act(state) for state in mixed(1)[0].observations]) for each in actors)
    assert all(np.abs(wrapped(each - ours, np.array([0, 360, 0, 0]))).max() < 0.01 for each in others)


@given(st.integers(0, 99), st.sampled_from([7.0, 10.0, 15.0, 45.0]))
def test_resampled_deltas_add_up_and_no_pulse_is_lost(seed, rate):
    (episode,) = mixed(seed, count=1)
    actions = resampled(episode, 30, rate, describe([Trajectories.of([episode])])).actions
    assert actions[:, 2].sum() == pytest.approx(episode.actions[:, 2].sum(), abs=1e-4)
    assert set(actions[:, 3]) == {0, 1} and np.abs(actions[:, 1]).min() > 130


def test_robomimics_controller_gives_kinds_and_the_last_action_is_no_state(tmp_path):
    random, controller = np.random.default_rng(0), {"controller_configs": {"type": "OSC_POSE", "control_delta": True}}
    with h5py.File(tmp_path / "log.hdf5", "w") as file:
        for key, size in {"actions": 7, "obs/actions": 7, "obs/eef_pos": 3, "obs/datagen_info/target": 3}.items():
            file[f"data/demo_0/{key}"] = random.normal(size=(20, size))
        file["data"].attrs["env_args"] = json.dumps({"env_kwargs": controller})
    said = convert([tmp_path / "log.hdf5"], tmp_path / "store", ReadOptions(action_kinds=["5:velocity"]))
    split = Split(store := Store(tmp_path / "store"), SuiteChoice(name="custom", unseen=()), None)
    assert len(store.observation_names) == 3 and any("Left out" in line and "obs/actions" in line for line in said)
    assert [action.kind for action in split.robot.actions] == ["delta"] * 5 + ["velocity", "force"]


@pytest.mark.parametrize("options", [{"reward_key": "Cost"}, {"cost_key": "fuel"}])
def test_a_cost_is_stored_as_a_negative_reward(options, tmp_path):
    (tmp_path / "log.csv").write_text("episode,obs,action,cost,fuel\n0,1,0.2,3,3\n0,2,0.1,4,4\n")
    convert([tmp_path / "log.csv"], tmp_path / "store", ReadOptions(**options))
    assert Store(tmp_path / "store").load("log").rewards.tolist() == [-3, -4]
