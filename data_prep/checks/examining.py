"""Runs every check on a recording, and gives the episodes that it becomes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from data_prep.checks.clock import RESTART, breaks, rate_of, usual_tick
from data_prep.checks.echo import ECHO, echoes_state
from data_prep.checks.idle import IDLE, idle_steps
from data_prep.checks.jumps import JUMP, jumps
from data_prep.formats.base import Reading
from data_prep.formats.outcomes import outcome
from dpdt.data.episodes import Episode


def examined(
    episode: Episode, times: np.ndarray | None, success: np.ndarray, name: str, row: int, reading: Reading
) -> Iterator[Episode]:
    """`success` has a mark a step, and `row` is the number of rows before it."""
    cuts = {}
    if times is not None and (tick := usual_tick(times)):
        cuts = breaks(times, tick)
        if rate := rate_of(tick):
            reading.stated.setdefault("rate", rate)
    for place, fault in cuts.items():
        reading.found(fault, f"{name} after row {row + place:,}")
        reading.endings["at a break in time"] += 1
    # The parts round a gap share their outcome; a clock that starts again begins another attempt.
    attempts = np.searchsorted([place for place in cuts if cuts[place] == RESTART], range(len(episode)), side="right")
    for start, stop in pairwise([0, *cuts, len(episode)]):
        part = episode.part(start, stop) if cuts else episode
        if (succeeded := outcome(success[attempts == attempts[start]])) is not None:
            part = replace(part, success=succeeded)
        for place in jumps(part.observations):
            reading.found(JUMP, f"{name} after row {row + start + place:,}")
        if echoes_state(part.observations, part.actions):
            reading.found(ECHO, name)
        if (idle := idle_steps(part.observations, part.actions)) and reading.options.trim_idle:
            part = part.part(idle, len(part))
            reading.trimmed += idle
        elif idle:
            reading.found(IDLE, f"{name} for {idle:,} steps")
        yield part
