"""Windows of consecutive steps, served from memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from dpdt.data.episodes import Trajectories

if TYPE_CHECKING:
    from jaxtyping import Float

# The share of windows that start within the focus, where a suite has one.
FOCUS_SHARE = 0.75


@dataclass(frozen=True)
class Windows:
    """In the user's units. Padding comes last, where causal attention hides it, and has weight 0."""

    observations: Float[torch.Tensor, "tasks windows steps state"]
    actions: Float[torch.Tensor, "tasks windows steps action"] | None = None
    returns: Float[torch.Tensor, "tasks windows steps"] | None = None
    weights: Float[torch.Tensor, "tasks windows steps"] | None = None

    def map(self, change: Callable[[torch.Tensor], torch.Tensor]) -> Windows:
        return Windows(**{name: change(value) for name, value in vars(self).items() if value is not None})

    def to(self, device: torch.device) -> Windows:
        if device.type != "cuda":
            return self.map(lambda value: value.to(device))
        return self.map(lambda value: value.pin_memory().to(device, non_blocking=True))


def window_rows(starts: np.ndarray, ends: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each window, stopping before its `end`, and which of them are real."""
    rows = starts[:, None] + np.arange(length)
    return np.minimum(rows, ends[:, None] - 1), rows < ends[:, None]


def returns_to_go(data: Trajectories) -> np.ndarray | None:
    if data.rewards is None:
        return None
    returns = np.empty_like(data.rewards)
    for start, end in zip(data.episode_starts, data.episode_ends, strict=True):
        returns[start:end] = np.cumsum(data.rewards[start:end][::-1], dtype=np.float64)[::-1]
    return returns


class TaskWindows:
    """One task's steps, ready to be cut into windows."""

    def __init__(self, data: Trajectories, focus_steps: int | None = None) -> None:
        self.observations, self.actions = data.observations, data.actions
        self.returns = returns_to_go(data)
        self.starts, self.ends = data.episode_starts, data.episode_ends
        self.focus_steps = focus_steps

    def draw_rows(self, random: np.random.Generator, count: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        episodes = np.searchsorted(self.ends, random.integers(self.ends[-1], size=count), side="right")
        starts, ends = self.starts[episodes], self.ends[episodes]
        spans = ends - starts
        if self.focus_steps:
            spans = np.where(random.random(count) < FOCUS_SHARE, np.minimum(spans, self.focus_steps), spans)
        # Offsets below zero fold onto the first step, which would otherwise lie in fewer windows than the rest.
        return window_rows(starts + np.maximum(random.integers(1 - length, spans), 0), ends, length)


def draw_windows(tasks: Sequence[TaskWindows], random: np.random.Generator, count: int, length: int) -> Windows:
    drawn = [task.draw_rows(random, count, length) for task in tasks]

    def gather(field: str) -> torch.Tensor:
        pairs = zip(tasks, drawn, strict=True)
        return torch.from_numpy(np.stack([getattr(task, field)[rows] for task, (rows, _) in pairs]))

    real = np.stack([real for _, real in drawn]).astype(np.float32)
    returns = None if tasks[0].returns is None else gather("returns")
    # Weights average 1, so that the losses of a batch's parts average to the loss of the whole.
    return Windows(gather("observations"), gather("actions"), returns, torch.from_numpy(real / real.mean()))
