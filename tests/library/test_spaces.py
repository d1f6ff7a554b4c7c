"""Environments and logs as Gymnasium has them: Dict observations, and discrete or mixed actions."""

import warnings
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import dpdt
from data_prep.convert import opened
from dpdt.api.validation import by_name
from dpdt.config.schema import ReadOptions, SuiteChoice
from dpdt.controller import Contract, Controller, fields_of, joined
from dpdt.data.episodes import Trajectories
from dpdt.data.robot import Kinds, describe
from dpdt.deploy.onnx_export import export_onnx
from dpdt.envs.spaces import as_vectors, discrete_dims
from dpdt.experiment.learners import default_learner
from dpdt.experiment.split import Split
from tests import toy
from tests.flows.test_host import client_of, serving
from tests.manual import blocks

pytestmark = pytest.mark.xdist_group("spaces")
# The numbers of the moves have no order: the mean of "left" and "right" is "up".
MOVES = np.array([[-1, 0], [0, 1], [1, 0], [0, -1]]) / 10
BRIEF = {"train.learner": "feedback", "train.teacher_steps": 200, "train.student_steps": 200, "evaluate.episodes": 20}


class Walk(gymnasium.Env):
    """Its parts are not in alphabetical order, which is that of a stored log."""

    observation_space = spaces.Dict([(key, spaces.Box(-9, 9, (2,))) for key in ("state", "Goal")])
    action_space = spaces.Discrete(4)

    def seen(self):
        return {"state": np.float32(self.place), "Goal": np.float32(self.goal)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        return self.seen(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.place = self.place + MOVES[action]
        done = bool(np.abs(self.place - self.goal).max() < 0.2)
        return self.seen(), float(done), done, False, {"success": done}


gymnasium.register("Walk-v0", f"{__name__}:Walk", max_episode_steps=60)


def play(env, act, seed):
    states, actions, rewards, ends = [env.reset(seed=seed)[0]], [], [], ()
    while not any(ends):
        actions.append(act(states[-1]))
        seen, reward, *ends, _ = env.step(actions[-1])
        states.append(seen), rewards.append(reward)
    return states, actions, rewards


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    """Two in five of the demonstrator's moves are random."""
    import minari
    from minari.data_collector import EpisodeBuffer

    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("minari")

    def noisy(seen):
        return random.integers(4) if random.random() < 0.4 else (MOVES @ (seen["Goal"] - seen["state"])).argmax()

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setenv("MINARI_DATASETS_PATH", str(folder))
        env, buffers = gymnasium.make("Walk-v0"), []
        for seed in range(150):
            states, actions, rewards = play(env, noisy, seed)
            parts, ends = {key: [each[key] for each in states] for key in states[0]}, np.array(rewards, bool)
            buffers.append(EpisodeBuffer(seed, None, None, parts, actions, rewards, list(ends), list(ends & False), {}))
        minari.create_dataset_from_buffers("walk-v0", buffers, env)
    names = {"folder": folder / "walk-v0", "env_id": "Walk-v0", "env": env, "minutes": 0.1}
    exec(blocks("docs/gymnasium.md")[0][2], names)
    return names["agent"]


@pytest.mark.slow
def test_a_minari_log_of_dicts_and_choices_trains_and_plays_with_no_wrapper(agent, caplog):
    assert "the actions' kinds are discrete" in agent.report.replace("&#39;", "'") and "Verdict: good" in agent.report
    assert np.mean([play(gymnasium.make("Walk-v0"), toy.seeded(agent).act, 500 + n)[2][-1] for n in range(20)]) >= 0.9
    assert "ignored" not in caplog.text
    envs = gymnasium.make_vec("Walk-v0", 3, vectorization_mode="sync")
    assert envs.action_space.contains(toy.seeded(agent).act(envs.reset(seed=0)[0]))


@pytest.mark.slow
def test_python_onnx_and_the_server_make_the_same_choices(agent, tmp_path):
    states = [Walk().reset(seed=seed)[0] for seed in range(8)]
    expected = [toy.seeded(agent).act(seen) for seen in states]
    assert len(set(expected)) > 2
    agent.save(tmp_path / "saved")
    export_onnx(agent.for_task(agent.tasks[0]).policy, tmp_path / "policy.onnx")
    controller = Controller(tmp_path / "policy.onnx")
    assert all(Walk.action_space.contains(controller.act(seen)) for seen in states)
    assert [controller.act(seen) for seen in states] == expected
    with serving(tmp_path / "saved") as hosted:
        client = client_of(hosted)
        replies = [client.infer({"state": seen, "reset": True})["actions"] for seen in states]
    assert [each.item() for each in replies] == expected and replies[0].dtype == np.int64


@pytest.mark.slow
def test_integer_episodes_in_memory_are_choices_and_adapt():
    random = np.random.default_rng(0)

    def episodes(turn):
        states = random.uniform(-1, 1, (6, 40, 2))
        return [dpdt.Episode(each, ((each @ MOVES.T).argmax(1) + turn) % 4) for each in states]

    settings = BRIEF | {"train.minutes": 0.001, "adapt.finetune.steps": 150}
    agent = dpdt.train({"plain": episodes(0), "turned": episodes(1)}, settings=settings)
    adapted = agent.adapt(episodes=episodes(2), how="finetune")
    for acting, turn in ((agent.for_task("plain"), 0), (agent.for_task("turned"), 1), (adapted, 2)):
        assert acting.act(8 * MOVES).tolist() == [(choice + turn) % 4 for choice in range(4)]
    assert toy.seeded(agent.adapt(how="online")).act([0.5, 0]) in range(4)


@pytest.mark.parametrize(("noise", "hold", "learner"), [(0, 1, "feedback"), (0.3, 1, "feedback"), (0.3, 6, "chunks")])
def test_choices_that_are_held_get_chunks_and_those_of_a_program_do_not(noise, hold, learner):
    random, episodes = np.random.default_rng(0), []
    for _ in range(40):
        places, choices = [random.uniform(-4, 4, 2)], []
        for step in range(36):
            if step % hold == 0:
                choice = random.integers(4) if random.random() < noise else (MOVES @ -places[-1].round()).argmax()
            places.append(places[-1] + MOVES[choice]), choices.append(choice)
        episodes.append(dpdt.Episode(places[:-1], choices))
    robot = describe([Trajectories.of(episodes)], (), ["move"], Kinds(actions=["*:discrete"]))
    assert default_learner(robot.actions) == learner


@pytest.mark.parametrize(
    ("spelled", "kind"), [("{}", "discrete"), (" +{}", "discrete"), ("{}.0", "discrete"), ("{}00", "switch")]
)
def test_a_column_of_small_integers_is_discrete(spelled, kind, tmp_path):
    rows = [f"{step / 7:.3f},{spelled.format(step * step % 3)},{int(step % 10 == 9)}" for step in range(30)]
    (tmp_path / "log.csv").write_text("\n".join(["obs,action,done", *rows]))
    with opened(tmp_path / "log.csv", ReadOptions()) as (store, _):
        assert Split(store, SuiteChoice(name="custom"), None).robot.actions[0].kind == kind


def test_mixed_actions_reach_the_environment_by_name():
    class Gripper(gymnasium.Env):
        observation_space = spaces.Discrete(3)
        action_space = spaces.Dict([("move", spaces.Box(-1, 1, (2,))), ("grip", spaces.Discrete(3, start=-1))])

        def step(self, action):
            assert self.action_space.contains(action)
            return 2, 0, False, False, action

    env = as_vectors(Gripper(), ["observation_0"], ["actions/grip", "actions/move_0", "actions/move_1"])
    assert discrete_dims(env.action_space).tolist() == [True, False, False]
    state, *_, taken = env.step(np.float32([-1.4, 0.5, -0.25]))
    assert (state.tolist(), taken["grip"], taken["move"].tolist()) == ([2], -1, [0.5, -0.25])
    with pytest.raises(dpdt.DpdtError, match="'action_0' is in none of the environment's parts: move, grip"):
        as_vectors(Gripper(), ["observation_0"], ["action_0", "action_1", "action_2"])


@given(st.lists(st.integers(1, 4), min_size=2, max_size=5), st.integers(0, 3), st.randoms())
def test_parts_are_joined_by_name_in_any_order_alone_or_in_a_batch(widths, rows, random):
    shape = (rows,) * bool(rows)
    parts = {f"part {n}": np.random.default_rng(n).normal(size=(*shape, width)) for n, width in enumerate(widths)}
    names = [f"obs/part_{n}" + f"_{index}" * (width > 1) for n, width in enumerate(widths) for index in range(width)]
    shuffled = dict(random.sample(list(parts.items()), len(parts)))
    np.testing.assert_allclose(joined(names, fields_of(shuffled)), np.concatenate(list(parts.values()), -1), rtol=1e-6)


def test_servo_ticks_stay_continuous_and_ros_names_and_a_whole_state_are_read_as_they_are():
    env = Walk()
    env.observation_space, env.action_space = spaces.Box(-1, 1, (2,)), spaces.Box(0, 4095, (2,), int)
    assert not discrete_dims(as_vectors(env, ["x", "y"], ["a", "b"]).action_space).any()
    contract = Contract(["/arm/x", "/arm/y"], ["a"], None, {}, [], [], [], [])
    assert contract.in_order({"/arm/y": 2, "/arm/x": 1}).tolist() == [1, 2]
    assert by_name(replace(contract, observation_names=["state_0", "state_1"]), {"state": [1, 2]}) is None
