"""What stands between a policy and a robot."""

import logging
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import dpdt
from data_prep.formats import lerobot
from data_prep.formats.base import Reading
from dpdt.api.single_task import played
from dpdt.config.schema import ReadOptions
from dpdt.data.episodes import Episode
from dpdt.data.scaling import Declared
from dpdt.envs.registry import SuiteChoice, build_suite
from dpdt.policy.actor import Actor
from dpdt.policy.camera_check import FAULTS
from tests import arm, toy
from tests.toy import poses_of


def limits(episodes, **options):
    return arm.untrained(episodes, **options)[0].guard.max_change.numpy()


@pytest.mark.parametrize("model", [{}, {"context": 3}, {"relative_actions": True, "chunk": 4, "execute": 2}])
def test_positions_are_limited_from_the_pose_on_and_a_speed_is_not(model):
    policy, notices = arm.untrained(arm.sweeps(4), **model)
    limit = policy.guard.max_change.numpy()
    np.testing.assert_allclose(limit, [1.5 * 2 / 29, 1.5 / 29, np.inf], rtol=1e-3)
    assert [action.is_position for action in policy.spec.actions] == [True, True, False]
    assert "no limit on the change of action 2" in notices[1]
    policy.chunking.mean += 0.5
    for start in ([-1.5, 1.4], [0.2, 0.5], [1.0, 0.1]):
        agent = dpdt.Agent(policy)
        commands = [start, *(agent.act(state)[:2] for state in [start, [-1.5, 1.4], [0.5, 0.4], [-1, 1]])]
        assert (np.abs(np.diff(commands, axis=0)) / limit[:2]).max() == pytest.approx(1, abs=1e-3)


def test_the_user_may_limit_every_action():
    assert np.isfinite(limits(arm.sweeps(4), max_change="data")).all()
    assert limits(arm.sweeps(4), max_change=(1, 2, 3)).tolist() == [1, 2, 3]


