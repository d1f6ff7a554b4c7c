"""Speeds up recordings that are too slow for a simulator's time limit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dpdt.data.columns import MARKS
from dpdt.data.episodes import Episode, Trajectories, as_fields

# Recordings whose median length is in this range, in multiples of the time limit, are played FAST times as fast.
TOO_SLOW, FAST = (1.1, 2.5), 2
# These columns describe the action, so they are taken from its step.
OF_ACTIONS = ("actions", "clean_actions", *MARKS)


def paced(episode: Episode, pace: int) -> Episode:
    """Speeds up an episode: each run of `pace` steps becomes its first state, its last action and its total reward."""
    firsts = np.arange(0, len(episode), pace)
    lasts = np.minimum(firsts + pace, len(episode)) - 1
    columns = {name: values[lasts if name in OF_ACTIONS else firsts] for name, values in episode.columns.items()}
    if episode.rewards is not None:
        columns["rewards"] = np.add.reduceat(episode.rewards, firsts)
    return replace(episode, **as_fields(columns), images={name: each[::pace] for name, each in episode.images.items()})


def outlast(tasks: Sequence[Trajectories], time_limit: int) -> bool:
    """Returns whether the recordings end when their task is done, and that is too late for the simulator."""
    lengths = np.concatenate([task.episode_ends - task.episode_starts for task in tasks])
    return TOO_SLOW[0] < np.median(lengths) / time_limit < TOO_SLOW[1] and 2 * len(set(lengths)) > min(len(lengths), 10)
