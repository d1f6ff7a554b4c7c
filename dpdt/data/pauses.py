"""Down-weights hesitation in training, since a policy would learn to rest for as long as its demonstrator might.

The steps are not removed. Where the memory can tell a necessary wait from its end, their weight changes nothing.
"""

from collections.abc import Sequence

import numpy as np

# Motion below this share of the usual is rest.
REST, HESITATION_WEIGHT = 0.15, 0.02


def _motion(values: np.ndarray, rows: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Returns the largest normalised change from each row to its `later` row, ignoring dimensions that only jitter."""
    values = values.reshape(len(values), -1)
    spread = values.std(0)
    gain = np.divide(1, spread, where=spread > np.diff(values[:10_000], axis=0).std(0), out=np.zeros_like(spread))
    # In parts, since copies of a large log's camera features would outweigh all else.
    parts = zip(*(np.array_split(each, -(-len(rows) // 10_000)) for each in (rows, later)), strict=True)
    return np.concatenate([(np.abs(values[last] - values[first]) * gain).max(1) for first, last in parts])


def hesitation_weights(sensed: Sequence[np.ndarray], actions: np.ndarray, ends: np.ndarray, steps: int) -> np.ndarray:
    """Returns each step's loss weight, which is low where the demonstrator hesitates.

    A step hesitates if nothing moves for `steps` more steps, and then the action moves before anything that is sensed.
    """
    rows, lasts = np.arange(len(actions)), np.repeat(ends - 1, np.diff(ends, prepend=0))
    if len(rows) == len(ends):
        return np.ones(len(rows), np.float32)
    motions = [_motion(values, rows, np.minimum(rows + steps, lasts)) for values in (*sensed, actions)]
    *senses, acts = (motion > REST * np.quantile(motion, 0.75) for motion in motions)
    changes = np.any(senses, axis=0)
    # From each row on, the first row with motion within the next `steps`, or else its episode's last row.
    stops = np.flatnonzero(changes | acts | (rows == lasts))
    first = stops[np.searchsorted(stops, rows)]
    return np.where((first > rows) & acts[first] & ~changes[first], HESITATION_WEIGHT, 1).astype(np.float32)
