"""Batches of windows, grouped by task so that each task's prompt is computed once."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dpdt.data.columns import AS_READ, SIGHT, SIGHT_NOISE, SOURCE_WEIGHT
from dpdt.data.memory import MEMORY, STATE_PARTS
from dpdt.data.pauses import hesitation_weights
from dpdt.data.rotations import Rotations
from dpdt.data.windows import TaskWindows, Windows, draw_windows
from dpdt.policy.policy import Policy

# A window's states are moved together. Each also moves by this share alone, so that motion is not merely continued.
OWN_SHARE = 0.35
# The noise on the memory, in deviations. Of the state it leaves only the outline, so no episode is known by its past.
STATE_MEMORY_NOISE, ACTION_MEMORY_NOISE = 0.6, 0.1
FIRST_WEIGHT = 0.05


@dataclass(frozen=True)
class Batch:
    windows: Windows
    # The training task of each row of windows; None when adapting to a new one.
    tasks: Tensor | None = None
    # One more window of each task, for conditioners that read a demonstration.
    demonstrations: Windows | None = None
    # How many parts the gradient is accumulated over.
    parts: int = 1
    # For a loss's random numbers. In training it is seeded by the step, and it is always on the CPU.
    generator: torch.Generator = field(default_factory=torch.Generator)
    # Of a batch that processes share, as `Targets` has it.
    share: tuple[int, slice] | None = None

    def to(self, device: torch.device) -> "Batch":
        return replace(
            self,
            windows=self.windows.to(device),
            tasks=None if self.tasks is None else self.tasks.to(device, non_blocking=True),
            demonstrations=self.demonstrations and self.demonstrations.to(device),
        )

    @property
    def size(self) -> int:
        """Windows of each task."""
        return self.windows.observations.shape[1]

    def part(self, index: int, processes: int = 1) -> "Batch":
        own = slice(index, None, self.parts * processes)
        windows = self.windows.map(lambda values: values[:, own])
        return replace(self, windows=windows, share=(self.size, own) if processes > 1 else None)


def no_batch(_: np.random.Generator) -> Batch:
    """For a loss that needs no data, or draws its own with the batch's generator."""
    return Batch(Windows(torch.zeros(1, 1)))


def _discounted(task: TaskWindows, steps: int) -> TaskWindows:
    columns, discounted = task.data.columns, copy(task)
    labels = columns.get("clean_actions", task.actions)
    weights = columns.get(SOURCE_WEIGHT, 1) * hesitation_weights(list(task.sensed.values()), labels, task.ends, steps)
    discounted.data = replace(task.data, columns={**columns, SOURCE_WEIGHT: weights})
    return discounted


@dataclass(frozen=True)
class TaskBatches:
    data: Sequence[TaskWindows]
    context: int
    tasks: int
    windows: int
    accumulation: int = 1
    demonstration_steps: int = 0
    chunk: int = 1
    state_noise: float = 0
    input_noise: float = 0
    # Of a window's first step in the loss, beside each later one.
    first_weight: float = 1
    memory: bool = False
    rotations: Rotations = field(default_factory=Rotations)

    @classmethod
    def of(cls, data: Sequence[TaskWindows], model: Any, rotations: Rotations, **settings: Any) -> "TaskBatches":
        """The one way from episodes to batches. `model` is a spec or its settings, and `settings` those of `batch`."""
        # A first step shows no change. Plans gain by that, as they learn to start from rest; feedback only loses.
        usual: dict = {"first_weight": FIRST_WEIGHT} if model.state_change and model.chunk == 1 else {}
        data = [_discounted(task, model.chunk // 2) for task in data] if model.chunk > 1 else data
        return cls(data, model.context, chunk=model.chunk, memory=model.memory, rotations=rotations, **usual | settings)

    @classmethod
    def like(cls, policy: Policy, data: Sequence[TaskWindows], **settings: Any) -> "TaskBatches":
        """For tuning a trained policy, with the noise that it was trained with."""
        noise = {key: value for key, value in policy.origin.params.get("batch", {}).items() if key.endswith("noise")}
        return cls.of(data, policy.spec, policy.spec.rotations, **noise | settings)

    @cached_property
    def _deviations(self) -> np.ndarray:
        """(tasks, 1, 1, state)"""
        return np.stack([self.rotations.unwrapped(task.observations).std(0) for task in self.data])[:, None, None]

    @cached_property
    def _memory_noise(self) -> np.ndarray:
        sizes = ACTION_MEMORY_NOISE * np.stack([task.memory.std(0) for task in self.data])[:, None, None]
        sizes[..., : STATE_PARTS * self._deviations.shape[-1]] = STATE_MEMORY_NOISE * np.tile(
            self._deviations, STATE_PARTS
        )
        return sizes

    def _jolts(self, random: np.random.Generator, shape: torch.Size, size: float | np.ndarray) -> Tensor:
        """The actions stay as recorded, and so lead back. Some windows get little noise, and teach precision."""
        tasks, windows, steps, dims = shape
        noise = random.standard_normal((tasks, windows, 1, dims), np.float32)
        noise = noise + OWN_SHARE * random.standard_normal(shape, np.float32) if steps > 1 else noise
        return torch.from_numpy(2 * random.random((tasks, windows, 1, 1), np.float32) * size * noise)

    def __call__(self, random: np.random.Generator) -> Batch:
        chosen = random.choice(len(self.data), min(self.tasks, len(self.data)), replace=False)
        # A suite with few tasks fills the batch with more windows of each, or more demonstrations.
        repeats = self.tasks // len(chosen)
        if self.demonstration_steps:
            chosen, repeats = np.tile(chosen, repeats), 1
        data = [self.data[index] for index in chosen]
        windows = draw_windows(data, random, self.windows * repeats, self.context, self.chunk, memory=self.memory)
        if self.first_weight != 1:
            windows["weights"][:, :, 0] *= self.first_weight
            windows.columns["weights"] /= windows["weights"].mean().clamp(min=1e-9)
        if self.state_noise:
            size = self.state_noise * self._deviations[chosen]
            windows.columns["observations"] += self._jolts(random, windows.observations.shape, size)
        if self.memory:
            windows.columns[MEMORY] += self._jolts(random, windows[MEMORY].shape, self._memory_noise[chosen])
        for name in [name for name in windows.columns if name.startswith(SIGHT)]:
            # Feedback on a small object must be exact while the camera is still, so it gets less than a plan does.
            size = SIGHT_NOISE if self.chunk > 1 else SIGHT_NOISE / 3
            windows.columns[name] += self._jolts(random, windows[name].shape, size)
        if self.input_noise:
            # Relative actions keep the true pose as their origin, so motion comes to count for more than place.
            shifts = random.standard_normal(windows.observations[:, :, :1].shape, np.float32) * self.input_noise
            shifts *= self._deviations[chosen]
            windows.columns[AS_READ] = windows.observations + torch.from_numpy(shifts)
        shown = draw_windows(data, random, 1, self.demonstration_steps) if self.demonstration_steps else None
        return Batch(windows, torch.from_numpy(chosen), shown, self.accumulation)
