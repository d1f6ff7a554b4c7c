"""Where a steady clock starts again, or leaves a gap."""

import numpy as np

from data_prep.checks.notices import Fault

RESTART = Fault("time starts again", "the episode was split there; give each recording a number of its own")
GAP = Fault(
    "steps are missing", "the episode was split there, so that no window or chunk spans the gap; check the logger"
)
# A clock is steady if this share of its ticks lie within half of the usual one. A break is this many ticks.
STEADY_SHARE, BREAK = 0.8, 4


def usual_tick(times: np.ndarray) -> float | None:
    """None unless the clock is steady."""
    ticks = np.diff(times)
    if len(ticks) < 5 or not np.isfinite(ticks).all() or (tick := float(np.median(ticks))) <= 0:
        return None
    return tick if np.mean(np.abs(ticks - tick) < tick / 2) >= STEADY_SHARE else None


def breaks(times: np.ndarray, tick: float) -> dict[int, Fault]:
    """By the first row after each."""
    ticks = np.diff(times)
    return {int(row) + 1: RESTART if ticks[row] < 0 else GAP for row in np.flatnonzero(np.abs(ticks) > BREAK * tick)}


def rate_of(tick: float) -> float | None:
    """Steps a second. A tick of 1 or more is more likely to count steps or milliseconds."""
    return None if tick >= 1 else round(1 / tick) if tick <= 0.2 else round(1 / tick, 1)
