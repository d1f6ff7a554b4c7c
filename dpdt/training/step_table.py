"""A step table lays episodes end to end on a policy's device, as the tokens that a `StepNetwork` reads."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dpdt.data.columns import ACTION_UNKNOWN, SOURCE_WEIGHT
from dpdt.data.windows import TaskWindows, Windows
from dpdt.policy.policy import Policy

# Past this many values, each task gives only its first episodes.
MOST_VALUES = 50_000_000
# A step's pace is its distance from the step that comes this much later.
PACE_STEPS = 4
# The relative chance of drawing a step that comes after a suite's `focus_steps`.
LATE_WEIGHT = 0.1


def _columns(policy: Policy, task: TaskWindows, most_rows: int) -> tuple[Tensor, ...]:
    ends = task.ends[: max(2, int(np.searchsorted(task.ends, most_rows)))]
    columns = {name: values[: ends[-1]] for name, values in task.data.columns.items()}
    weights = np.ones(ends[-1]) * columns.get(SOURCE_WEIGHT, 1) * (columns.get(ACTION_UNKNOWN, 0) == 0)
    windows = Windows(**{name: torch.from_numpy(values)[None, :, None] for name, values in columns.items()})
    tokens, labels = (read(windows.to(policy.device))[0, :, 0] for read in (policy.tokens, policy.targets))
    return tokens, labels, tokens.new_tensor(weights), torch.from_numpy(np.diff(ends, prepend=0)).to(policy.device)


class StepTable:
    """Holds all steps, with tasks and episodes numbered in order. The backbone of `policy` must be a `StepNetwork`."""

    @torch.no_grad()
    def __init__(self, policy: Policy, data: Sequence[TaskWindows]) -> None:
        most_rows = MOST_VALUES // (len(data) * (policy.spec.state_dim + policy.spec.action_dim))
        parts = [_columns(policy, task, most_rows) for task in data]
        self.tokens, self.labels, self.weights, lengths = map(torch.cat, zip(*parts, strict=True))
        self.states = self.tokens[:, : -policy.spec.encoded_dim]
        self.counts = lengths.new_tensor([len(part[-1]) for part in parts])
        self.first_episodes, self.starts = self.counts.cumsum(0) - self.counts, lengths.cumsum(0) - lengths
        self.lasts = self.starts + lengths - 1
        # Steps are drawn by the square root of their pace, so that neither a long rest nor a fast move dominates.
        shares, focus = [], data[0].focus_steps or np.inf
        for states in np.split(self.states.cpu().double().numpy(), (self.lasts[:-1] + 1).tolist()):
            steps = np.arange(len(states))
            paces = np.linalg.norm(states[(steps + PACE_STEPS).clip(max=steps[-1])] - states, axis=1)
            chances = np.sqrt(paces) * np.where(steps < focus, 1, LATE_WEIGHT) + 1e-9
            shares.append(chances / chances.sum())
        self._progress = torch.from_numpy(np.concatenate(shares).cumsum()).to(policy.device)

    def uniform(self, generator: torch.Generator, *shape: int) -> Tensor:
        return torch.rand(shape, generator=generator).to(self.tokens.device)

    def episodes(self, tasks: Tensor, generator: torch.Generator, count: int) -> Tensor:
        """Draws episodes of each task at random, and returns their numbers, (tasks, count)."""
        drawn = (self.uniform(generator, len(tasks), count) * self.counts[tasks, None]).long()
        return self.first_episodes[tasks, None] + drawn

    def rows(self, episodes: Tensor, progress: Tensor) -> Tensor:
        """Returns the rows that lie `progress` of the way through the episodes, from 0 to 1."""
        found = torch.searchsorted(self._progress, (episodes + progress.double()).contiguous())
        return found.clamp(self.starts[episodes], self.lasts[episodes])

    def later(self, episodes: Tensor, rows: Tensor, steps: int | Tensor) -> Tensor:
        """Returns the rows that come `steps` later, or an episode's last row if it ends sooner."""
        return (rows + steps).minimum(self.lasts[episodes])

    def rows_of(self, task: int, episodes: int | None = None) -> Tensor:
        """Returns the rows of a task's first episodes that have a known action and a next step."""
        first, count = int(self.first_episodes[task]), int(self.counts[task])
        last = first + min(count, episodes or count) - 1
        rows = torch.arange(int(self.starts[first]), int(self.lasts[last]) + 1, device=self.tokens.device)
        return rows[(self.weights[rows] > 0) & ~torch.isin(rows, self.lasts)]
