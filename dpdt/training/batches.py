"""Batches of windows, grouped by task so that each task's prompt is computed once."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from dpdt.data.columns import AS_READ, SIGHT, SIGHT_NOISE
from dpdt.data.windows import TaskWindows, Windows, draw_windows

# A window's states are moved together. Each also moves by this share alone, so that motion is not merely continued.
OWN_SHARE = 0.35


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

    def _jolts(self, random: np.random.Generator, shape: torch.Size, size: float) -> np.ndarray:
        """The actions stay as recorded, and so lead back."""
        tasks, windows, steps, dims = shape
        noise = random.standard_normal((tasks, windows, 1, dims), np.float32)
        return size * (noise + OWN_SHARE * random.standard_normal(shape, np.float32) if steps > 1 else noise)

    def __call__(self, random: np.random.Generator) -> Batch:
        chosen = random.choice(len(self.data), min(self.tasks, len(self.data)), replace=False)
        # A suite with few tasks fills the batch with more windows of each, or more demonstrations.
        repeats = self.tasks // len(chosen)
        if self.demonstration_steps:
            chosen, repeats = np.tile(chosen, repeats), 1
        data = [self.data[index] for index in chosen]
        windows = draw_windows(data, random, self.windows * repeats, self.context, self.chunk)
        if self.first_weight != 1:
            windows["weights"][:, :, 0] *= self.first_weight
            windows.columns["weights"] /= windows["weights"].mean()
        if self.state_noise:
            deviations = np.stack([task.deviation for task in data])[:, None, None]
            jolts = self._jolts(random, windows.observations.shape, self.state_noise) * deviations
            windows.columns["observations"] += torch.from_numpy(jolts).float()
        for name in [name for name in windows.columns if name.startswith(SIGHT)]:
            jolts = self._jolts(random, windows[name].shape, SIGHT_NOISE)
            if self.chunk == 1:
                # Feedback on a small object must be exact while the camera is still, so most windows get little.
                jolts *= random.random((*jolts.shape[:2], 1, 1), np.float32) ** 2
            windows.columns[name] += torch.from_numpy(jolts)
        if self.input_noise:
            # Relative actions keep the true pose as their origin, so motion comes to count for more than place.
            shifts = random.standard_normal(windows.observations[:, :, :1].shape, np.float32) * self.input_noise
            shifts *= np.stack([task.deviation for task in data])[:, None, None]
            windows.columns[AS_READ] = windows.observations + torch.from_numpy(shifts)
        shown = draw_windows(data, random, 1, self.demonstration_steps) if self.demonstration_steps else None
        return Batch(windows, torch.from_numpy(chosen), shown, self.accumulation)
