"""Serves windows of consecutive steps from memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dpdt.data.columns import ACTION_UNKNOWN, SOURCE_WEIGHT, is_sensed
from dpdt.data.episodes import Trajectories
from dpdt.data.memory import MEMORY, memories, memory_size, next_memory
from dpdt.data.spreads import spreads
from dpdt.errors import DpdtError

# The share of windows that start within the focus, where a suite has one.
FOCUS_SHARE = 0.75
# The most values of the memory that a task keeps. It is four times as wide as the state.
KEPT_MEMORY = 40_000_000


class Windows:
    """Holds named columns of shape (tasks, windows, steps, ...), in the user's units.

    Padding comes last, where causal attention hides it. `mask` is true at real steps; `weights` say how much
    each step counts in a loss, and are 0 at padding.
    """

    def __init__(self, observations: Tensor, actions: Tensor | None = None, returns: Tensor | None = None,
                 **others: Tensor | None) -> None:  # fmt: skip
        given = {"observations": observations, "actions": actions, "returns": returns, **others}
        self.columns = {name: values for name, values in given.items() if values is not None}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.columns:
            raise DpdtError(f"these windows have no column {name!r}; they have {', '.join(self.columns)}")
        return self.columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    @property
    def observations(self) -> Tensor:
        return self["observations"]

    @property
    def actions(self) -> Tensor | None:
        return self.columns.get("actions")

    @property
    def returns(self) -> Tensor | None:
        return self.columns.get("returns")

    @property
    def weights(self) -> Tensor | None:
        return self.columns.get("weights")

    @property
    def labels(self) -> Tensor:
        """Returns the target actions for behaviour cloning."""
        return self["clean_actions" if "clean_actions" in self else "actions"]

    @property
    def chunks(self) -> Tensor:
        """Returns the action chunk at each step: its label and the following labels, as (..., chunk, action)."""
        return self["chunks"] if "chunks" in self else self.labels[..., None, :]

    @property
    def previous(self) -> Tensor:
        """Returns the action and then the state of the step before each, which are NaN at a window's first."""
        steps = torch.cat([self["actions"], self.observations], -1)
        return torch.nn.functional.pad(steps[..., :-1, :], (0, 0, 1, 0), value=torch.nan)

    def map(self, change: Callable[[Tensor], Tensor]) -> Windows:
        return Windows(**{name: change(values) for name, values in self.columns.items()})

    def to(self, device: torch.device) -> Windows:
        return self.map(lambda values: moved(values, device))


