"""Angles that wrap around and quaternions that change sign: a state jumps there, though the robot does not."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dpdt.data.episodes import Trajectories

TURNS = (2 * math.pi, 360.0)
# In shares of a dimension's range: a change past the first is a wrap, and an angle has few between the two.
WRAP, LEAP = 0.7, 0.3
BINS = 16
UNIT_TOLERANCE = 0.02


@dataclass(frozen=True)
class Rotations:
    # (dimension, a full turn) of angles that go right round. The policy reads their cosine and sine.
    circles: Sequence[tuple[int, float]] = ()
    # (dimension, a full turn, the middle) of angles that only straddle the wrap.
    arcs: Sequence[tuple[int, float, float]] = ()
    # (first dimension, the usual four values)
    quaternions: Sequence[tuple[int, Sequence[float]]] = ()

    @property
    def rewritten_dims(self) -> list[int]:
        return [arc[0] for arc in self.arcs] + [first + n for first, _ in self.quaternions for n in range(4)]

    def unwrapped(self, states: Tensor) -> Tensor:
        """Each arc around its middle, and each quaternion with the sign that is nearer the usual one."""
        if not self.rewritten_dims:
            return states
        columns = list(states.unbind(-1))
        for dim, turn, middle in self.arcs:
            columns[dim] = columns[dim] - turn * ((columns[dim] - middle) / turn).round()
        for first, usual in self.quaternions:
            nearness = (states[..., first : first + 4] * states.new_tensor(usual)).sum(-1)
            columns[first : first + 4] = [torch.where(nearness < 0, -each, each) for each in columns[first : first + 4]]
        return torch.stack(columns, -1)


def _turn(values: np.ndarray, changes: np.ndarray) -> tuple[float, bool] | None:
    """A full turn in this dimension's units, and whether it goes right round; None if it is no angle that wraps."""
    span = float(np.ptp(values))
    wraps = np.abs(changes) > WRAP * span
    if not wraps.any() or 10 * (~wraps & (np.abs(changes) > LEAP * span)).sum() > wraps.sum():
        return None
    goes_round = bool((np.histogram(values, BINS)[0] > 0).all())
    for turn in TURNS:
        if 0.9 * turn < span < 1.02 * turn and len(np.unique(values)) > BINS:
            return turn, goes_round
    # In other units it must be seen to go round, and to carry on as it came: a switch also jumps from end to end.
    came = changes[np.flatnonzero(wraps) - 1] * changes[wraps] < 0
    lands_at_end = np.median(span - np.abs(changes[wraps])) <= 3 * np.abs(changes[~wraps]).mean()
    return (span, True) if goes_round and lands_at_end and came.mean() > 0.5 and wraps.mean() < 0.1 else None


def _quaternions(states: np.ndarray) -> list[tuple[int, list[float]]]:
    """Those that are recorded with both signs."""
    found, first = [], 0
    while first + 4 <= states.shape[1]:
        values = states[:, first : first + 4].astype(np.float64)
        # A cosine and a sine beside two zeros, or a one-hot code, also have length 1.
        if np.abs(np.linalg.norm(values, axis=1) - 1).max() > UNIT_TOLERANCE or len(np.unique(values[:, 0])) <= 2:
            first += 1
            continue
        if (
            np.linalg.norm(values[1:] + values[:-1], axis=1) < np.linalg.norm(values[1:] - values[:-1], axis=1) / 4
        ).any():
            found.append((first, np.linalg.eigh(values.T @ values)[1][:, -1].round(6).tolist()))
        first += 4
    return found


def find_rotations(tasks: Sequence[Trajectories], ignored_dims: Sequence[int] = ()) -> Rotations:
    states = np.concatenate([task.observations for task in tasks])
    changes = np.concatenate([np.diff(episode.observations, axis=0) for task in tasks for episode in task])
    quaternions = [each for each in _quaternions(states) if not set(range(each[0], each[0] + 4)) & set(ignored_dims)]
    taken, circles, arcs = {*ignored_dims, *Rotations(quaternions=quaternions).rewritten_dims}, [], []
    for dim in sorted(set(range(states.shape[1])) - taken):
        if found := _turn(states[:, dim], changes[:, dim]):
            turn, goes_round = found
            middle = np.angle(np.exp(2j * np.pi * states[:, dim] / turn).mean()) * turn / (2 * np.pi)
            circles.append((dim, turn)) if goes_round else arcs.append((dim, turn, float(middle)))
    return Rotations(circles, arcs, quaternions)
