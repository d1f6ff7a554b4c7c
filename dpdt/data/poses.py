"""Infers from the data which actions command a position that the state measures, a velocity, or an integral."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dpdt.data.episodes import Trajectories, joined_ends

# An action follows a state dimension if their RMS difference is below this share of the action's standard deviation.
# Half the actions must be within CLOSE, since a torque on a sprung joint can come within NEAR.
NEAR, CLOSE = 0.7, 0.5
# The cosine similarity above which two series are the same but for their scale.
ALIKE = 0.9
# The cosine between a state's change and its gap to an action, above which it follows that action from afar.
PURSUES = 0.95
# An action whose standard deviation is below this share of the largest may belong to a parked joint.
PARKED = 0.02
# The least correlations of an action with the position that it leads, and of their gap with that position's change.
TRACKS, LEADS = 0.75, 0.15
# The correlation of an action with a state's change above which it sets that change.
SETS = 0.8
# An action is integral if, over SPAN steps, a fit with no integral term misses the share MATTERS of its change, and
# that term leaves only the share EXPLAINS of the miss.
SPAN, MATTERS, EXPLAINS = 16, 0.1, 0.4
ROWS_A_WEIGHT, MOST_ROWS, MOST_PROBES = 100, 20_000, 500


@dataclass(frozen=True)
class Steps:
    """Holds the episodes of several tasks, laid end to end."""

    states: np.ndarray
    actions: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, tasks: Sequence[Trajectories]) -> "Steps":
        return cls(
            np.concatenate([task.observations for task in tasks], dtype=np.float64),
            np.concatenate([task.actions for task in tasks], dtype=np.float64),
            joined_ends(tasks),
        )

    @cached_property
    def rows(self) -> np.ndarray:
        """Returns the rows that have a next row in the same episode."""
        return np.delete(np.arange(len(self.states)), self.ends - 1)

    @cached_property
    def changes(self) -> np.ndarray:
        return self.states[self.rows + 1] - self.states[self.rows]

    @cached_property
    def are_held(self) -> np.ndarray:
        """Marks the actions that are held, as a person holds a key. A program chooses anew from each state."""
        rows = np.intersect1d(self.rows, self.rows - 1)[:: 1 + len(self.rows) // MOST_PROBES]
        known = np.arange(0, len(self.states), 1 + len(self.states) // MOST_ROWS)
        states = (self.states - self.states.mean(0)) / self.states.std(0).clip(1e-9)
        distances = np.square(states[known]).sum(1) - 2 * states[rows] @ states[known].T
        is_own = np.equal.outer(*(np.searchsorted(self.ends, each, "right") for each in (rows, known)))
        nearest = known[np.where(is_own, np.inf, distances).argmin(1)]
        soon, later, elsewhere = ((self.actions[rows] != self.actions[r]).sum(0) for r in (rows + 1, rows + 2, nearest))
        # A held action differs twice as often after two steps as after one, and noise equally often. It also says more
        # about the next action than another episode's action in the nearest state does.
        return (later > 1.5 * soon) & (soon < elsewhere)

    def episodes(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, self.ends[:-1])


def _cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.T @ second / np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0)).clip(1e-30)


def _pursuit(states: np.ndarray, changes: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Scores (state, action) pairs by how well their gap explains the state's change where the action does not.

    This finds a position that is commanded far ahead of a slow robot.
    """
    gaps = np.square(states).sum(0)[:, None] + np.square(actions).sum(0) - 2 * states.T @ actions
    along = changes.T @ actions - (changes * states).sum(0)[:, None]
    cosines = along / (np.linalg.norm(changes, axis=0)[:, None] * np.sqrt(gaps.clip(0))).clip(1e-30)
    return cosines * (1 - cosines**2 < (1 - _cosines(changes, actions) ** 2) / 2 - 1e-6)


def are_velocities(steps: Steps, dims: np.ndarray, *, of_each_other: bool = False) -> np.ndarray:
    """Returns whether each of these state dimensions is the rate of change of another, by default outside `dims`."""
    later, changes = steps.states[steps.rows + 1][:, dims], steps.changes
    others = changes if of_each_other else np.delete(changes, dims, axis=1)
    # The distance to a goal shrinks in proportion to the position too, but it only mirrors that position.
    is_rate = _cosines(others - others.mean(0), later - later.mean(0)) > ALIKE
    return (is_rate & (np.abs(_cosines(others, changes[:, dims])) < ALIKE)).any(0)


def are_speeds(steps: Steps) -> bool:
    """Returns whether the typical action sets some position's velocity. A force sets only an acceleration."""
    if not len(steps.rows):
        return False
    actions = steps.actions[steps.rows]
    cosines = np.abs(_cosines(steps.changes - steps.changes.mean(0), actions - actions.mean(0)))
    dims = np.flatnonzero((cosines > SETS).any(1))
    cosines[dims[are_velocities(steps, dims, of_each_other=True)]] = 0
    return bool(np.median(cosines.max(0)) > SETS)


