"""Still steps at an episode's start."""

import numpy as np

from data_prep.checks.notices import Fault

IDLE = Fault("nothing moves at first", "a policy may learn to wait for ever; --trim-idle drops those steps")
# Still is within this share of the farthest that the episode goes.
STILL, LEAST_STEPS = 0.005, 20


def _still_steps(values: np.ndarray) -> int:
    away = np.abs(values.astype(np.float64) - values[0]).max(1)
    return int((away > STILL * away.max()).argmax())


def idle_steps(observations: np.ndarray, actions: np.ndarray) -> int:
    """Before the action first changes, while the state stands too. A few count as none, as does an episode at rest."""
    steps = _still_steps(actions)
    steps = min(steps, _still_steps(observations)) if steps >= LEAST_STEPS else 0
    return steps if steps >= LEAST_STEPS else 0
