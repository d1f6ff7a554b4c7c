"""Decides which of a task's episodes are worth cloning: by their outcomes first, and then by their rewards."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dpdt.data.columns import ACTION_UNKNOWN
from dpdt.data.episodes import Episode, Trajectories

# Rewards are sparse if they take this few values, or if less than this share of steps differ from the commonest.
SPARSE_VALUES, SPARSE_SHARE = 3, 0.1
# The best return is this quantile, so that one lucky episode does not set it.
BEST = 0.9
# Returns also vary with the goal, so they never leave fewer successes than this.
LEAST_SUCCESSES = 5
# The share of an episode's steps that counts as its ending.
ENDING = 0.05
# A near miss's reward must rise by this share of what a typical success's reward rises by.
ON_THE_WAY = 1 / 3
MOST_PEERS, EXPLAINED = 500, 0.75


@dataclass(frozen=True)
class Ranking:
    # Whether each episode is kept.
    kept: np.ndarray
    by: Literal["outcome", "return", "nothing"]
    # Whether some episodes ended early, in success or in failure, and nothing says which.
    outcomes_unknown: bool = False


def _lengths(data: Trajectories) -> np.ndarray:
    return data.episode_ends - data.episode_starts


def _ends_early(data: Trajectories) -> bool:
    """Returns whether the task ends episodes early. A return then reflects length, and short may be good or bad."""
    return bool((data.terminated & (_lengths(data) < _lengths(data).max())).any())


def _commonest(rewards: np.ndarray) -> float | None:
    """Returns the commonest reward if the rewards are sparse, and otherwise None."""
    values, counts = np.unique(rewards, return_counts=True)
    is_sparse = len(values) <= SPARSE_VALUES or counts.max() > (1 - SPARSE_SHARE) * len(rewards)
    return float(values[counts.argmax()]) if is_sparse else None


def why_no_model(tasks: Sequence[Trajectories]) -> str | None:
    """Returns the reason why no reward model can be learned, or None if one can."""
    rewards = [task.rewards for task in tasks if task.rewards is not None]
    if len(rewards) < len(tasks):
        return "there are no rewards"
    if any(len(task.actions) == len(task) for task in tasks):
        return "a task's episodes have one step each"
    if all(np.ptp(each) == 0 for each in rewards):
        return "the rewards are constant"
    if 2 * sum(_commonest(each) is not None for each in rewards) > len(tasks):
        return "the rewards are sparse"
    return None


def even_returns(data: Trajectories) -> np.ndarray:
    """Gives each episode's return, with a truncated episode extrapolated at its own rate to the longest length."""
    assert data.returns is not None
    return data.returns * np.where(data.terminated, 1, _lengths(data).max() / _lengths(data))


def return_scale(data: Trajectories) -> float:
    """Returns a gap in return that matters. Among equally good episodes the range is luck, so it has a floor."""
    assert data.rewards is not None
    return float(max(np.ptp(even_returns(data)), 2 * data.rewards.std() * len(data.rewards) / len(data)))


def near_best(returns: np.ndarray, margin: float) -> np.ndarray:
    return returns >= np.quantile(returns, BEST, method="higher") - margin


def advantages(data: Trajectories) -> np.ndarray:
    """Gives each episode's return minus that of others with similar starts, so that a hard start is not penalised."""
    returns, starts = even_returns(data), data.observations[data.episode_starts].astype(np.float64)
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
    # The baseline is leave-one-out, so it passes this test only where starts really do explain returns.
    return best if best.std() < EXPLAINED * plain.std() else plain


def late_rewards(data: Trajectories, share: float = 0.5) -> np.ndarray:
    """Returns each episode's mean reward over its last steps, when its start no longer matters."""
    assert data.rewards is not None
    counts = np.ceil(share * _lengths(data)).astype(int)
    return np.array(
        [data.rewards[end - count : end].mean() for end, count in zip(data.episode_ends, counts, strict=True)]
    )


def _by_events(data: Trajectories, usual: float, tolerance: float) -> Ranking:
    """Ranks by sparse rewards. Departures from the usual reward do not grow with length, so they mark outcomes."""
    assert data.rewards is not None
    events = data.rewards.astype(np.float64) - usual
    totals, peaks = np.add.reduceat(events, data.episode_starts), np.maximum.reduceat(events, data.episode_starts)
    if not events.any():
        return Ranking(np.ones(len(data), bool), "nothing", _ends_early(data))
    if (earned := (peaks > peaks.max() / 2) & (totals > 0)).any():
        return Ranking(earned, "outcome")
    return Ranking(near_best(totals, tolerance * np.ptp(totals)), "outcome")


