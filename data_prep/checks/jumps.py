"""A reset inside an episode: most of the state jumps at once, far more than at any step near by."""

import numpy as np

from data_prep.checks.notices import Fault

JUMP = Fault(
    "the state jumps as at a reset",
    "if the end flags come a row late, move them up; or give --horizon N or --episode-key",
)
NEARBY, TIMES_LARGER, MOST_LOOKED_AT = 10, 8, 20


def jumps(observations: np.ndarray) -> list[int]:
    """The first row after each."""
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
