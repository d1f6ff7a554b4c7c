"""The work of `dpdt adapt` and `dpdt record`: one agent, on one task."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

import gymnasium
import numpy as np

from data_prep.convert import convert
from dpdt.api import Agent
from dpdt.benchmarks.registry import SuiteChoice, build_suite, make_declared_env
from dpdt.benchmarks.suite import find_task
from dpdt.data.episodes import Episode
from dpdt.data.read_options import ReadOptions
from dpdt.data.reading import Store
from dpdt.errors import DpdtError
from dpdt.evaluation.measures import Case, action_error, predicted_actions
from dpdt.rollout import roll_out
from dpdt.seeding import seed_for


def open_env(agent: Agent, env: str, arguments: dict, render_mode: str | None = None) -> gymnasium.Env:
    """`env` is a Gymnasium id, or else a task of the suite that the agent was trained on."""
    if arguments or ":" in env or env in gymnasium.registry:
        return make_declared_env(env, {"": arguments}, "", render_mode)
    choice = SuiteChoice(**agent._policy.about["params"]["suite"])
    suite = build_suite(choice.model_copy(update={"tuning_tasks": (), "unseen": ()}), agent.tasks)
    if suite.make_env is None or suite.horizon is None:
        raise DpdtError(f"{env!r} is not a Gymnasium id, and the suite {suite.name} has no simulator")
    made = suite.make_env(find_task(env, suite.tasks), render_mode)
    return gymnasium.wrappers.TimeLimit(made, suite.horizon)


def read_episodes(agent: Agent, source: Path, options: ReadOptions) -> list[Episode]:
    with tempfile.TemporaryDirectory() as scratch:
        print(*convert(source, Path(scratch) / "task.zarr", options), sep="\n")
        store = Store(Path(scratch) / "task.zarr")
        if len(store.tasks) > 1:
            raise DpdtError(f"{source} holds {len(store.tasks)} tasks; give one task's files, or join them with --task")
        for field in ("observation_names", "action_names"):
            trained, given = agent._policy.about[field], getattr(store, field)
            if given != trained and sorted(given) == sorted(trained):
                raise DpdtError(f"{source} has its columns in another order than training did: {', '.join(trained)}")
        return [agent._checked(episode) for episode in store.load(store.tasks[0])]


def mean_return(
    agent: Agent, env: gymnasium.Env, episodes: int, seed: int, on_step: Callable[[int], None] | None = None
) -> float:
    returns = []
    for number in range(episodes):
        agent.reset()
        start = [("", seed_for("evaluation", seed, number))]
        returns.append(roll_out(agent._one_env(env), start, agent.act, on_step)[0].total_reward)
    return fmean(returns)


def mean_error(agent: Agent, episodes: Sequence[Episode]) -> float:
    policy = agent._policy
    case = Case("", policy, policy.conditioning(), policy.target_return)
    return fmean(action_error(predicted_actions(case, episode), episode) for episode in episodes)


def film(agent: Agent, env: gymnasium.Env, seed: int) -> tuple[list[np.ndarray], float]:
    frames: list = []
    try:
        total = mean_return(agent, env, 1, seed, lambda _: frames.append(env.render()))
    except gymnasium.error.DependencyNotInstalled as error:
        raise DpdtError(str(error)) from error
    return frames, total