def _in_same_units(steps: Steps, stated: Mapping[int, bool]) -> np.ndarray:
    """Returns a (state, action) matrix that is 1 where an action commands that state dimension in the same units."""
    states, actions, rows, changes = steps.states, steps.actions, steps.rows, steps.changes
    squares = np.square(states).mean(0)[:, None] + np.square(actions).mean(0) - 2 * states.T @ actions / len(states)
    nearest, spreads = squares.argmin(0), actions.std(0)
    is_near, pursuit = squares.min(0) < (NEAR * spreads) ** 2, _pursuit(states[rows], changes, actions[rows])
    nearest = np.where(is_near, nearest, pursuit.argmax(0))
    is_sure = (squares.min(0) < (CLOSE * spreads) ** 2) | (pursuit.max(0) > PURSUES)
    follows = (is_near | is_sure) & (np.ptp(actions, axis=0) > 0)
    is_parked = ~follows & (spreads <= PARKED * spreads.max())
    follows = _plausible(steps, nearest, follows, 2 * (follows & is_sure).sum() >= (~is_parked).sum(), stated)
    matrix = np.zeros(squares.shape, np.float32)
    matrix[nearest[follows], follows] = 1
    # Parked joints cannot be told apart by their values, so each keeps its place beside the nearest moving one.
    for action in np.flatnonzero(is_parked & follows.any()):
        beside = np.flatnonzero(follows)[np.abs(np.flatnonzero(follows) - action).argmin()]
        dim = nearest[beside] + action - beside
        if 0 <= dim < len(matrix) and squares[dim, action] < (PARKED * spreads.max()) ** 2:
            matrix[dim, action] = 1
    return matrix


def _plausible(
    steps: Steps, dims: np.ndarray, follows: np.ndarray, is_most: bool, stated: Mapping[int, bool]
) -> np.ndarray:
    """Drops false matches: a few among many actions are chance, and a measured velocity is not a position."""
    found = follows & is_most
    if found.any():
        found[found] = ~are_velocities(steps, dims[found])
    return follows & np.array([stated.get(action, is_found) for action, is_found in enumerate(found)])


def setpoints(steps: Steps, stated: Mapping[int, bool]) -> tuple[np.ndarray, np.ndarray]:
    """Returns `matrix` and `offsets`, so that `states @ matrix + offsets` is the pose that each action commands.

    An action with a column of zeros has no pose. `stated` says whether some of the actions are positions. A pose in
    other units than the state's is found by correlation alone.
    """
    states, actions, rows = steps.states, steps.actions, steps.rows
    matrix, offsets = _in_same_units(steps, stated), np.zeros(actions.shape[1], np.float32)
    if matrix.any() or not len(rows):
        return matrix, offsets
    centred, commands, moving = states - states.mean(0), actions - actions.mean(0), np.ptp(actions, axis=0) > 0
    correlations = _cosines(centred, commands)
    dims = correlations.argmax(0)
    gains = (centred[:, dims] * commands).sum(0) / np.square(centred[:, dims]).sum(0).clip(1e-30)
    leads = np.diag(_cosines(steps.changes[:, dims], (commands - gains * centred[:, dims])[rows]))
    follows = moving & (correlations.max(0) > TRACKS) & (leads > LEADS)
    follows = _plausible(steps, dims, follows, 2 * follows.sum() >= moving.sum(), stated)
    matrix[dims[follows], follows] = gains[follows]
    offsets[follows] = (actions.mean(0) - gains * states.mean(0)[dims])[follows]
    return matrix, offsets


def integrating(steps: Steps) -> np.ndarray:
    """Marks the actions that a linear controller with integral action explains, and one without it does not.

    Changes are taken over several steps, since the integral grows with time and a sensor's noise does not.
    """
    (count, size), cumulative = steps.states.shape, np.cumsum(steps.states - steps.states.mean(0), 0)
    episodes = np.searchsorted(steps.ends, np.arange(count), side="right")
    starts = np.flatnonzero(episodes[: max(0, count - SPAN - 1)] == episodes[SPAN + 1 :]) + 1

    def is_integral(action: np.ndarray) -> bool:
        # At its limit, an action follows no linear law.
        limited = np.cumsum((action == action.min()) | (action == action.max()))
        rows = starts[limited[starts + SPAN] == limited[starts - 1]]
        # Overlapping spans are not independent, and few would fit any smooth motion.
        if min(len(rows), MOST_ROWS) < ROWS_A_WEIGHT * 3 * size:
            return False
        rows = rows[:: len(rows) // MOST_ROWS or 1]
        wanted, now, before, sums = (
            values[at + SPAN] - values[at]
            for values, at in ((action, rows), (steps.states, rows), (steps.states, rows - 1), (cumulative, rows))
        )
        inputs = (np.column_stack([np.ones(len(rows)), now, before, *more]) for more in ([], [sums]))
        without, with_sums = (np.abs(wanted - given @ np.linalg.lstsq(given, wanted)[0]).mean() for given in inputs)
        return bool(without > MATTERS * np.abs(wanted).mean() and with_sums < EXPLAINS * without)

    return np.array([is_integral(action) for action in steps.actions.T])
