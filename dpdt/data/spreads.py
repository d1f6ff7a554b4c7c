"""How much each dimension varies, and which only jitter."""

from collections.abc import Sequence

import numpy as np

# A dimension that varies less than this, relative to its size, is constant but for rounding.
CONSTANT_BELOW = 1e-6
# Of the other dimensions' usual spread.
JITTER_BELOW = 0.01


def spreads(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation over the rows of all the parts. A constant dimension's is 0, and never tiny."""
    steps = sum(map(len, parts))
    mean = sum(part.sum(0, dtype=np.float64) for part in parts) / steps
    spread = np.sqrt(sum(np.square(part - mean).sum(0) for part in parts) / steps)
    return np.asarray(mean), np.where(spread > CONSTANT_BELOW * np.maximum(1, np.abs(mean)), spread, 0)


def jittering(parts: Sequence[np.ndarray]) -> dict[int, float]:
    """The dimensions that are faint noise about one value, each with the usual spread of those that move."""
    spread = spreads(parts)[1]
    changes = sum(np.square(np.diff(part, axis=0), dtype=np.float64).sum(0) for part in parts) / sum(map(len, parts))
    # Motion changes little in a step. Noise changes by more than its spread.
    is_noise = changes > spread**2
    if not (moves := (spread > 0) & ~is_noise).any():
        return {}
    usual = float(np.median(spread[moves]))
    return dict.fromkeys(np.flatnonzero(is_noise & (spread > 0) & (spread < JITTER_BELOW * usual)).tolist(), usual)
