"""Measures how far along its task an episode gets, by comparison with the recorded episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpdt.data.episodes import Episode
from dpdt.policy.policy import Policy

MOST_STATES, MEASURED_EPISODES = 6000, 20
# In shares of the whole way: the most that one step can advance, and what counts as the end.
STRIDE, END = 0.15, 0.9
# An episode has left the data when it is this many times as far from it as recordings get from each other.
ROOM = 1.5


class Progress(NamedTuple):
    # From 0 at the start to 1 where the recordings end.
    reached: float
    # Whether it then left the recorded states.
    strayed: bool
    # Whether it also came as close to the recordings' ends as those come to each other.
    finished: bool

    @property
    def is_stuck(self) -> bool:
        return self.reached <= END


def coordinates(policy: Policy, states: Tensor) -> Tensor:
    """Returns normalised whole states, with each angle that goes right round as its cosine and its sine."""
    scaled, angles = policy.scaling.observations(states.to(policy.device)), list(policy.spec.angle_dims)
    sines, scaled[..., angles] = scaled[..., angles].sin(), scaled[..., angles].cos()
    return torch.cat([scaled, sines], -1)


class Course:
    """Gives each recorded state a progress: the share of its episode's path that lies before it.

    An episode advances to the nearest recorded state of about its own progress, so it cannot skip a stage. A course
    needs at least two recordings.
    """

    def __init__(self, policy: Policy, episodes: Sequence[Episode]) -> None:
        self.policy, self.episodes = policy, episodes[:: -(-sum(map(len, episodes)) // (4 * MOST_STATES))]
        self.episodes = self.episodes if len(self.episodes) > 1 else episodes[:2]
        states = [policy.spec.side_by_side(episode.columns) for episode in self.episodes]
        self._paths = [coordinates(policy, torch.from_numpy(each)).cpu() for each in states]
        ways = [path.diff(dim=0, prepend=path[:1]).norm(dim=1).cumsum(0) for path in self._paths]
        self._shares = [way / way[-1].clamp(min=1e-9) for way in ways]
        owners = torch.cat([torch.full([len(way)], index) for index, way in enumerate(ways)])
        every = slice(None, None, -(-len(owners) // MOST_STATES))
        self._known, self._progress = torch.cat(self._paths)[every], torch.cat(self._shares)[every]
        # Each recording is followed through the others, which shows how far a sound episode strays and gets.
        own = owners[every] == torch.arange(min(len(ways), MEASURED_EPISODES))[:, None]
        progress, distances = self._follow(self._paths[:MEASURED_EPISODES], own)
        self._far, self._end = ROOM * distances.amax(1).quantile(0.9), progress[:, -1].median().clamp(min=STRIDE)
        # The ends of recordings can lie far closer together than their ways there.
        at_end = distances.masked_fill(progress < END * progress[:, -1:], torch.inf).amin(1)
        self._far_at_end = ROOM * at_end.quantile(0.9).maximum(distances.median() / 4)

    def _follow(self, paths: Sequence[Tensor], barred: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the progress and the distance from the data, each (paths, steps). A path holds its last state."""
        steps, progress, found = torch.arange(max(map(len, paths))), torch.zeros(len(paths)), []
        known = self._known.square().sum(1)
        for states in torch.stack([path[steps.clamp(max=len(path) - 1)] for path in paths], 1):
            is_away = barred | ((self._progress - progress[:, None]).abs() > STRIDE)
            nearest = torch.addmm(known, states, self._known.T, alpha=-2).masked_fill_(is_away, torch.inf).argmin(1)
            distances = (states - self._known[nearest]).norm(dim=1).masked_fill(is_away.all(1), 1e9)
            progress = torch.maximum(progress, self._progress[nearest])
            found.append(torch.stack([progress, distances]))
        progress, distances = torch.stack(found, -1)
        return progress, distances

    def progress(self, played: Sequence[np.ndarray]) -> list[Progress]:
        """Returns the progress of each episode, which is given as its whole states."""
        paths = [coordinates(self.policy, torch.from_numpy(states)).cpu() for states in played]
        progress, distances = self._follow(paths, torch.tensor(False))
        is_near = (distances <= self._far).cummin(1)[0]
        shares = (progress * is_near / self._end).clamp(max=1)
        finished = ((shares > END) & (distances <= self._far_at_end)).any(1)
        return list(map(Progress, shares.amax(1).tolist(), (~is_near[:, -1]).tolist(), finished.tolist()))

    def stage(self, reached: float) -> tuple[int, list[str]]:
        """Returns the recordings' median step at this progress, and names the dimensions that change most next."""
        bounds, names = torch.tensor([reached, reached + STRIDE]) * self._end, self.policy.origin.observation_names
        rows = [torch.searchsorted(shares, bounds).clamp(max=len(shares) - 1) for shares in self._shares]
        changes = torch.stack([path[last] - path[first] for path, (first, last) in zip(self._paths, rows, strict=True)])
        sizes = changes.abs().mean(0)[: len(names)]
        most = sizes.argsort(descending=True)[:3].tolist()
        return int(torch.stack(rows)[:, 0].median()), [names[dim] for dim in most if 2 * sizes[dim] >= sizes.max()]

    def stops(self, failures: Sequence[Progress]) -> dict:
        """Describes where the median failure ends, for the verdict."""
        reached = float(np.median([each.reached for each in failures]))
        step, changing = self.stage(min(reached, END))
        strays = 2 * sum(each.strayed for each in failures) > len(failures)
        return {"failures": len(failures), "reached": reached, "step": step, "changing": changing, "strays": strays}