def _by_returns(data: Trajectories, tolerance: float) -> Ranking:
    """Keeps episodes whose advantage is within `tolerance` return scales of the best, or that end as well as any."""
    margin, steps = tolerance * return_scale(data), len(data.actions) / len(data)
    kept = near_best(advantages(data), margin)
    if not _ends_early(data):
        return Ranking(kept | (near_best(late_rewards(data) * steps, margin / 4) & ~data.terminated), "return")
    # Returns may reflect only length, so they are trusted only if the best episodes also end clearly better.
    assert data.rewards is not None
    endings, clearly = late_rewards(data, ENDING), 2 * tolerance * float(data.rewards.std())
    if kept.all() or endings[kept].mean() <= endings[~kept].mean() + clearly:
        return Ranking(np.ones(len(data), bool), "nothing", outcomes_unknown=True)
    return Ranking(kept | near_best(endings, clearly / 4), "return")


def _by_rewards(data: Trajectories, tolerance: float) -> Ranking:
    if data.rewards is None or len(data.actions) == len(data):
        return Ranking(np.ones(len(data), bool), "nothing")
    commonest = _commonest(data.rewards)
    if commonest is None:
        return _by_returns(data, tolerance)
    # A goal that is reached early and held pays at most steps, so of two values the usual one is that at the start.
    usual = _commonest(data.rewards[data.episode_starts]) if len(np.unique(data.rewards)) == 2 else commonest
    return _by_events(data, commonest if usual is None else usual, tolerance)


def _part(data: Trajectories, kept: np.ndarray) -> Trajectories:
    return data if kept.all() else Trajectories.of(e for e, is_kept in zip(data, kept, strict=True) if is_kept)


def rank(data: Trajectories, tolerance: float) -> Ranking:
    succeeded, failed = data.success == 1, data.success == 0
    if failed.all() or not (succeeded | failed).any():
        return _by_rewards(data, tolerance)
    # Where some are known to have failed, those of unknown outcome may have too.
    kept = succeeded.copy() if failed.any() and succeeded.sum() >= LEAST_SUCCESSES else ~failed
    good = _part(data, kept)
    if why_no_model([good]) is None and not _ends_early(good):
        best = _by_returns(good, tolerance).kept
        best[np.argsort(-advantages(good), kind="stable")[:LEAST_SUCCESSES]] = True
        kept[kept] = best
    return Ranking(kept, "outcome")


def near_misses(data: Trajectories) -> np.ndarray:
    """Marks the known failures whose rewards, compared with the successes', show progress when time ran out."""
    if why_no_model([data]) or not (data.success == 1).any():
        return np.zeros(len(data), bool)
    gains = late_rewards(data, ENDING) - data.columns["rewards"][data.episode_starts]
    usual = np.median(gains[data.success == 1])
    return (data.success == 0) & ~data.terminated & (gains > ON_THE_WAY * usual) & (usual > 0)


def corrections(episode: Episode) -> Iterator[Episode]:
    """Yields each run of steps in which a person had taken over from a policy."""
    marks = episode.extras.get("intervention", np.zeros(len(episode))) - episode.extras.get(ACTION_UNKNOWN, 0)
    for start, stop in np.flatnonzero(np.diff(marks > 0, prepend=False, append=False)).reshape(-1, 2).tolist():
        yield episode.part(start, stop)


def worth_cloning(data: Trajectories, ranking: Ranking) -> Trajectories:
    """Returns the kept episodes, and the corrections within the others."""
    if ranking.kept.all():
        return data
    parts = ([e] if is_kept else corrections(e) for e, is_kept in zip(data, ranking.kept, strict=True))
    return Trajectories.of(episode for part in parts for episode in part)


def in_words(tasks: Sequence[Trajectories], rankings: Sequence[Ranking]) -> list[str]:
    """Returns sentences on what was decided, for the log and the report."""
    pairs, lines = list(zip(tasks, rankings, strict=True)), []

    def of_tasks(count: int) -> str:
        return f" in {count} of {len(tasks)} tasks" if len(tasks) > 1 else ""

    dropped, total = Counter[str](), sum(map(len, tasks))
    for task, ranking in pairs:
        for success in task.success[~ranking.kept]:
            is_failure = ranking.by == "outcome" and success != 1
            dropped["are not known to have succeeded" if is_failure else "are well below their task's best return"] += 1
    lines += [f"{count:,} of {total:,} episodes {why}, and are not cloned" for why, count in dropped.items()]
    if count := sum(len(worth_cloning(task, ranking)) - ranking.kept.sum() for task, ranking in pairs):
        lines.append(f"{count:,} corrections by a person, within the other episodes, are cloned too")
    if count := sum(bool((task.success == 0).all()) for task in tasks):
        lines.append(f"no episode succeeded{of_tasks(count)}, so there are only failures to clone")
    if count := sum(ranking.outcomes_unknown and bool((task.success < 0).all()) for task, ranking in pairs):
        lines.append(
            f"episodes end early{of_tasks(count)}, and nothing says whether in success or in failure, "
            "so every episode is cloned; give each its `success`"
        )
    elif all(ranking.by == "nothing" for ranking in rankings) and not lines:
        lines.append(f"{why_no_model(tasks)}, and no outcome is given, so every episode is cloned")
    return lines