def moved(values: Tensor, device: torch.device) -> Tensor:
    # Only the host's memory can be pinned, and only a pinned copy lets the host run ahead.
    if values.is_cpu and device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def window_rows(starts: np.ndarray, ends: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of each window, clamped before its end, and a mask of the rows that are not padding."""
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
    """Holds one task's steps, ready to be cut into windows."""

    def __init__(self, data: Trajectories, focus_steps: int | None = None) -> None:
        self.data = data
        self.observations, self.actions = data.observations, data.actions
        self.returns = returns_to_go(data)
        self.starts, self.ends = data.episode_starts, data.episode_ends
        self.focus_steps = focus_steps
        self._memory_size = memory_size(self.observations.shape[1], self.actions.shape[1])
        self._memory_stride = -(-len(self.actions) * self._memory_size // KEPT_MEMORY)

    @property
    def sensed(self) -> dict[str, np.ndarray]:
        others = {name: values for name, values in sorted(self.data.columns.items()) if is_sensed(name)}
        return {"observations": self.observations} | others

    @cached_property
    def deviation(self) -> np.ndarray:
        return spreads([self.observations])[1]

    @cached_property
    def memory(self) -> np.ndarray:
        """Returns the memory at each step. Of a large log it returns every few steps', from each episode's first."""
        kept = np.empty((self._memory_bounds[-1], self._memory_size), np.float32)
        for start, end, own in zip(self.starts, self.ends, np.split(kept, self._memory_bounds[1:-1]), strict=True):
            own[:] = memories(self.observations[start:end], self.actions[start:end])[:: self._memory_stride]
        return kept

    @cached_property
    def _memory_bounds(self) -> np.ndarray:
        return np.append(0, -((self.starts - self.ends) // self._memory_stride)).cumsum()

    def memory_at(self, rows: np.ndarray) -> np.ndarray:
        """Returns the memory at these rows, by stepping on from the latest one that is kept."""
        episodes = np.searchsorted(self.ends, rows, side="right")
        kept, behind = np.divmod(rows - self.starts[episodes], self._memory_stride)
        memory = self.memory[self._memory_bounds[episodes] + kept]
        for back in range(behind.max(), 0, -1):
            at = rows[is_due := behind >= back] - back
            given = memory[is_due], self.observations[at + 1] - self.observations[at], self.actions[at]
            memory[is_due] = next_memory(*map(torch.from_numpy, given)).numpy()
        return memory

    def steps(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Returns every column at these rows, and each next state. Where `has_next` is false, the state repeats."""
        episodes = np.searchsorted(self.ends, rows, side="right")
        is_last = rows + 1 == self.ends[episodes]
        finals = self.data.final_observations[episodes]
        ends_known = is_last & ~np.isnan(finals[..., 0])
        return {
            **{name: values[rows] for name, values in self.data.columns.items()},
            **({} if self.returns is None else {"returns": self.returns[rows]}),
            "next_observations": np.where(ends_known[..., None], finals, self.observations[rows + ~is_last]),
            "has_next": ~is_last | ends_known,
            "terminations": is_last & self.data.terminated[episodes],
        }

    def rows_after(self, rows: np.ndarray, offsets: Sequence[int] | np.ndarray) -> np.ndarray:
        """Returns the rows at these offsets, as (..., offsets). Past an episode's end, its last row is repeated."""
        lasts = self.ends[np.searchsorted(self.ends, rows, side="right")] - 1
        return np.minimum(rows[..., None] + offsets, lasts[..., None])

    def chunks(self, rows: np.ndarray, length: int) -> np.ndarray:
        return self.data.columns.get("clean_actions", self.actions)[self.rows_after(rows, np.arange(length))]

    def draw_rows(self, random: np.random.Generator, count: int, length: int) -> tuple[np.ndarray, np.ndarray]:
        episodes = np.searchsorted(self.ends, random.integers(self.ends[-1], size=count), side="right")
        starts, ends = self.starts[episodes], self.ends[episodes]
        spans = ends - starts
        if self.focus_steps:
            spans = np.where(random.random(count) < FOCUS_SHARE, np.minimum(spans, self.focus_steps), spans)
        # Offsets below zero fold onto the first step, which would otherwise lie in fewer windows than the rest.
        return window_rows(starts + np.maximum(random.integers(1 - length, spans), 0), ends, length)


def draw_windows(
    tasks: Sequence[TaskWindows],
    random: np.random.Generator,
    count: int,
    length: int,
    chunk: int = 1,
    *,
    memory: bool = False,
) -> Windows:
    drawn = [task.draw_rows(random, count, length) for task in tasks]
    steps = [task.steps(rows) for task, (rows, _) in zip(tasks, drawn, strict=True)]
    columns = {name: np.stack([each[name] for each in steps]) for name in steps[0]}
    if chunk > 1:
        columns["chunks"] = np.stack([task.chunks(rows, chunk) for task, (rows, _) in zip(tasks, drawn, strict=True)])
    if memory:
        columns[MEMORY] = np.stack([task.memory_at(rows) for task, (rows, _) in zip(tasks, drawn, strict=True)])
    mask = np.stack([real for _, real in drawn])
    # Weights average 1, so that the losses of a batch's parts average to the loss of the whole.
    weights = mask.astype(np.float32) * columns.get(SOURCE_WEIGHT, 1)
    if ACTION_UNKNOWN in columns:
        for own, task, (rows, _) in zip(weights, tasks, drawn, strict=True):
            own *= ~task.data.columns[ACTION_UNKNOWN][task.rows_after(rows, np.arange(chunk))].any(-1)
    columns |= {"mask": mask, "weights": weights / (weights.mean() or 1)}
    return Windows(**{name: torch.from_numpy(values) for name, values in columns.items()})
