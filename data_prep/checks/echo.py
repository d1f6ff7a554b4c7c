"""Actions that only repeat the measured pose."""

import numpy as np

from data_prep.checks.notices import Fault

ECHO = Fault(
    "the action equals the state of its own row",
    "a policy that is trained on it never moves; record the command, or take the next row's pose as the action",
)
LEAST_STEPS, PROBES = 10, 4


def echoes_state(observations: np.ndarray, actions: np.ndarray) -> bool:
    """In more than half of the action's moving dimensions, so that one commanded gripper does not hide it."""
    if len(actions) < LEAST_STEPS:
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
