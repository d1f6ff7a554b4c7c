"""Goals from unlabelled play, in a U-shaped corridor whose ends no single episode joins."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import dpdt
from dpdt.api.validation import checked_episodes
from dpdt.controller import GOAL, Controller
from dpdt.data.episodes import Trajectories
from dpdt.data.goals import Goals, goals_of
from dpdt.deploy.onnx_export import export_onnx
from tests import toy
from tests.flows.test_host import client_of, serving

pytestmark = pytest.mark.xdist_group("goals")
CORNERS = np.array([[0, 2], [0, 0], [1, 0], [1, 2]])
NAMES = [f"observations/{part}_{n}" for part in ("achieved_goal", "desired_goal") for n in range(2)]
BRIEF = {"train.learner": "feedback", "train.teacher_steps": 500, "train.student_steps": 500, "evaluate.episodes": 20}


def along(distance):
    return np.array([np.interp(distance, [0, 2, 3, 5], CORNERS[:, axis]) for axis in range(2)])


class Corridor(gymnasium.Env):
    """The goal is at the other end, just behind the wall."""

    observation_space = spaces.Dict({key: spaces.Box(-1, 3, (2,)) for key in ("achieved_goal", "desired_goal")})
    action_space = spaces.Box(-1, 1, (2,))

    def seen(self):
        return {"achieved_goal": np.float32(self.place), "desired_goal": np.float32(self.goal)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.permutation([along(0.3), along(4.7)])
        return self.seen(), {}

    def step(self, action):
        for move in np.diag(0.05 * np.clip(action, -1, 1)):
            x, y = self.place + move
            if -0.2 < x < 1.2 and -0.2 < y < 2.2 and not (0.2 < x < 0.8 and y > 0.2):
                self.place = self.place + move
        done = bool(np.linalg.norm(self.place - self.goal) < 0.25)
        return self.seen(), float(done), done, False, {"success": done}


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=250)


def wandering(count=150):
    """Each episode goes a third of the corridor's length, whatever its desired goal is."""
    env, random, episodes = Corridor(), np.random.default_rng(0), []
    for seed in range(count):
        env.reset(seed=seed)
        way = random.uniform(-0.5, 5.5) + random.choice([-1, 1]) * np.arange(40) * 0.04
        env.place, states, actions = along(way[0]), [], []
        for distance in way:
            states.append([*env.place, *env.goal])
            actions.append(np.clip(10 * (along(distance) - env.place) + random.normal(0, 0.2, 2), -1, 1))
            env.step(actions[-1])
        episodes.append(dpdt.Episode(states, actions))
    return episodes


def arrives(act, seed):
    env = gymnasium.make("Corridor-v0")
    seen, ends = env.reset(seed=seed)[0], ()
    while not any(ends):
        seen, _, *ends, _ = env.step(np.float32(act(seen)))
    return ends[0]


@pytest.fixture(scope="module")
def agent():
    episodes = [dpdt.Episode(each.observations[:, :2], each.actions) for each in wandering()]
    return dpdt.train(episodes, settings=BRIEF | {"train.goal_dims": [0, 1]})


@pytest.mark.slow
def test_it_goes_round_the_wall_by_a_route_of_several_episodes(agent):
    assert "Verdict: cannot tell" in agent.report and "No outcome was read" not in agent.report
    for seed in range(4):
        assert arrives(lambda seen: agent.act(seen["achieved_goal"], goal=seen["desired_goal"]), seed)
        agent.reset()


@pytest.mark.slow
def test_python_onnx_and_the_server_take_the_same_goal_and_need_one(agent, tmp_path):
    agent.save(tmp_path / "saved")
    export_onnx(agent.policy, tmp_path / "policy.onnx")
    controller, state, goals = Controller(tmp_path / "policy.onnx"), along(2.5), np.array([along(0), along(5)])
    left, right = toy.seeded(agent).act([state, state], goal=goals)
    assert left[0] < 0 < right[0]
    np.testing.assert_allclose(controller.act(state, goal=goals[1]), right, atol=0.05)
    with serving(tmp_path / "saved") as hosted:
        reply = client_of(hosted).infer({"state": state, "goal": goals[0]})
    assert "warnings" not in reply
    np.testing.assert_allclose(reply["actions"][0], left, atol=0.05)
    for act in (toy.seeded(agent).act, controller.act):
        with pytest.raises(dpdt.DpdtError, match="needs a `goal`"):
            act(state)
        with pytest.raises(dpdt.DpdtError, match="a goal must be 2 numbers"):
            act(state, goal=1)


@pytest.mark.slow
def test_a_log_that_wanders_past_its_desired_goals_needs_no_setting(tmp_path):
    dpdt.write_store(tmp_path / "store", {"play": wandering()}, observation_names=NAMES)
    agent = dpdt.train(tmp_path / "store", settings=BRIEF | {"suites.custom.env_id": "Corridor-v0"})
    assert "relabelled by hindsight" in agent.report and "Verdict: good" in agent.report
    seen = {"achieved_goal": along(2.5), "desired_goal": along(0)}
    assert agent.act(seen)[0] < 0 < agent.act(seen, goal=along(5))[0]
    assert agent.act({"state": [*along(2.5), *along(0)], "goal": along(5)})[0] > 0


@pytest.mark.slow
def test_ordinary_episodes_are_given_the_goal_that_they_ended_at(agent):
    (played,) = wandering(1)
    plain = dpdt.Episode(played.observations[:, :2], played.actions)
    (checked,) = checked_episodes(agent.policy, [plain])
    assert (checked.extras[GOAL] == plain.observations[-1]).all()
    assert np.isfinite(agent.adapt(episodes=plain, settings={"steps": 1}).act([0, 1], goal=[0, 2])).all()


def test_demonstrations_that_reach_their_desired_goals_are_cloned_as_they_are():
    played = Trajectories.of(wandering(10))
    assert goals_of([played], NAMES, ()) == goals_of([played], NAMES, ["achieved_goal"]) == Goals([0, 1], [2, 3])
    assert goals_of([Goals([0, 1], [2, 3]).at_ends(played)], NAMES, ()) is None
    with pytest.raises(dpdt.DpdtError, match="goal_dims has 4, which is not in the state"):
        goals_of([played], NAMES, [4])


@given(st.lists(st.integers(1, 60), min_size=1, max_size=4), st.integers(0, 99))
def test_relabelled_episodes_stay_whole_and_each_step_has_a_goal_that_it_can_reach(lengths, seed):
    # The state counts the steps, with a gap between episodes.
    counts = [1000 * number + np.arange(length) for number, length in enumerate(lengths)]
    data = Trajectories.of(dpdt.Episode(each, each + 0.5, each) for each in counts)
    for number, copy in enumerate(Goals([0]).relabelled(data, np.random.default_rng(seed))):
        states, goals = copy.observations[:, 0], copy.extras[GOAL][:, 0]
        assert (states == counts[number % len(counts)]).all() and (copy.actions[:, 0] == states + 0.5).all()
        assert copy.rewards is None and np.isin(goals, data.observations).all()
        assert (goals // 1000 >= states // 1000).all()
