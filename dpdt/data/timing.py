"""Slow recordings are played faster."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpdt.data.episodes import Episode, Trajectories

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


def outlast(tasks: Sequence[Trajectories], time_limit: int) -> bool:
    """Whether recordings end when their task is done, and that is too late for the simulator."""
    lengths = np.concatenate([task.episode_ends - task.episode_starts for task in tasks])
    return TOO_SLOW[0] < np.median(lengths) / time_limit < TOO_SLOW[1] and 2 * len(set(lengths)) > min(len(lengths), 10)
