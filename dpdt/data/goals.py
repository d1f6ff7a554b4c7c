"""Hindsight relabelling: pieces of unlabelled play become demonstrations of how to reach a goal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from dpdt.controller import GOAL, part_dims
from dpdt.data.episodes import Trajectories
from dpdt.errors import DpdtError, nearest_choice

# Each of the two kinds of piece adds up to this many times the recorded steps, but at most to MOST_STEPS.
COPIES, MOST_STEPS = 10, 300_000
# A piece that is labelled with its own end has from SHORTEST to LONGEST steps, with a log-uniform length.
SHORTEST, LONGEST = 4, 128
# A piece that is labelled with a distant goal has STRIDE steps. Of TRIES random goals, it takes the first that it and
# the AHEAD steps after it bring nearer by the share DIRECT of the way that they go.
STRIDE, AHEAD, TRIES, DIRECT = 8, 24, 8, 0.8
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


def _pieces(data: Trajectories, points: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Returns each piece's first and last row, and the row whose state is its goal."""
    rows = np.arange(len(points))
    lasts = data.episode_ends[np.searchsorted(data.episode_ends, rows, side="right")] - 1
    steps = min(COPIES * len(points), MOST_STEPS)
    lengths = np.geomspace(SHORTEST, LONGEST, 64).astype(int)
    firsts = random.integers(len(points), size=int(steps / lengths.mean()) + 1)
    ends = np.minimum(firsts + random.choice(lengths, len(firsts)), lasts[firsts])

    # Stitching: a piece leads to any goal that it brings nearer, even if only other episodes go the rest of the way.
    nodes, routes = _route_lengths(points, lasts == rows, random)
    starts = random.integers(len(points), size=steps // STRIDE + 1)
    goals = random.integers(len(points), size=(TRIES, len(starts)))
    # Its last actions are judged too, by where they lead.
    stops, ahead = (np.minimum(starts + each, lasts[starts]) for each in (STRIDE - 1, STRIDE + AHEAD))
    before, after = routes[nodes[starts], nodes[goals]], routes[nodes[ahead], nodes[goals]]
    progress = np.subtract(before, after, out=np.zeros(goals.shape), where=np.isfinite(before + after))
    is_on_route = progress > DIRECT * routes[nodes[starts], nodes[ahead]]
    best, goals = is_on_route.any(0), goals[is_on_route.argmax(0), np.arange(len(starts))]
    return np.append(firsts, starts[best]), np.append(ends, stops[best]), np.append(ends, goals[best])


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
        """Cuts the episodes into overlapping pieces, each a success for its goal. Recorded rewards do not apply."""
        achieved = data.observations[:, self.achieved]
        firsts, lasts, goals = _pieces(data, achieved / achieved.std(0).clip(min=1e-9), random)
        lengths, episodes = lasts - firsts + 1, np.searchsorted(data.episode_ends, firsts, side="right")
        rows = np.concatenate([np.arange(first, last + 1) for first, last in zip(firsts, lasts, strict=True)])
        spans = list(zip(episodes, firsts - data.episode_starts[episodes], lengths, strict=True))
        pieces = Trajectories(
            {name: values[rows] for name, values in data.columns.items() if name != "rewards"},
            np.cumsum(lengths),
            np.zeros(len(lengths), bool),
            np.full((len(lengths), data.observations.shape[1]), np.nan, np.float32),
            data.episode_numbers[episodes],
            {camera: [own[e][at : at + n] for e, at, n in spans] for camera, own in data.images.items()},
            np.ones(len(lengths), np.int8),
        )
        return self._with(pieces, achieved[np.repeat(goals, lengths)])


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
