"""What happens to a log on its way from a robot. Where the columns change, the environment's do too."""

import itertools
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from dpdt.config.schema import SuiteChoice
from dpdt.data.episodes import Episode
from dpdt.envs.registry import build_suite
from tools.planted_faults import FAULTS, planted

SPOILS = {
    "noise": "noise of 1% of each column's spread on states and actions",
    "pause": "a pause of a tenth of each episode, in which the logger repeats a row",
    "constant": "a constant column",
    "units": "each state column scaled by 0.001 to 1,000, and shifted",
    "shuffled": "the state's columns in another order",
    "faults": "planted faults, of every kind in turn, in a fifth of the episodes",
}
NOISE = 0.01


def _columns(states: np.ndarray, how: str) -> np.ndarray:
    random, size = np.random.default_rng(0), states.shape[-1]
    if how == "constant":
        return np.insert(states, 1, 7.5, axis=-1)
    if how == "units":
        return (states + random.uniform(-2, 2, size)) * 10 ** random.uniform(-3, 3, size)
    return states[..., random.permutation(size)]


def spoiled(episodes: list[Episode], how: str) -> list[Episode]:
    random, changed = np.random.default_rng(0), []
    if how == "faults":
        chosen = random.choice(len(episodes), round(len(episodes) / 5), replace=False).tolist()
        return planted(episodes, dict(zip(chosen, itertools.cycle(FAULTS))), random)
    spreads = {name: np.vstack([getattr(e, name) for e in episodes]).std(0) for name in ("observations", "actions")}
    for episode in episodes:
        columns = {name: getattr(episode, name) for name in spreads}
        if how == "noise":
            columns = {
                name: each + NOISE * spreads[name] * random.normal(size=each.shape) for name, each in columns.items()
            }
        elif how == "pause":
            rows = np.sort(np.append(np.arange(len(episode)), [random.integers(len(episode))] * (len(episode) // 10)))
            columns = {name: values[rows] for name, values in columns.items()}
            columns["rewards"] = None if episode.rewards is None else episode.rewards[rows]
        else:
            columns["observations"] = _columns(episode.observations, how)
        changed.append(replace(episode, **columns, final_observation=None, extras={}))
    return changed


def spoiled_env(how: str, task: str, suite: str, **declared: Any) -> gymnasium.Env:
    inner = build_suite(SuiteChoice(name=suite, **declared), [task])
    env = inner.make_env(task)
    space = gymnasium.spaces.Box(-np.inf, np.inf, _columns(np.zeros(env.observation_space.shape), how).shape)
    return gymnasium.wrappers.TransformObservation(env, lambda state: _columns(state, how), space)
