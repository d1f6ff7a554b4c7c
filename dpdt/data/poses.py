"""Which actions command a position that the state measures."""

from collections.abc import Sequence

import numpy as np

from dpdt.data.episodes import Trajectories

# An action follows a state dimension that lies nearer to it than this share of the action's own deviation.
NEAR = 0.7


def pose_matrix(tasks: Sequence[Trajectories], ignored_dims: Sequence[int] = ()) -> np.ndarray:
    """(state, action): `states @ matrix` is the pose as an action would command it. A column of zeros follows none."""
    states = np.concatenate([task.observations for task in tasks], dtype=np.float64)
    actions = np.concatenate([task.actions for task in tasks], dtype=np.float64)
    squares = np.square(states).mean(0)[:, None] + np.square(actions).mean(0) - 2 * states.T @ actions / len(states)
    squares[list(ignored_dims)] = np.inf
    matrix = np.zeros(squares.shape, np.float32)
    follows = (squares.min(0) < NEAR**2 * actions.var(0)) & (np.ptp(actions, axis=0) > 0)
    # A few among many are chance.
    matrix[squares.argmin(0), np.arange(actions.shape[1])] = follows * (follows.mean() >= 0.5)
    return matrix
