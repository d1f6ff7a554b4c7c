"""Which of a task's episodes are kept back for measuring."""

import math
from collections.abc import Iterable
from dataclasses import replace

from dpdt.data.episodes import Episode


def divided(episodes: Iterable[Episode], share: float) -> tuple[list[Episode], list[Episode]]:
    """Those that may be used, and those held out, each numbered as its source numbers it.

    The first is used, the second held out, and then every `1 / share`-th, so later episodes never move an
    earlier one across. A repeated episode goes where its first copy went.
    """
    listed = list(episodes)
    numbers = {episode.number for episode in listed}
    # Files that each count from 0 leave only the order to go by.
    if None in numbers or len(numbers) < len(listed):
        listed = [replace(episode, number=place) for place, episode in enumerate(listed)]
    places: dict[bytes, int] = {}
    used: list[Episode] = []
    held: list[Episode] = []
    for episode in listed:
        place = places.setdefault(episode.digest(), len(places))
        is_held = place > 0 and math.ceil(place * share) > math.ceil((place - 1) * share)
        (held if is_held else used).append(episode)
    return used, held
