"""What users hand to an agent, checked against its policy and put into one form."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np

from dpdt.benchmarks.registry import DEFAULT_HORIZON, make_declared_env
from dpdt.benchmarks.sensing import sensing
from dpdt.benchmarks.simulators import OneEnv
from dpdt.data.episodes import Episode, finite_rows
from dpdt.errors import DpdtError
from dpdt.model.spec import ModelSpec


def _rows(name: str, values: Any) -> np.ndarray:
    listed: Any = values if np.iterable(values) else [values]
    return finite_rows(name, listed)


def checked_states(spec: ModelSpec, seen: Any, *, steps: bool = False) -> tuple[np.ndarray, bool]:
    """Rows of whole states, and whether it was a single one. With `steps`, it is an episode's and never single."""
    if isinstance(seen, tuple) and len(seen) == 2 and isinstance(seen[1], dict):
        raise DpdtError("this is a pair of a state and an info, as `env.reset()` gives; pass the state alone")
    named: dict[str, Any] = dict(seen) if isinstance(seen, Mapping) else {"state": seen}
    if "state" not in named:
        raise DpdtError(f"give the state under the key 'state'; there are only {list(named)}")
    state = named.pop("state")
    states = _rows("the state", state)
    is_single = not steps and np.ndim(state) == 1
    columns = {"observations": states.T if is_single else states}
    for name in named.keys() & spec.sensors.keys():
        values = _rows(name, named[name])
        columns[name] = values.T if is_single else values
        if len(columns[name]) != len(columns["observations"]):
            raise DpdtError(f"there are {len(values)} rows of {name} for {len(columns['observations'])} states")
    return spec.side_by_side(columns), is_single


def checked_episodes(spec: ModelSpec, episodes: Any) -> list[Episode]:
    listed = list(episodes) if isinstance(episodes, Iterable) else [episodes]
    for episode in listed:
        if not isinstance(episode, Episode):
            raise DpdtError(f"episodes holds a {type(episode).__name__}; wrap each episode in `dpdt.Episode`")
        spec.side_by_side(episode.columns)
        if episode.actions.shape[1] != spec.action_dim:
            raise DpdtError(f"the policy has {spec.action_dim} action values, not {episode.actions.shape[1]}")
    return listed


def rows_to_reset(envs: Any, rows: int) -> np.ndarray:
    chosen = np.atleast_1d(envs)
    if chosen.dtype == bool and chosen.shape == (rows,):
        return np.flatnonzero(chosen)
    if chosen.ndim == 1 and chosen.dtype != bool and np.isin(chosen, range(-rows, rows)).all():
        return chosen.astype(int)
    raise DpdtError(f"{rows} episodes are running; list rows below {rows}, or give one true or false for each")


@contextmanager
def opened_env(env: Any) -> Iterator[gymnasium.Env | None]:
    """One that is made here, from its id, is also closed here."""
    if isinstance(env, str):
        with make_declared_env(env, {}, "") as made:
            yield made
    elif env is None or (not isinstance(env, type) and hasattr(env, "observation_space")):
        yield env
    else:
        raise DpdtError(f"env is a {type(env).__name__}; give a Gymnasium environment or its id")


def one_env(spec: ModelSpec, env: gymnasium.Env) -> OneEnv:
    shapes = env.observation_space.shape, env.action_space.shape
    if shapes != ((spec.observation_dim,), (spec.action_dim,)):
        raise DpdtError(
            f"the environment has states and actions of shapes {shapes}, "
            f"but the policy has {spec.observation_dim} and {spec.action_dim} values"
        )
    return OneEnv(sensing(env, spec.sensors), (env.spec and env.spec.max_episode_steps) or DEFAULT_HORIZON)