@pytest.mark.parametrize(("episodes", "rows"), [(1, [7]), (5, [0]), (5, [29]), (5, [7, 8])])
def test_a_glitch_does_not_raise_the_limit(episodes, rows):
    clean, glitched = (arm.sweeps(episodes, steps=60 // episodes + 18) for _ in range(2))
    glitched[0].actions[rows, 0] += 1
    assert 0.99 < limits(glitched)[0] / limits(clean)[0] < (1.01 if episodes > 1 else 2)


def test_a_gripper_may_still_snap_shut():
    grip = (np.arange(200) > 100).astype(float)
    assert limits([Episode(np.append(0, grip[:-1]), grip)] * 2) >= [1]


def test_parked_joints_do_not_count_against_the_others():
    def parked(values):
        return np.hstack([values[:, :2], np.tile([0, 0, 0.3], (len(values), 1))])

    episodes = [Episode(parked(e.observations), parked(e.actions)) for e in arm.sweeps(3)]
    assert (poses_of(episodes) == np.eye(5)).all()
    assert 0 < limits(episodes)[4] < 0.01


def test_a_place_far_ahead_of_a_slow_robot_is_a_position():
    pairs, steps = np.random.default_rng(0).uniform(-1, 1, (8, 2)), np.arange(20)
    assert poses_of([Episode(goal + (start - goal) * 0.98**steps, goal + 0 * steps) for start, goal in pairs]).all()
    assert not poses_of([Episode(start + speed * steps / 50, speed + 0 * steps) for start, speed in pairs]).any()


def test_a_speed_that_the_state_measures_is_no_position():
    commands = np.sin(np.arange(200) / 10)
    speeds = np.append(0, commands[:-1])
    assert not poses_of([Episode(np.column_stack([speeds.cumsum() / 20, speeds]), commands)]).any()
    assert not poses_of(toy.demonstrations(1, 5)).any()
    circle = np.column_stack([np.sin(np.arange(200) / 10), np.cos(np.arange(200) / 10)])
    assert (poses_of([Episode(circle[:-1], circle[1:])]) == np.eye(2)).all()


def test_an_ignored_dimension_changes_no_action_and_its_position_is_still_limited():
    policy, notices = arm.untrained(arm.sweeps(4), declared=Declared(ignored_dims=[1]), relative_actions=True)
    first, second = (dpdt.Agent(policy).act([-1.5, hidden]) for hidden in (1.4, -900))
    assert first.tolist() == second.tolist() and policy.guard.max_change[1] < 0.1
    assert "reads no pose of action 1" in notices[-1]


@pytest.mark.parametrize("bad", [np.degrees([-1.3, 1.3]), [1e30, 1], [3.4e38, 1], [np.nan, 1], [1, -np.inf]])
@pytest.mark.parametrize("step", [0, 1, 3])
def test_a_bad_state_is_refused_at_once_and_leaves_no_trace(bad, step):
    policy, states = arm.untrained(arm.sweeps(2), context=3, chunk=4, execute=3, head="flow")[0], arm.sweeps(1)[0]
    harmed, spared = (toy.seeded(dpdt.Agent(policy)) for _ in range(2))
    for number, state in enumerate(states.observations[:7]):
        if number == step:
            with pytest.raises(dpdt.DpdtError, match=r"absurdly far|NaN or infinity"):
                harmed.act(bad)
        assert harmed.act(state).tolist() == spared.act(state).tolist()


def test_a_far_state_that_a_new_task_or_a_runaway_reaches_gets_an_action(caplog):
    random = np.random.default_rng(0)
    # A place, a narrow range of goals, an object that only trembles, and one that is absent.
    states = random.normal([0, 0.1, 0.02, 0], [0.5, 0.01, 1e-5, 0], (4, 30, 4))
    agent = dpdt.Agent(arm.untrained([Episode(each, random.normal(size=30)) for each in states])[0])
    with caplog.at_level(logging.WARNING):
        # The warning is not repeated in a later episode.
        agent.act([0, 0.9, 0.7, 3])
        assert agent.distance > 1
        agent.reset()
        actions = [agent.act([place, 0.9, 0.7, 3]) for place in range(0, 200, 5)]
    assert np.isfinite(actions).all() and agent.distance > 1000 and caplog.text.count("far from the training") == 1


@pytest.mark.slow
@pytest.mark.parametrize(("name", "calm"), [("cheetah_vel", 0.4), ("ml10", 0.3)])
def test_a_flailing_robot_in_an_unseen_task_is_never_refused(name, calm):
    suite, random = build_suite(SuiteChoice(name=name)), np.random.default_rng(0)

    def episode(task, strength, steps):
        with suite.make_env(task) as env:
            actions = strength * np.sign(random.normal(size=(steps // 4, *env.action_space.shape))).repeat(4, 0)
            return Episode(np.array([env.reset(seed=0)[0], *(env.step(each)[0] for each in actions[:-1])]), actions)

    agent = dpdt.Agent(arm.untrained([episode(suite.tasks[0], calm, 60) for _ in range(2)])[0])
    assert agent.policy.guard.max_change.isinf().all()
    for task in suite.unseen[:3]:
        agent.reset()
        assert np.isfinite([agent.act(state) for state in episode(task, 1, 100).observations]).all()
        assert agent.distance > 1


def test_in_a_batch_a_refusal_stops_its_own_row():
    policy, states = arm.untrained(arm.sweeps(2), context=2)[0], arm.sweeps(1)[0].observations
    stopping, plain = (
        Actor(policy, policy.conditioning(), policy.target_return[None], 2, stops=True) for _ in range(2)
    )
    for step, state in enumerate(states[:4]):
        actions = stopping.act(np.array([state * (1e30 if step == 1 else 1), state]))
        assert np.isnan(actions[0]).all() == (step > 0) and (actions[1] == plain.act(np.array([state] * 2))[1]).all()
    assert list(stopping.stopped) == [0] and "absurdly far" in stopping.stopped[0]


def test_a_mistyped_key_is_named_once(caplog):
    agent = dpdt.Agent(arm.untrained(arm.sweeps(2))[0])
    for _ in range(2):
        agent.act({"state": [-1.5, 1.4], "stat": 1})
    assert caplog.text.count("the key 'stat' is ignored; did you mean 'state'?") == 1


def test_padding_is_removed_where_the_shape_tells_and_else_refused():
    state, bare = [-1.0, 1.1], arm.image([-1.0, 1.1])

    def action(image):
        return dpdt.Agent(arm.seeing()).act({"state": state, "top": np.asarray(image)})

    np.testing.assert_allclose(action(ImageOps.pad(Image.fromarray(bare), (224, 224))), action(bare), atol=2e-3)
    with pytest.raises(dpdt.DpdtError, match="the camera top has black bars"):
        action(ImageOps.pad(Image.fromarray(bare[:12]), arm.SHAPE[::-1]))
    with pytest.raises(dpdt.DpdtError, match="is 1 x 1000000, but was 24 x 32"):
        action(np.zeros((1, 10**6, 3), np.uint8))


def test_a_still_or_creeping_robot_in_a_still_scene_is_not_frozen():
    agent, pose = dpdt.Agent(arm.seeing()), np.array([-1.0, 1.1])
    for step in range(3 * arm.RATE):
        agent.act({"state": pose + 1e-4 * step, "top": arm.image(pose)})
    with pytest.raises(dpdt.DpdtError, match="the camera top is frozen"):
        agent.act({"state": pose + 0.3, "top": arm.image(pose)})


def test_a_camera_that_never_shows_the_robot_is_not_frozen():
    episodes = [replace(e, images={"top": [arm.image([n, 0])] * len(e)}) for n, e in enumerate(arm.sweeps(2))]
    policy, notices = arm.untrained(episodes)
    agent = dpdt.Agent(policy)
    assert np.isfinite([agent.act({"state": s, "top": arm.image([0, 0])}) for s in episodes[0].observations]).all()
    assert "does not show the robot move" in notices[-1]


class Filmed(gymnasium.Env):
    """It replays a sweep before two cameras, and the second dies half way."""

    observation_space, action_space = (gymnasium.spaces.Box(-9, 9, (size,)) for size in (2, 3))
    states = arm.sweeps(1)[0].observations

    def reset(self, *, seed=None, options=None):
        self.steps = -1
        return self.step(None)[::4]

    def step(self, action):
        self.steps += 1
        image = arm.image(state := self.states[self.steps])
        return state, 0, False, self.steps == 20, {"top": image, "wrist": image * (self.steps < 10)}


def test_a_simulator_runs_two_learned_cameras_through_the_same_checks(caplog):
    episodes = [replace(e, images=dict.fromkeys(["top", "wrist"], e.images["top"])) for e in arm.sweeps(2, camera=True)]
    policy = arm.untrained(episodes, size=48)[0]
    (rollout,) = played(policy, Filmed(), 1, 0)
    assert rollout.episode.actions[:10].all() and "stopped: the camera wrist is faulty" in caplog.text
    assert policy.guard.landmarks.shape[1] == 2


def first_faults(check, camera, images, states):
    """At each step of (steps, rows, ...), each row's first of FAULTS, or -1. A refused step is forgotten."""
    memory, found = check.no_memory(images.shape[1]), []
    for image, state in zip(images, states, strict=True):
        faults, kept = check(camera, image, state, memory, 1)
        is_refused, first = torch.stack(faults).max(0)
        found.append(torch.where(is_refused, first, -1))
        memory[~is_refused, check.cameras.index(camera)] = kept[~is_refused]
    return torch.stack(found)


@pytest.mark.slow
def test_faulty_cameras_are_named_on_real_videos(reference_data):
    read = lerobot.read(reference_data / "lerobot/so101_cloth", Reading(ReadOptions()))
    episodes = [replace(e, images={name: np.asarray(frames) for name, frames in e.images.items()}) for _, e in read]
    # Episode 0, whose cam0 is black, is among those that the checks are fitted on.
    policy, fresh = arm.untrained(episodes[::2], rate=20, size=48)[0], episodes[1::2]
    check = policy.camera_check
    for camera in check.cameras:
        refused, named = [], []
        for episode in fresh:
            images = policy.image_encoder.resize_all(camera, episode.images[camera])
            states = torch.tensor(episode.observations)
            refused += (first_faults(check, camera, images[:, None], states[:, None]) >= 0).tolist()
            # Each fault begins at each second of the episode, and lasts for one.
            rows = torch.arange(20)[:, None] + torch.arange(0, len(episode) - 20, 20)
            faulty = {"is black": 0 * images[rows], "swapped": images[rows].flip(2), "frozen": images[rows[[0] * 20]]}
            for cause, shown in faulty.items():
                causes = first_faults(check, camera, shown, states[rows])
                named += [any(n >= 0 and cause in FAULTS[n] for n in each) for each in causes.T.tolist()]
        print(f"{camera}: {sum(named)} of {len(named)} faults named, {np.sum(refused)} of {len(refused)} steps refused")
        assert all(named) and np.mean(refused) < 0.002
    with pytest.raises(dpdt.DpdtError, match="the camera cam0 is black"):
        dpdt.Agent(policy).act(
            {"state": episodes[0].observations[0]} | {c: f[0] for c, f in episodes[0].images.items()}
        )
