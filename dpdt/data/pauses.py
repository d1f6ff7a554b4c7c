"""Down-weights hesitation in training, since a policy would learn to rest for as long as its demonstrator might.

The steps are not removed. Where the memory can tell a necessary wait from its end, their weight changes nothing.
"""

from collections.abc import Sequence

import numpy as np

from dpdt.data.spreads import in_blocks, spreads

# Motion below this share of the usual is rest.
REST, HESITATION_WEIGHT = 0.15, 0.02


def _moves(values: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Marks the rows from which some dimension moves by their `later` row, ignoring dimensions that only jitter."""
    values = values.reshape(len(values), -1)
    spread = spreads([values])[1].astype(np.float32)
    gain = np.divide(1, spread, where=spread > np.diff(values[:10_000], axis=0).std(0), out=np.zeros_like(spread))
    pairs = zip(blocks := in_blocks([values]), np.array_split(later, len(blocks)), strict=True)
    motion = np.concatenate([(np.abs(values[rows] - block) * gain).max(1) for block, rows in pairs])
    return motion > REST * np.quantile(motion, 0.75)


def hesitation_weights(sensed: Sequence[np.ndarray], actions: np.ndarray, ends: np.ndarray, steps: int) -> np.ndarray:
    """Returns each step's loss weight, which is low where the demonstrator hesitates.

    A step hesitates if nothing moves for `steps` more steps, and then the action moves before anything that is sensed.
    """
    rows, lasts = (
        np.arange(len(actions), dtype=np.int32),
        np.repeat(ends.astype(np.int32) - 1, np.diff(ends, prepend=0)),
    )
    if len(rows) == len(ends):
        return np.ones(len(rows), np.float32)
    *senses, acts = (_moves(values, np.minimum(rows + steps, lasts)) for values in (*sensed, actions))
    changes = np.any(senses, axis=0)
    # From each row on, the first row with motion within the next `steps`, or else its episode's last row.
    first = np.minimum.accumulate(np.where(changes | acts, rows, lasts)[::-1])[::-1]
    return np.where((first > rows) & (acts & ~changes)[first], np.float32(HESITATION_WEIGHT), np.float32(1))
