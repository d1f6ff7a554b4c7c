"""Chooses which of a task's episodes are held out for evaluation, by a hash of each episode's content."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from dpdt.data.episodes import Episode

# The share that is held out, where none is given.
HELD_OUT = 0.25


def short_digest(episode: Episode) -> str:
    return episode.digest().hex()[:12]


def _draw(episode: Episode) -> float:
    return int.from_bytes(hashlib.sha256(episode.digest()).digest()[:8]) / 2**64


def divided(episodes: Iterable[Episode], share: float) -> tuple[list[Episode], list[Episode]]:
    """Splits the episodes into those that may be used and those held out, each numbered as in its source.

    By chance a side could be empty, so at least one episode is held out, and at most the larger of half and `share`.
    """
    listed = list(episodes)
    numbers = {episode.number for episode in listed}
    # Files that each count from 0 leave only the order to go by.
    if None in numbers or len(numbers) < len(listed):
        listed = [replace(episode, number=place) for place, episode in enumerate(listed)]
    # Imitating a failure well is no merit, so no failure is held out while there are other episodes.
    has_others = any(episode.success is not False for episode in listed)
    draws = [1 if has_others and episode.success is False else _draw(episode) for episode in listed]
    ordered = sorted(set(draws) - {1})
    count = min(max(1, sum(draw < share for draw in ordered)), int(max(0.5, share) * len(ordered)))
    sides = [[e for e, draw in zip(listed, draws, strict=True) if (draw < ordered[count]) == held] for held in (0, 1)]
    return sides[0], sides[1]
