"""Presents any Gymnasium environment as one whose states and actions are vectors, in the order of the data."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dpdt.controller import GOAL, fields_of, joined, places_of
from dpdt.errors import DpdtError

DISCRETE = spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


class ActionVector(spaces.Box):
    """Holds the bounds of each action dimension, and marks the discrete ones."""

    def __init__(self, low: np.ndarray, high: np.ndarray, is_discrete: np.ndarray) -> None:
        super().__init__(low.astype(np.float32), high.astype(np.float32), dtype=np.float32)
        self.is_discrete = is_discrete.astype(bool)


def discrete_dims(space: spaces.Box) -> np.ndarray:
    return space.is_discrete if isinstance(space, ActionVector) else np.zeros(space.shape, bool)


def _built(space: gymnasium.Space, leaf: Callable[[Any], Any]) -> Any:
    """Returns a value of the space's structure, with `leaf(part)` for each of its parts in turn."""
    if isinstance(space, spaces.Dict):
        return {key: _built(part, leaf) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_built(part, leaf) for part in space)
    if not isinstance(space, (spaces.Box, *DISCRETE)):
        raise DpdtError(f"the environment has a space {space}; dpdt takes Box and discrete ones, in any Dict or Tuple")
    return leaf(space)


def _bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape), np.ones(space.shape)
    return space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1


def _vector(value: Any, names: Sequence[str]) -> np.ndarray:
    """Joins a value's parts by the data's names. A value of one part needs no names."""
    fields = fields_of(value)
    if len(fields) == 1:
        return np.ravel(*fields.values())
    if missing := [name for name, place in zip(names, places_of(names, fields), strict=True) if place is None]:
        raise DpdtError(
            f"the data's dimension {missing[0]!r} is in none of the environment's parts: {', '.join(fields)}; "
            "name the data's columns after them, or flatten the environment in the data's order"
        )
    return joined(names, fields)


def _goal_in(observation: Any) -> dict[str, Any]:
    return (
        {GOAL: observation["desired_goal"]} if isinstance(observation, dict) and "desired_goal" in observation else {}
    )


class _Vectors(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, state_names: Sequence[str], action_names: Sequence[str]) -> None:
        super().__init__(env)
        self._names, self._inner = state_names, env.action_space
        size = len(_vector(_built(env.observation_space, lambda part: _bounds(part)[0]), state_names))
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float32)

        def vector(leaf: Callable[[Any], Any]) -> np.ndarray:
            return _vector(_built(self._inner, leaf), action_names)

        self.action_space = ActionVector(
            vector(lambda part: _bounds(part)[0]),
            vector(lambda part: _bounds(part)[1]),
            vector(lambda part: np.full(part.shape, isinstance(part, DISCRETE))),
        )
        # Numbering the environment's own action values shows where each one lies in the vector.
        counts = iter(range(2**31))
        numbers = vector(lambda part: np.fromiter(counts, int, int(np.prod(part.shape))).reshape(part.shape))
        if len(numbers) < next(counts):
            raise DpdtError(f"the data has only {', '.join(action_names)} of the environment's actions {self._inner}")
        self._order = np.argsort(numbers)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return _vector(observation, self._names), _goal_in(observation) | info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict]:
        values: Iterator[float] = iter(action[self._order])

        def part_of(space: Any) -> Any:
            part = np.fromiter(values, float, int(np.prod(space.shape))).reshape(space.shape)
            return (part if space.dtype.kind == "f" else part.round().clip(*_bounds(space))).astype(space.dtype)[()]

        observation, reward, terminated, truncated, info = self.env.step(_built(self._inner, part_of))
        return _vector(observation, self._names), reward, terminated, truncated, _goal_in(observation) | info


def as_vectors(env: gymnasium.Env, state_names: Sequence[str], action_names: Sequence[str]) -> gymnasium.Env:
    """Returns the environment itself if its states and actions are continuous vectors already."""
    both = env.observation_space, env.action_space
    is_plain = all(isinstance(each, spaces.Box) and len(each.shape) == 1 for each in both)
    return env if is_plain and env.action_space.dtype.kind == "f" else _Vectors(env, state_names, action_names)  # type: ignore[union-attr]


def make_as_vectors(
    make_env: Callable[..., gymnasium.Env], state_names: Sequence[str], action_names: Sequence[str], *arguments: Any
) -> gymnasium.Env:
    return as_vectors(make_env(*arguments), state_names, action_names)
