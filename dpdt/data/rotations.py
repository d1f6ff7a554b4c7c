"""Handles angles that wrap around and quaternions that change sign, where a state jumps though the robot does not."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from dpdt.data.episodes import Trajectories, joined_ends

if TYPE_CHECKING:
    from torch import Tensor

Rows = TypeVar("Rows", np.ndarray, "Tensor")
TURNS = (2 * math.pi, 360.0)
# As shares of a dimension's range: a change above WRAP is a wrap, and an angle has few changes between the two.
WRAP, LEAP = 0.7, 0.3
BINS, MEASURED_ROWS = 16, 2000
# This share of a quaternion's rows may differ from length 1 by more than this tolerance.
FAULTY, UNIT_TOLERANCE = 0.25, 0.02
# Each quaternion's first dimension and usual values.
Quaternions = Sequence[tuple[int, Sequence[float]]]


def wrapped(differences: Rows, turns: Any) -> Rows:
    """Returns each difference of two angles the short way round. Where a turn is 0, the difference is unchanged."""
    return differences - turns * (differences / (turns + (turns == 0))).round()


def circular_mean(angles: np.ndarray, turn: float) -> float:
    return float(np.angle(np.exp(2j * np.pi * angles / turn).mean()) * turn / (2 * np.pi))


def full_turn(angles: np.ndarray) -> float:
    """Returns a full turn in the angles' unit: 2 pi, or 360 if some value is too large for radians."""
    return TURNS[bool(np.abs(angles).max() > 1.02 * math.tau)]


@dataclass(frozen=True)
class Rotations:
    # (dimension, a full turn) of angles that go right round. The policy reads their cosine and sine.
    circles: Sequence[tuple[int, float]] = ()
    # (dimension, a full turn, the middle) of angles that only straddle the wrap.
    arcs: Sequence[tuple[int, float, float]] = ()
    quaternions: Quaternions = ()

    @property
    def turns(self) -> dict[int, float]:
        """Returns the size of a full turn for each angle, keyed by its dimension."""
        return {int(each[0]): each[1] for each in (*self.circles, *self.arcs)}

    @property
    def rewritten_dims(self) -> list[int]:
        return [arc[0] for arc in self.arcs] + [first + n for first, _ in self.quaternions for n in range(4)]

    def unwrapped(self, states: Rows) -> Rows:
        """Wraps each arc around its middle, and gives each quaternion the sign that is nearer its usual value."""
        if not self.rewritten_dims:
            return states
        # Looking at data does not import torch.
        library = np if isinstance(states, np.ndarray) else sys.modules["torch"]
        columns: list[Any] = [states[..., dim] for dim in range(states.shape[-1])]
        for dim, turn, middle in self.arcs:
            columns[dim] = columns[dim] - turn * ((columns[dim] - middle) / turn).round()
        for first, usual in self.quaternions:
            nearness = sum(each * value for each, value in zip(columns[first : first + 4], usual, strict=True))
            columns[first : first + 4] = [
                library.where(nearness < 0, -each, each) for each in columns[first : first + 4]
            ]
        return library.stack(columns, -1)


def continuous(values: np.ndarray, quaternions: Quaternions) -> np.ndarray:
    """Unwraps angles and undoes quaternions' sign flips, in place, so that neither jumps."""
    for first, usual in quaternions:
        own = values[:, first : first + 4]
        own *= np.where((own * np.vstack([usual, own[:-1]])).sum(1, keepdims=True) < 0, -1, 1).cumprod(0)
    changes = np.diff(values, axis=0, prepend=values[:1])
    sizes, largest = np.abs(changes), np.abs(values).max(0)
    for turn in TURNS:
        if len(dims := np.flatnonzero((largest < 1.01 * turn) & (sizes.max(0) > 0.85 * turn))):
            wraps = np.sign(changes[:, dims]) * (sizes[:, dims] > 0.85 * turn)
            values[:, dims] -= turn * wraps.cumsum(0)
    return values


def _turn(values: np.ndarray, changes: np.ndarray) -> tuple[float, bool] | None:
    """Returns a full turn in this dimension's units and whether it goes right round, or None if it never wraps."""
    span = float(np.ptp(values))
    wraps = np.abs(changes) > WRAP * span
    if wraps.all() or not wraps.any() or 10 * (~wraps & (np.abs(changes) > LEAP * span)).sum() > wraps.sum():
        return None
    goes_round = bool((np.histogram(values, BINS)[0] > 0).all())
    for turn in TURNS:
        if 0.9 * turn < span < 1.02 * turn and len(np.unique(values)) > BINS:
            return turn, goes_round
    # In other units it must be seen to go round, and to carry on as it came: a switch also jumps from end to end.
    came = changes[np.flatnonzero(wraps) - 1] * changes[wraps] < 0
    lands_at_end = np.median(span - np.abs(changes[wraps])) <= 3 * np.abs(changes[~wraps]).mean()
    return (span, True) if goes_round and lands_at_end and came.mean() > 0.5 and wraps.mean() < 0.1 else None


def find_quaternions(states: np.ndarray) -> list[tuple[int, list[float]]]:
    """Returns the first dimension and usual value of each quaternion that is recorded with both signs."""
    squares = np.square(states[:: -(-len(states) // MEASURED_ROWS)], dtype=np.float64)
    misses = {
        first: np.quantile(np.abs(np.sqrt(squares[:, first : first + 4].sum(1)) - 1), 1 - FAULTY)
        for first in range(states.shape[1] - 3)
    }
    taken: list[int] = []
    found = []
    # The four dimensions nearest to length 1 come first, since overlapping groups come near it too.
    for first in sorted((first for first in misses if misses[first] < UNIT_TOLERANCE), key=lambda first: misses[first]):
        values = states[:, first : first + 4].astype(np.float64)
        # A one-hot code also has length 1, and so have three small turns beside a gripper of -1 or 1.
        levels = [len(np.unique(column)) for column in values.T]
        if any(abs(first - other) < 4 for other in taken) or levels[0] == 1 or 2 in levels:
            continue
        taken.append(first)
        sums, differences = (np.linalg.norm(values[1:] + sign * values[:-1], axis=1) for sign in (1, -1))
        if (sums < differences / 4).any():
            usual = np.linalg.eigh(values.T @ values)[1][:, -1]
            found.append((first, (usual * np.copysign(1, (values @ usual).sum())).round(6).tolist()))
    return sorted(found)


def find_rotations(
    tasks: Sequence[Trajectories],
    ignored_dims: Sequence[int] = (),
    column: str = "observations",
    *,
    quaternions: bool = True,
) -> Rotations:
    states = np.concatenate([task.columns[column] for task in tasks])
    changes = np.delete(np.diff(states, axis=0), joined_ends(tasks)[:-1] - 1, axis=0)
    flipping = find_quaternions(states) if quaternions else []
    flipping = [each for each in flipping if set(ignored_dims).isdisjoint(range(each[0], each[0] + 4))]
    taken, circles, arcs = {*ignored_dims, *Rotations(quaternions=flipping).rewritten_dims}, [], []
    for dim in sorted(set(range(states.shape[1])) - taken):
        if found := _turn(states[:, dim], changes[:, dim]):
            turn, goes_round = found
            circles.append((dim, turn)) if goes_round else arcs.append((dim, turn, circular_mean(states[:, dim], turn)))
    return Rotations(circles, arcs, flipping)
