"""What rewards say of some episodes: whether they can be trusted to rank them, and which are best."""

from collections.abc import Sequence

import numpy as np

from dpdt.data.episodes import Trajectories

# With fewer steps than this that differ from the commonest reward, a model of it learns only that one.
SPARSE_BELOW = 0.1
# The best return is this quantile, so that one lucky episode does not set it.
BEST = 0.9
MOST_PEERS, EXPLAINED = 500, 0.75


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


def advantages(data: Trajectories) -> np.ndarray:
    """Each episode's return less that of the others with like starts, so that a hard start is not a poor episode."""
    assert data.returns is not None
    returns, starts = data.returns, data.observations[data.episode_starts].astype(np.float64)
    plain = returns - returns.mean()
    if len(data) < 3:
        return plain
    peers = np.arange(len(data))[:: -(-len(data) // MOST_PEERS)]
    starts /= np.where((spread := starts.std(0)) > 1e-6, spread, np.inf)
    squares = np.square(starts).sum(1)
    distances = squares[:, None] + squares[peers] - 2 * starts @ starts[peers].T
    distances[peers, np.arange(len(peers))] = np.inf
    distances -= distances.min(1, keepdims=True)
    weights = [np.exp(-distances / width) for width in (0.1, 0.5, 2.0)]
    best = min((returns - each @ returns[peers] / each.sum(1) for each in weights), key=np.std)
    # Each is judged by the others alone, so this holds only where starts really do explain returns.
    return best if best.std() < EXPLAINED * plain.std() else plain


def late_rewards(data: Trajectories) -> np.ndarray:
    """Each episode's mean reward over its second half, when its start no longer matters."""
    assert data.rewards is not None
    bounds = zip(data.episode_starts, data.episode_ends, strict=True)
    return np.array([data.rewards[(start + end) // 2 : end].mean() for start, end in bounds])


def best_episodes(data: Trajectories, tolerance: float) -> Trajectories:
    """Those whose advantage is within `tolerance` times the scale of the best, or that end as well as any."""
    margin = tolerance * return_scale(data)
    ends_well = near_best(late_rewards(data) * len(data.actions) / len(data), margin / 4) & ~data.terminated
    kept = near_best(advantages(data), margin) | ends_well
    return data if kept.all() else Trajectories.of(e for e, is_kept in zip(data, kept, strict=True) if is_kept)
