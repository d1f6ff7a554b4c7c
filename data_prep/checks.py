"""Detects common faults in recordings. Each fault is reported in a notice, and some are repaired."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from data_prep.formats.base import Fault, Reading
from data_prep.formats.rows import outcome
from dpdt.data.episodes import Episode, as_fields

RESTART = Fault("time starts again", "the episode was split there; give each recording a number of its own")
GAP = Fault(
    "steps are missing", "the episode was split there, so that no window or chunk spans the gap; check the logger"
)
SORTED = Fault("the rows are out of time's order", "they were put in order")
UNSORTED = Fault("the rows are out of time's order", "they are stored as they lie; sort them if the clock is right")
# A clock is steady if this share of its intervals are within 50% of the median. A break exceeds this many intervals.
STEADY_SHARE, BREAK = 0.8, 4


def usual_tick(times: np.ndarray) -> float | None:
    """Returns the median interval between timestamps, or None if the clock is not steady."""
    ticks = np.diff(times)
    if len(ticks) < 5 or not np.isfinite(ticks).all() or (tick := float(np.median(ticks))) <= 0:
        return None
    return tick if np.mean(np.abs(ticks - tick) < tick / 2) >= STEADY_SHARE else None


def breaks(times: np.ndarray, tick: float) -> dict[int, Fault]:
    """Returns the gaps and restarts of the clock, each keyed by the first row after it."""
    ticks = np.diff(times)
    return {int(row) + 1: RESTART if ticks[row] < 0 else GAP for row in np.flatnonzero(np.abs(ticks) > BREAK * tick)}


def rates_differ(first: float, second: float) -> bool:
    """Returns whether two rates differ by more than a logger's jitter."""
    return max(first, second) > 1.2 * min(first, second)


def rate_of(tick: float) -> float | None:
    """Returns the rate in Hz, or None for a tick of 1 or more, which probably counts steps or milliseconds."""
    return None if tick >= 1 else round(1 / tick) if tick <= 0.2 else round(1 / tick, 1)


ECHO = Fault(
    "the action equals the state of its own row",
    "a policy that is trained on it never moves; record the command, or take the next row's pose as the action",
)
LEAST_ECHO_STEPS, PROBES = 10, 4


def echoes_state(observations: np.ndarray, actions: np.ndarray) -> bool:
    """Returns whether most moving action dimensions copy the state, so a commanded gripper cannot hide an echo."""
    if len(actions) < LEAST_ECHO_STEPS:
        return False
    rows = np.linspace(0, len(actions) - 1, PROBES).astype(int)
    candidates = np.argwhere((observations[rows, :, None] == actions[rows, None]).all(0))
    if not len(candidates):
        return False
    moving = np.ptp(actions, axis=0) > 0
    copies = {
        ours for theirs, ours in candidates if moving[ours] and (observations[:, theirs] == actions[:, ours]).all()
    }
    return len(copies) > moving.sum() / 2


IDLE = Fault("nothing moves at first", "a policy may learn to wait for ever; --trim-idle drops those steps")
# A value is still while it stays this near its start, as a share of the farthest that the episode goes.
STILL, LEAST_IDLE_STEPS = 0.005, 20


def _still_steps(values: np.ndarray) -> int:
    away = np.abs(values.astype(np.float64) - values[0]).max(1)
    return int((away > STILL * away.max()).argmax())


def idle_steps(observations: np.ndarray, actions: np.ndarray) -> int:
    """Counts the opening steps in which neither action nor state moves. A few, or a whole still episode, give 0."""
    steps = _still_steps(actions)
    steps = min(steps, _still_steps(observations)) if steps >= LEAST_IDLE_STEPS else 0
    return steps if steps >= LEAST_IDLE_STEPS else 0


JUMP = Fault(
    "the state jumps as at a reset",
    "if the end flags come a row late, move them up; or give --horizon N or --episode-key",
)
NEARBY, TIMES_LARGER, MOST_LOOKED_AT = 10, 8, 20


def jumps(observations: np.ndarray) -> list[int]:
    """Returns the first row after each jump, where most of the state changes far more than at any nearby step."""
    if len(observations) <= NEARBY:
        return []
    changes = np.abs(np.diff(observations, axis=0).astype(np.float64))
    changes = changes[:, (usual := changes.mean(0)) > 0] / usual[usual > 0]
    sizes, found = changes.sum(1), []
    largest = np.argsort(-sizes)[:MOST_LOOKED_AT]
    # The first step of a simulator often settles its objects.
    for row in largest[(sizes[largest] > TIMES_LARGER * np.median(sizes)) & (largest > 0)]:
        around = np.vstack([changes[max(0, row - NEARBY) : row], changes[row + 1 : row + 1 + NEARBY]]).max(0)
        leaps = (changes[row] > TIMES_LARGER * around) & (around > 0)
        if leaps.mean() > 0.5:
            found.append(int(row) + 1)
    return sorted(found)


STICKY = Fault(
    "the terminal flag stays set for many rows",
    "it was taken to mark a goal; if each of those rows is an episode, name them with --episode-key",
)
LEAST_REPEATS = 3


def stays_set(flags: np.ndarray) -> bool:
    """Returns whether most episodes cut at these flags would have one step. If all would, the task is one-step."""
    repeats = (flags[1:] & flags[:-1]).sum()
    return bool(repeats >= LEAST_REPEATS and 2 * repeats > flags.sum() and not flags.all())


def _path_length(states: np.ndarray) -> float:
    return float(np.abs(np.diff(states.astype(np.float64), axis=0)).sum())


def examined(
    episode: Episode, times: np.ndarray | None, success: np.ndarray, name: str, row: int, reading: Reading
) -> Iterator[Episode]:
    """Checks an episode for faults, repairs some, and yields its parts, split at any breaks in time.

    `success` has one mark per step, and `row` is the number of rows before the episode.
    """
    cuts, reading.speed = {}, 1
    if times is not None and not usual_tick(times) and usual_tick(np.sort(times)):
        order = np.argsort(times)
        # The states tell a shuffle from a clock that counts down. Frames can be read only in their order.
        is_shuffled = _path_length(episode.observations[order]) < 0.9 * _path_length(episode.observations)
        reading.found(SORTED if is_shuffled and not episode.images else UNSORTED, name)
        if is_shuffled and not episode.images:
            columns = {key: values[order] for key, values in episode.columns.items()}
            episode = replace(episode, **as_fields(columns), final_observation=None)
            times, success = times[order], success[order]
    if times is not None and (tick := usual_tick(times)):
        cuts = breaks(times, tick)
        if rate := rate_of(tick):
            reading.first_rate = reading.first_rate or rate
            reading.stated.setdefault("rate", rate)
            reading.speed = rate / reading.first_rate if rates_differ(reading.first_rate, rate) else 1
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
