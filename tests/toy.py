"""A family of tasks that a tiny policy learns in a second: steer a point to a goal that it cannot see."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np

from dpdt.api.single_task import shipped
from dpdt.config.schema import BatchSettings, ModelSettings, Params, RewardSettings
from dpdt.config.yaml_file import read_yaml
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.robot import describe, pose_matrix
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows
from dpdt.experiment.params import method_settings
from dpdt.methods import METHODS
from dpdt.methods.fitting import PhaseRunner, describe_tasks, fit
from dpdt.methods.recipe import Setup
from dpdt.offline_rl.data_selection import DataSelection
from dpdt.policy.hardware import Hardware
from dpdt.policy.origin import Origin

ROOT = Path(__file__).resolve().parents[1]
PARAMS = Params(**read_yaml(ROOT / "params.yaml"))
GOALS = {f"goal-{index}": goal for index, goal in enumerate([-2.0, -1.0, 0.0, 1.0, 2.0])}
STEPS = 12
# Actions are not within +-1, as a robot's are not.
LIMIT = 30.0
CPU = Hardware()


class Point(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gymnasium.spaces.Box(-LIMIT, LIMIT, (1,), np.float32)

    def __init__(self, goal=0.0):
        self.goal = goal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-3, 3)
        return np.array([self.place, 1], np.float32), {}

    def step(self, action):
        self.place += float(action[0]) / 20
        return np.array([self.place, 1], np.float32), -abs(self.place - self.goal), False, False, {}


gymnasium.register("ToyPoint-v0", Point, max_episode_steps=STEPS)


def make_env(goal=0.0):
    return gymnasium.make("ToyPoint-v0", goal=goal)


def demonstrations(goal, count, seed=0, control=None):
    """`control` takes the place and a generator to an action; without one, the episodes are an expert's."""
    env, episodes = Point(goal), []
    for number in range(count):
        state, steps = env.reset(seed=1000 * seed + number)[0], []
        for _ in range(STEPS):
            meant = np.clip(control(state[:1], env.np_random) if control else 10 * (goal - state[:1]), -LIMIT, LIMIT)
            action = np.clip(meant + env.np_random.normal(0, 4), -LIMIT, LIMIT)
            following, reward, *_ = env.step(action)
            steps.append((state, action, reward, meant))
            state = following
        *columns, labels = map(np.array, zip(*steps, strict=True))
        episodes.append(Episode(*columns, final_observation=state, extras={"clean_actions": labels}))
    return episodes


def seeded(agent, seed=0):
    agent.reset(seed=seed)
    return agent


def unadapted(agent):
    """With the prompt that its tasks share, which an agent takes only when it is asked to."""
    return shipped(agent, shared=True)


def mean_return(agent, goal, seeds=range(4)):
    env, total = Point(goal), 0.0
    for seed in seeds:
        state, reward = env.reset(seed=seed)[0], None
        agent.reset(seed=seed)
        for _ in range(STEPS):
            state, reward, *_ = env.step(agent.act(state, reward))
            total += reward
    return total / len(seeds)


def make_setup(recipe=None, name="dpdt", steps=150, **model):
    recipe = recipe or METHODS[name]
    sizes = {"pretrained": False, "blocks": 2, "heads": 2, "width": 32, "context": 1, "io_hidden": 32}
    settings = method_settings(PARAMS, name, recipe)
    # A network this small wants higher rates than GPT-2's width does.
    rates = {key: max(value, 0.004) for key, value in settings if key.startswith("lr")}
    return Setup(
        list(GOALS),
        [TaskWindows(Trajectories.of(demonstrations(goal, 20))) for goal in GOALS.values()],
        Declared([-LIMIT], [LIMIT], return_scale=1000),
        ModelSettings(**PARAMS.model.model_dump() | sizes | model),
        BatchSettings(tasks=5, windows=8, accumulation=1),
        4,
        steps,
        settings.model_copy(update=rates),
    )


def train_method(name, steps=150, hardware=CPU, **model):
    method, setup = METHODS[name], make_setup(name=name, steps=steps, **model)
    if method.teachers:
        teachers = fit(method.teachers, make_setup(method.teachers, name, steps, **model), 0, hardware)
        setup = replace(setup, teachers=teachers.policy)
    else:
        setup = replace(setup, steps=2 * steps)
    policy = fit(method, setup, 0, hardware).policy
    describe_tasks(policy, setup, 0)
    policy.origin = Origin(name, observation_names=("place", "one"), action_names=("push",), suite={"name": "toy"})
    return policy


trained = cache(train_method)


def study(episodes_of, hardware=CPU, earlier=None, has_simulator=True, **settings):
    data = [TaskWindows(Trajectories.of(episodes_of(goal))) for goal in GOALS.values()]
    chosen = RewardSettings(**{"reward_steps": 400, "dynamics_steps": 200, "coach_steps": 60} | settings)
    selection = DataSelection(data, Declared([-LIMIT], [LIMIT]), chosen, 0, hardware, PhaseRunner(0), earlier)
    return selection.select(has_simulator=has_simulator)


def train_with_rewards(episodes_of, steps=200, hardware=CPU, **settings):
    """A policy with a prompt for each task, and what the study found."""
    found, recipe = study(episodes_of, hardware, **settings), METHODS["dpdt"].teachers
    setup = replace(make_setup(recipe, steps=steps), data=found.cloned)
    policy = fit(recipe, setup, 0, hardware).policy
    describe_tasks(policy, setup, 0, recorded=found.recorded)
    policy.origin = Origin("dpdt")
    for name, helper in found.helpers.items():
        setattr(policy, name, helper)
    return policy, found


def same_tensors(first, second):
    return first.keys() == second.keys() and all(value.equal(second[name]) for name, value in first.items())


def snapshot(module):
    return {name: value.clone() for name, value in module.state_dict().items()}


def poses_of(episodes):
    """(state, action): 1 where the action commands that dimension."""
    return pose_matrix(describe([Trajectories.of(episodes)]).actions, episodes[0].observations.shape[1])
