"""Hindsight relabelling: segments of unlabelled play become demonstrations of how to reach a goal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from dpdt.controller import GOAL, part_dims
from dpdt.data.episodes import Trajectories
from dpdt.errors import DpdtError, nearest_choice

# The log is relabelled this many times, or as often as makes MOST_STEPS.
COPIES, MOST_STEPS = 20, 600_000
# A segment that is labelled with its own end has from SHORTEST to LONGEST steps, with a log-uniform length.
SHORTEST, LONGEST = 4, 128
# The share STITCHED of the segments of STRIDE steps seek a distant goal. Of TRIES random goals, one takes the first
# that it and the AHEAD steps after it bring nearer by the share DIRECT of the way that they go.
STITCHED, STRIDE, AHEAD, TRIES, DIRECT = 0.5, 8, 24, 8, 0.8
# The graph of recorded goals has at most this many nodes, and at least STEPS_A_NODE steps for each.
NODES, STEPS_A_NODE = 600, 20
# Episodes aim at their desired goal if, in the median, they end within this share of their first distance from it.
ARRIVED = 0.25


def _route_lengths(points: np.ndarray, is_last: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Returns each step's node, and the length of the shortest recorded route between each two nodes."""
    count = max(1, min(NODES, len(points) // STEPS_A_NODE))
    # Farthest-point sampling covers rarely visited places as finely as the others.
    sample = points[random.choice(len(points), min(len(points), 50 * count), replace=False)]
    centres, gaps = list[np.ndarray](), np.full(len(sample), np.inf)
    while len(centres) < count and gaps.max() > 0:
        centres.append(sample[gaps.argmax()])
        gaps = np.minimum(gaps, np.linalg.norm(sample - centres[-1], axis=1))
    nodes = scipy.spatial.KDTree(centres).query(points)[1]
    is_edge = np.zeros((len(centres), len(centres)), bool)
    is_edge[nodes[:-1][~is_last[:-1]], nodes[1:][~is_last[:-1]]] = True
    return nodes, scipy.sparse.csgraph.dijkstra(is_edge * scipy.spatial.distance.cdist(centres, centres))


def _segments(lengths: np.ndarray, is_last: np.ndarray) -> np.ndarray:
    """Cuts the rows into segments of these lengths and at the episodes' ends, and returns each segment's last row."""
    ends = lengths.cumsum() - 1
    return np.union1d(ends[ends < len(is_last)], np.flatnonzero(is_last))


def _goal_rows(points: np.ndarray, is_last: np.ndarray, copies: int, random: np.random.Generator) -> np.ndarray:
    """Returns the row whose state is each step's goal, for copies of the log that are laid end to end."""
    nodes, routes = _route_lengths(points, is_last, random)
    nodes, is_last = np.tile(nodes, copies), np.tile(is_last, copies)
    lengths = random.choice(np.geomspace(SHORTEST, LONGEST, 64).astype(int), len(nodes) // SHORTEST)
    ends = _segments(lengths, is_last)
    reached = np.repeat(ends, np.diff(ends, prepend=-1))

    # Stitching: a segment leads to any goal that it brings nearer, even if only other episodes go the rest of the way.
    ends, lasts = _segments(np.full(len(nodes) // STRIDE, STRIDE), is_last), np.flatnonzero(is_last)
    starts, goals = np.append(0, ends[:-1] + 1), random.integers(len(points), size=(TRIES, len(ends)))
    # Its last actions are judged too, by where they lead.
    ahead = np.minimum(ends + AHEAD, lasts[np.searchsorted(lasts, ends)])
    before, after = routes[nodes[starts], nodes[goals]], routes[nodes[ahead], nodes[goals]]
    progress = np.subtract(before, after, out=np.zeros(goals.shape), where=np.isfinite(before + after))
    is_on_route = progress > DIRECT * routes[nodes[starts], nodes[ahead]]
    is_stitched = is_on_route.any(0) & (random.random(len(ends)) < STITCHED)
    distant = np.repeat(
        np.where(is_stitched, goals[is_on_route.argmax(0), np.arange(len(ends))], -1), ends - starts + 1
    )
    return np.where(distant < 0, reached % len(points), distant)


@dataclass(frozen=True)
class Goals:
    """Names the state's dimensions that a goal sets, and those that hold the goal. With none, it is a column."""

    achieved: Sequence[int]
    desired: Sequence[int] = ()

    def _with(self, data: Trajectories, goals: np.ndarray) -> Trajectories:
        if not self.desired:
            return replace(data, columns={**data.columns, GOAL: goals})
        states = data.observations.copy()
        states[:, self.desired] = goals
        return replace(data, columns={**data.columns, "observations": states})

    def at_ends(self, data: Trajectories) -> Trajectories:
        """Gives each episode the goal that it ended at."""
        lasts = np.repeat(data.episode_ends - 1, data.episode_ends - data.episode_starts)
        return self._with(data, data.observations[lasts][:, self.achieved])

    def relabelled(self, data: Trajectories, random: np.random.Generator) -> Trajectories:
        """Returns copies of the episodes whose goal changes every few steps. Recorded rewards do not apply.

        The episodes stay whole, since an action chunk and the memory reach past the steps that share a goal.
        """
        achieved, steps = data.observations[:, self.achieved], len(data.observations)
        copies, is_last = min(COPIES, -(-MOST_STEPS // steps)), np.isin(np.arange(1, steps + 1), data.episode_ends)
        goals = _goal_rows(achieved / achieved.std(0).clip(min=1e-9), is_last, copies, random)
        copied = Trajectories.of([replace(episode, rewards=None, success=True) for episode in data] * copies)
        return self._with(copied, achieved[goals])


def _aim_at_their_goals(tasks: Sequence[Trajectories], goals: Goals) -> bool:
    def misses(task: Trajectories, rows: np.ndarray) -> np.ndarray:
        states = task.observations[rows]
        return np.linalg.norm(states[:, goals.achieved] - states[:, goals.desired], axis=1)

    first = np.median(np.concatenate([misses(task, task.episode_starts) for task in tasks]))
    last = np.median(np.concatenate([misses(task, task.episode_ends - 1) for task in tasks]))
    return bool(last <= ARRIVED * first or np.mean(np.concatenate([task.success == 1 for task in tasks])) >= 0.5)


def goals_of(tasks: Sequence[Trajectories], names: Sequence[str], given: Sequence[int | str]) -> Goals | None:
    """Returns the goals to relabel by: the `given` ones, or else those of a log that wanders past its desired goals."""
    achieved, desired = part_dims(names, "achieved_goal"), part_dims(names, "desired_goal")
    if not given:
        found = Goals(achieved, desired)
        return found if desired and len(achieved) == len(desired) and not _aim_at_their_goals(tasks, found) else None
    dims: list[int] = []
    for each in given:
        if not (own := part_dims(names, each) if isinstance(each, str) else [each] * (each < len(names))):
            raise DpdtError(
                f"train.goal_dims has {each}, which is not in the state; {nearest_choice(str(each), names)}"
            )
        dims += own
    if desired and len(desired) != len(dims):
        raise DpdtError(
            f"train.goal_dims names {len(dims)} dimensions, but the state's desired_goal has {len(desired)}"
        )
    return Goals(dims, desired)
