"""Which of a task's episodes are kept back for measuring."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import count

from dpdt.data.episodes import Episode


def places_of(episodes: Iterable[Episode], vacated: Collection[int] = ()) -> list[int]:
    """A repeated episode has the place of its first copy."""
    free, places = (place for place in count() if place not in vacated), dict[bytes, int]()
    digests = [episode.digest() for episode in episodes]
    for digest in digests:
        if digest not in places:
            places[digest] = next(free)
    return [places[digest] for digest in digests]


def divided(
    episodes: Iterable[Episode], share: float, vacated: Collection[int] = ()
) -> tuple[list[Episode], list[Episode]]:
    """Those that may be used, and those held out, each numbered as its source numbers it.

    The first is used, the second held out, and then every `1 / share`-th, so later episodes never move an
    earlier one across.
    """
    listed = list(episodes)
    numbers = {episode.number for episode in listed}
    # Files that each count from 0 leave only the order to go by.
    if None in numbers or len(numbers) < len(listed):
        listed = [replace(episode, number=place) for place, episode in enumerate(listed)]
    used: list[Episode] = []
    held: list[Episode] = []
    for episode, place in zip(listed, places_of(listed, vacated), strict=True):
        is_held = place > 0 and math.ceil(place * share) > math.ceil((place - 1) * share)
        (held if is_held else used).append(episode)
    return (used, held) if used else (held, [])
