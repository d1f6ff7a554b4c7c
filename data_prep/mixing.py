"""Aligns one source's episodes with the others: reorders dimensions by name, resamples, and applies weights."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from data_prep.text import plain
from dpdt.data.columns import SOURCE_WEIGHT
from dpdt.data.episodes import Episode
from dpdt.data.robot import Action, Robot

# What a format puts around a dimension's own name.
ROLE = re.compile(r"^(?:(?:observations?|obs|states?|actions?|act)[._/])+|[._]pos$")
# A change in one step of this share of an episode's range is a wrap or a switch, with no values between.
LEAP = 0.5


def own_name(name: str) -> str:
    return ROLE.sub("", plain(name))


def order_by_name(found: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Returns the index in `found` of each wanted dimension, or None unless both list the same dimensions."""
    for key in (str, own_name):
        places = {key(name): place for place, name in enumerate(found)}
        if len(places) == len(found) and sorted(places) == sorted(map(key, wanted)):
            return [places[key(name)] for name in wanted]
    return None


def reordered(episode: Episode, states: Sequence[int] | None, actions: Sequence[int] | None) -> Episode:
    if states and list(states) != sorted(states):
        final = None if episode.final_observation is None else episode.final_observation[list(states)]
        episode = replace(episode, observations=episode.observations[:, states], final_observation=final)
    if actions and list(actions) != sorted(actions):
        extras = {name: rows[:, actions] if name == "clean_actions" else rows for name, rows in episode.extras.items()}
        episode = replace(episode, actions=episode.actions[:, actions], extras=extras)
    return episode


def _at(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    places = places.clip(0, len(values) - 1)
    before, shares = values[places.astype(int)], (places % 1)[:, None]
    changes = values[np.ceil(places).astype(int)] - before
    return before + changes * np.where(np.abs(changes) > LEAP * np.ptp(values, axis=0), shares.round(), shares)


def _summed(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Sums the per-step values between each pair of consecutive bounds, which may be fractional."""
    return np.diff(np.interp(bounds, np.arange(len(values) + 1), np.append(0, values.cumsum(dtype=np.float64))))


def _switched(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Picks in each interval the value that differs most from the previous pick, so that no pulse is lost."""
    firsts = bounds.round().astype(int).clip(max=len(values))
    chosen = [values[0]]
    for first, stop in pairwise(firsts):
        within = values[min(first, len(values) - 1) : max(stop, first + 1)]
        chosen.append(within[np.abs(within - chosen[-1]).argmax()])
    return np.array(chosen[1:])


def _resampled_actions(values: np.ndarray, actions: Sequence[Action], bounds: np.ndarray, stride: float) -> np.ndarray:
    found = _at(values, bounds[:-1] + (stride - 1) / 2)
    for dim, action in enumerate(actions):
        if action.kind == "delta":
            found[:, dim] = _summed(values[:, dim], bounds)
        elif action.kind in ("switch", "discrete"):
            found[:, dim] = _switched(values[:, dim], bounds)
        elif action.kind in ("velocity", "force"):
            found[:, dim] = _summed(values[:, dim], bounds) / np.diff(bounds)
    return found


def resampled(episode: Episode, rate: float, wanted: float, robot: Robot) -> Episode:
    """Resamples an episode from `rate` to `wanted` Hz. A new step has the state at its start and its share of reward.

    Its action is a position's value at mid-step, a delta's sum, a velocity's or force's mean, or a switch's change.
    """
    stride = rate / wanted
    starts = stride * np.arange(max(1, round(len(episode) / stride)))
    bounds, nearest = np.append(starts, len(episode)), starts.round().astype(int).clip(max=len(episode) - 1)
    by_kind = partial(_resampled_actions, actions=robot.actions, bounds=bounds, stride=stride)
    return replace(
        episode,
        observations=_at(episode.observations, starts),
        actions=by_kind(episode.actions),
        rewards=None if episode.rewards is None else _summed(episode.rewards, bounds),
        extras={n: by_kind(rows) if n == "clean_actions" else rows[nearest] for n, rows in episode.extras.items()},
        images={name: frames.picked(nearest) for name, frames in episode.images.items()},
    )


def weighted(episode: Episode, weight: float) -> Episode:
    own = episode.extras.get(SOURCE_WEIGHT, np.ones(len(episode)))
    return replace(episode, extras={**episode.extras, SOURCE_WEIGHT: weight * own})
