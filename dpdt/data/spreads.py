"""Measures how much each dimension varies, and finds the dimensions that only jitter."""

from collections.abc import Sequence

import numpy as np

# A dimension that varies less than this, relative to its size, is constant but for rounding.
CONSTANT_BELOW = 1e-6
# Noise below this share of the moving dimensions' median standard deviation is jitter.
JITTER_BELOW = 0.01
BLOCK_VALUES = 1_000_000


def in_blocks(parts: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Returns views of the parts' rows that are small enough to copy."""
    return [block for part in parts for block in np.array_split(part, part.size // BLOCK_VALUES + 1)]


def spreads(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and standard deviation over all the parts' rows. A constant dimension's is exactly 0."""
    steps, parts = sum(map(len, parts)), in_blocks(parts)
    mean = sum(part.sum(0, dtype=np.float64) for part in parts) / steps
    spread = np.sqrt(sum(np.square(part - mean).sum(0) for part in parts) / steps)
    return np.asarray(mean), np.where(spread > CONSTANT_BELOW * np.maximum(1, np.abs(mean)), spread, 0)


def jittering(parts: Sequence[np.ndarray]) -> dict[int, float]:
    """Maps each dimension that is only faint noise to the median standard deviation of the dimensions that move."""
    spread, parts = spreads(parts)[1], in_blocks(parts)
    changes = sum(np.square(np.diff(part, axis=0), dtype=np.float64).sum(0) for part in parts) / sum(map(len, parts))
    # Motion changes little in a step. Noise changes by more than its spread.
    is_noise = changes > spread**2
    if not (moves := (spread > 0) & ~is_noise).any():
        return {}
    usual = float(np.median(spread[moves]))
    return dict.fromkeys(np.flatnonzero(is_noise & (spread > 0) & (spread < JITTER_BELOW * usual)).tolist(), usual)
