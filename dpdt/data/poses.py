"""Which actions command a position that the state measures."""

from collections.abc import Sequence

import numpy as np

from dpdt.data.episodes import Trajectories

# An action follows a state dimension that lies nearer to it than this share of the action's own deviation.
# Half must be closer still: a torque on a sprung joint comes near the first.
NEAR, CLOSE = 0.7, 0.5
# The cosine above which two series are one, but for their scale.
ALIKE = 0.9
# The cosine, between a state's change and its way to an action, above which it follows that action from afar.
PURSUES = 0.95
# An action whose deviation is below this share of the widest one's may belong to a parked joint.
PARKED = 0.02
# In any units: the correlation of an action with the position that it leads, and of their gap with its next change.
TRACKS, LEADS = 0.75, 0.15


def _cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.T @ second / np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0)).clip(1e-30)


def _pursuit(states: np.ndarray, changes: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """(state, action): how well the way to the action explains the state's change, where the action alone does not.

    It finds a position that is commanded far ahead of a slow robot.
    """
    gaps = np.square(states).sum(0)[:, None] + np.square(actions).sum(0) - 2 * states.T @ actions
    along = changes.T @ actions - (changes * states).sum(0)[:, None]
    cosines = along / (np.linalg.norm(changes, axis=0)[:, None] * np.sqrt(gaps.clip(0))).clip(1e-30)
    return cosines * (1 - cosines**2 < (1 - _cosines(changes, actions) ** 2) / 2 - 1e-6)


def _are_velocities(states: np.ndarray, changes: np.ndarray, dims: np.ndarray) -> np.ndarray:
    """Whether each of these state dimensions is the rate of change of some other."""
    later = (states + changes)[:, dims]
    others = np.delete(changes, dims, axis=1)
    # The distance to a goal shrinks in proportion to the position too, but it only mirrors that position.
    return ((_cosines(others, later) > ALIKE) & (np.abs(_cosines(others, changes[:, dims])) < ALIKE)).any(0)


def _steps(tasks: Sequence[Trajectories]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """States, actions, and the rows that have a next one."""
    states = np.concatenate([task.observations for task in tasks], dtype=np.float64)
    actions = np.concatenate([task.actions for task in tasks], dtype=np.float64)
    lasts = np.cumsum([length for task in tasks for length in task.episode_ends - task.episode_starts]) - 1
    return states, actions, np.delete(np.arange(len(states)), lasts)


def pose_matrix(tasks: Sequence[Trajectories], ignored_dims: Sequence[int] = ()) -> np.ndarray:
    """(state, action): `states @ matrix` is the pose as an action would command it. A column of zeros follows none."""
    states, actions, rows = _steps(tasks)
    squares = np.square(states).mean(0)[:, None] + np.square(actions).mean(0) - 2 * states.T @ actions / len(states)
    nearest, spreads = squares.argmin(0), actions.std(0)
    changes, is_near = states[rows + 1] - states[rows], squares.min(0) < (NEAR * spreads) ** 2
    pursuit = _pursuit(states[rows], changes, actions[rows])
    nearest = np.where(is_near, nearest, pursuit.argmax(0))
    is_sure = (squares.min(0) < (CLOSE * spreads) ** 2) | (pursuit.max(0) > PURSUES)
    follows = (is_near | is_sure) & (np.ptp(actions, axis=0) > 0)
    is_parked = ~follows & (spreads <= PARKED * spreads.max())
    matrix = np.zeros(squares.shape, np.float32)
    # A few among many moving ones are chance.
    if not follows.any() or 2 * (follows & is_sure).sum() < (~is_parked).sum():
        return matrix
    follows[follows] = ~_are_velocities(states[rows], changes, nearest[follows])
    matrix[nearest[follows], follows] = 1
    # Parked joints cannot be told apart by their values, so each keeps its place beside the nearest moving one.
    for action in np.flatnonzero(is_parked & follows.any()):
        beside = np.flatnonzero(follows)[np.abs(np.flatnonzero(follows) - action).argmin()]
        dim = nearest[beside] + action - beside
        if 0 <= dim < len(matrix) and squares[dim, action] < (PARKED * spreads.max()) ** 2:
            matrix[dim, action] = 1
    matrix[list(ignored_dims)] = 0
    return matrix


def setpoints(tasks: Sequence[Trajectories], ignored_dims: Sequence[int] = ()) -> tuple[np.ndarray, np.ndarray]:
    """As `pose_matrix`, also where states and actions have other units: the pose is `states @ matrix + offsets`.

    Such a match is by correlation alone, which is good enough to predict from and not to limit a robot by.
    """
    matrix = pose_matrix(tasks, ignored_dims)
    states, actions, rows = _steps(tasks)
    offsets, moving = np.zeros(actions.shape[1], np.float32), np.ptp(actions, axis=0) > 0
    if matrix.any() or not len(rows):
        return matrix, offsets
    centred, commands = states - states.mean(0), actions - actions.mean(0)
    centred[:, list(ignored_dims)] = 0
    changes, correlations = states[rows + 1] - states[rows], _cosines(centred, commands)
    dims = correlations.argmax(0)
    gains = (centred[:, dims] * commands).sum(0) / np.square(centred[:, dims]).sum(0).clip(1e-30)
    leads = np.diag(_cosines(changes[:, dims], (commands - gains * centred[:, dims])[rows]))
    follows = moving & (correlations.max(0) > TRACKS) & (leads > LEADS)
    if follows.any():
        follows[follows] = ~_are_velocities(states[rows], changes, dims[follows])
    if 2 * follows.sum() >= moving.sum():
        matrix[dims[follows], follows] = gains[follows]
        offsets[follows] = (actions.mean(0) - gains * states.mean(0)[dims])[follows]
    return matrix, offsets
