"""A recording, played faster."""

from dataclasses import replace

import numpy as np

from dpdt.data.episodes import Episode


def paced(episode: Episode, pace: int) -> Episode:
    """Each run of `pace` steps becomes one: its first state, its last action, and all its reward."""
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
