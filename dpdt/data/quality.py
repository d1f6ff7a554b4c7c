"""What rewards say of some episodes: whether they can be trusted to rank them, and which are best."""

from collections.abc import Sequence

import numpy as np

from dpdt.data.episodes import Trajectories

# With fewer steps than this that differ from the commonest reward, a model of it learns only that one.
SPARSE_BELOW = 0.1
# The best return is this quantile, so that one lucky episode does not set it.
BEST = 0.9


def why_unusable(tasks: Sequence[Trajectories]) -> str | None:
    """In words that go before ", so ..."."""
    rewards = [task.rewards for task in tasks if task.rewards is not None]
    if len(rewards) < len(tasks):
        return "there are no rewards"
    if any(len(task.actions) == len(task) for task in tasks):
        return "a task's episodes have one step each"
    unusual = sum(len(each) - np.unique(each, return_counts=True)[1].max() for each in rewards)
    if not unusual:
        return "the rewards are constant"
    if unusual < SPARSE_BELOW * sum(map(len, rewards)):
        return f"the rewards are sparse ({unusual / sum(map(len, rewards)):.1%} of steps differ from the commonest)"
    return None


def return_scale(data: Trajectories) -> float:
    """A gap in return that matters. Among equally good episodes the range is luck, so it cannot serve alone."""
    assert data.rewards is not None and data.returns is not None
    return float(max(np.ptp(data.returns), 2 * data.rewards.std() * len(data.rewards) / len(data)))


def near_best(returns: np.ndarray, margin: float) -> np.ndarray:
    return returns >= np.quantile(returns, BEST, method="higher") - margin


def best_episodes(data: Trajectories, tolerance: float) -> Trajectories:
    """Those whose return is within `tolerance` times the scale of the best."""
    assert data.returns is not None
    kept = near_best(data.returns, tolerance * return_scale(data))
    return data if kept.all() else Trajectories.of(e for e, is_kept in zip(data, kept, strict=True) if is_kept)
