"""What users hand to an agent, checked against its policy and put into one form."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from dpdt.data.episodes import Episode, finite_rows
from dpdt.envs.registry import DEFAULT_HORIZON, make_declared_env
from dpdt.envs.sensing import sensing
from dpdt.envs.simulators import OneEnv
from dpdt.errors import DpdtError
from dpdt.policy.encoders.vision import ImageEncoder
from dpdt.policy.policy import Policy
from dpdt.sensors import cameras_of, senses_of


def _rows(name: str, values: Any) -> np.ndarray:
    listed: Any = values if np.iterable(values) else [values]
    return finite_rows(name, listed)


def _looked_at(policy: Policy, pictures: Mapping[str, Any], *, is_single: bool = False) -> dict[str, np.ndarray]:
    if (eyes := policy.helper(ImageEncoder)) is None:
        return {}
    for camera in eyes.cameras:
        if camera not in pictures or not np.iterable(pictures[camera]) or not len(pictures[camera]):
            raise DpdtError(f"the policy sees through the camera {camera}; give its pictures under that name")
    return {
        column: eyes.look(camera, [pictures[camera]] if is_single else pictures[camera])
        for column, camera in eyes.columns.items()
    }


def checked_states(policy: Policy, seen: Any, *, steps: bool = False) -> tuple[np.ndarray, bool]:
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
    for name in named.keys() & policy.spec.sensors.keys():
        columns[name] = _rows(name, named[name]).T if is_single else _rows(name, named[name])
    pictures = named["images"] if isinstance(named.get("images"), Mapping) else named
    columns |= _looked_at(policy, pictures, is_single=is_single)
    for name, values in columns.items():
        if len(values) != len(columns["observations"]):
            raise DpdtError(f"there are {len(values)} rows of {name} for {len(columns['observations'])} states")
    return policy.spec.side_by_side(columns), is_single


def checked_episodes(policy: Policy, episodes: Any) -> list[Episode]:
    """With the columns that the policy makes of their pictures."""
    checked, spec, eyes = [], policy.spec, policy.helper(ImageEncoder)
    for episode in episodes if isinstance(episodes, Iterable) else [episodes]:
        if not isinstance(episode, Episode):
            raise DpdtError(f"episodes holds a {type(episode).__name__}; wrap each episode in `dpdt.Episode`")
        if eyes and not eyes.columns.keys() <= episode.extras.keys():
            episode = replace(episode, extras={**episode.extras, **_looked_at(policy, episode.images)})
        spec.side_by_side(episode.columns)
        if episode.actions.shape[1] != spec.action_dim:
            raise DpdtError(f"the policy has {spec.action_dim} action values, not {episode.actions.shape[1]}")
        checked.append(episode)
    return checked


def rows_to_reset(envs: Any, rows: int) -> np.ndarray:
    chosen = np.atleast_1d(envs)
    if chosen.dtype == bool and chosen.shape == (rows,):
        return np.flatnonzero(chosen)
    if chosen.ndim == 1 and chosen.dtype != bool and np.isin(chosen, range(-rows, rows)).all():
        return chosen.astype(int)
    raise DpdtError(f"{rows} episodes are running; list rows below {rows}, or give one true or false for each")


@contextmanager
def opened_env(policy: Policy, env: Any) -> Iterator[gymnasium.Env | None]:
    """One that is made here, from its id, is also closed here."""
    if isinstance(env, str):
        with make_declared_env(env, {}, "", "rgb_array" if cameras_of(policy) else None) as made:
            yield made
    elif env is None or (not isinstance(env, type) and hasattr(env, "observation_space")):
        yield env
    else:
        raise DpdtError(f"env is a {type(env).__name__}; give a Gymnasium environment or its id")


def one_env(policy: Policy, env: gymnasium.Env) -> OneEnv:
    spec, shapes = policy.spec, (env.observation_space.shape, env.action_space.shape)
    if shapes != ((spec.observation_dim,), (spec.action_dim,)):
        raise DpdtError(
            f"the environment has states and actions of shapes {shapes}, "
            f"but the policy has {spec.observation_dim} and {spec.action_dim} values"
        )
    return OneEnv(sensing(env, senses_of(policy)), (env.spec and env.spec.max_episode_steps) or DEFAULT_HORIZON)
