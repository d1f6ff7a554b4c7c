"""Changes to when recorded things happen: pauses are cut, and slow recordings are played faster."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpdt.data.columns import is_sensed
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.poses import setpoints

# A move below this share of a brisk step is none. A hand that commands positions trembles, so it is given more.
STILL, STILL_HAND, BRISK = 0.02, 0.25, 0.9
SHORTEST_PAUSE = 3
# An episode comes home if it ends within this share of its farthest way, and settles below this share of its speed.
HOME, SETTLING = 0.25, 0.5
# Of a simulator's time limit: the usual lengths of recordings that are played at FAST.
TOO_SLOW, FAST = (1.1, 2.5), 2


def paced(episode: Episode, pace: int) -> Episode:
    """Played faster: each run of `pace` steps becomes its first state, its last action, and all its reward."""
    firsts = np.arange(0, len(episode), pace)
    lasts = np.minimum(firsts + pace, len(episode)) - 1
    return replace(
        episode,
        observations=episode.observations[firsts],
        actions=episode.actions[lasts],
        rewards=None if episode.rewards is None else np.add.reduceat(episode.rewards, firsts),
        extras={name: values[lasts if name == "clean_actions" else firsts] for name, values in episode.extras.items()},
        images={name: frames[::pace] for name, frames in episode.images.items()},
    )


def _at_rows(data: Trajectories, rows: Sequence[np.ndarray]) -> Trajectories:
    """These rows of each episode, with no images. Rewards add up to the next row that is kept."""
    kept = np.concatenate([start + each for start, each in zip(data.episode_starts, rows, strict=True)])
    if len(kept) == len(data.actions):
        return data
    columns = {name: values[kept] for name, values in data.columns.items()}
    if data.rewards is not None:
        rewards = np.split(data.rewards, data.episode_ends[:-1])
        columns["rewards"] = np.concatenate(list(map(np.add.reduceat, rewards, rows)))
    return replace(data, columns=columns, episode_ends=np.cumsum(list(map(len, rows))), images={})


def pace_for(tasks: Sequence[Trajectories], time_limit: int) -> int:
    """Above 1 where recordings end when the task is done, and that is too late. Only positions can be played faster."""
    lengths = np.concatenate([task.episode_ends - task.episode_starts for task in tasks])
    is_late = TOO_SLOW[0] < np.median(lengths) / time_limit < TOO_SLOW[1] and 2 * len(set(lengths)) > min(
        len(lengths), 10
    )
    return FAST if is_late and setpoints(tasks)[0].any() else 1


def _still_move(values: np.ndarray, share: float) -> np.ndarray:
    """For each dimension, the move below which there is none. One that only jitters never moves."""
    spread, moves = values.std(0), np.diff(values, axis=0)
    unit = np.where(spread > moves.std(0), spread, np.inf)
    moves /= unit
    return unit * max(share * np.quantile(np.abs(moves, out=moves).max(1), BRISK), 1e-6)


def _unpaused(columns: Sequence[np.ndarray], pose_dims: Sequence[int]) -> np.ndarray:
    """The rows to keep of one episode, from its states, actions and other senses in units of a still move."""
    states, actions, *others = columns
    world = np.column_stack([np.delete(states, list(pose_dims), axis=1), *others])
    everything, kept, stop = np.column_stack(columns), np.ones(len(states), bool), 0
    for start in np.flatnonzero(np.abs(everything[SHORTEST_PAUSE - 1 :] - everything[: 1 - SHORTEST_PAUSE]).max(1) < 1):
        if start < stop:
            continue
        stop = int(start) + 1
        while stop < len(kept) and np.abs(everything[stop] - everything[start]).max() < 1:
            stop += 1
        if stop == len(kept):
            kept[start + 1 :] = not len(pose_dims)
        elif stop - start >= SHORTEST_PAUSE and np.abs(world[stop] - world[start]).max(initial=0) < 1:
            kept[start:stop] = np.abs(actions[stop] - actions[start]).max() < 1 / 2
    return np.flatnonzero(kept)


def without_pauses(data: Trajectories, pose_dims: Sequence[int] = ()) -> Trajectories:
    """Cuts each pause that ends with a new action in an unchanged world: a policy could not tell when to end it.

    A wait that the world ends stays. Where actions command the positions `pose_dims`, the rest at an episode's end is
    cut too: it is often where the next episode starts, and would teach the policy never to.
    """
    if len(data.actions) == len(data):
        return data
    own = [data.observations, data.columns.get("clean_actions", data.actions)]
    others = [v.reshape(len(v), -1) for name, v in data.columns.items() if is_sensed(name) and name != "observations"]
    scales = [(each, _still_move(each, STILL_HAND if len(pose_dims) else STILL)) for each in own]
    scales += [(each, _still_move(each, 1)) for each in others]
    # An episode at a time, since copies of a large log's camera features would outweigh all else.
    rows = [
        _unpaused([values[start:end] / still for values, still in scales], pose_dims)
        for start, end in zip(data.episode_starts, data.episode_ends, strict=True)
    ]
    return _at_rows(data, rows)


def without_settling(data: Trajectories, pose_dims: Sequence[int]) -> Trajectories:
    """Where half of the episodes come home, cuts the slow last steps, which look like the start and say to stay."""
    if not len(pose_dims):
        return data
    spread = data.observations.std(0).clip(min=1e-9)
    ways = [np.linalg.norm((each.observations - each.observations[0]) / spread, axis=1) for each in data]
    if np.mean([way[-1] < HOME * way.max() for way in ways]) < 1 / 2:
        return data

    def moving(episode: Episode) -> np.ndarray:
        poses = episode.observations[:, pose_dims]
        speeds = np.abs(np.diff(poses, axis=0, prepend=poses[:1])).sum(1)
        return np.arange(np.flatnonzero(speeds >= SETTLING * speeds.mean())[-1] + 1)

    return _at_rows(data, list(map(moving, data)))
