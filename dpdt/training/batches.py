"""A batch groups its windows by task, so that each task's prompt is computed once."""

from collections.abc import Callable, Iterable, Sequence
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
from dpdt.data.robot import Robot
from dpdt.data.rotations import Rotations
from dpdt.data.spreads import spreads
from dpdt.data.windows import TaskWindows, Windows, draw_windows, moved
from dpdt.policy.heads.base import NoiseSource
from dpdt.policy.policy import Policy

# A window's states share one noise. Each adds this share of its own, so that the policy cannot just extrapolate motion.
OWN_SHARE = 0.35
# Noise on the memory, in standard deviations. It blurs past states, so no episode can be recognised by its history.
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
    # This process's share of a batch that several processes split, as in `Targets`.
    share: tuple[int, slice] | None = None
    noise_source: NoiseSource | None = None

    def tensors(self) -> dict[str, Tensor]:
        groups = {"windows": self.windows, "demonstrations": self.demonstrations}
        columns = {f"{group}/{n}": v for group, each in groups.items() if each for n, v in each.columns.items()}
        return columns | ({} if self.tasks is None else {"tasks": self.tasks})

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        return replace(
            self,
            windows=self.windows.map(change),
            tasks=None if self.tasks is None else change(self.tasks),
            demonstrations=self.demonstrations and self.demonstrations.map(change),
        )

    def to(self, device: torch.device) -> "Batch":
        return self.map(lambda values: moved(values, device))

    @property
    def size(self) -> int:
        """Returns the number of windows of each task."""
        return self.windows.observations.shape[1]

    def part(self, index: int, processes: int = 1) -> "Batch":
        own = slice(index, None, self.parts * processes)
        windows = self.windows.map(lambda values: values[:, own])
        return replace(self, windows=windows, share=(self.size, own) if processes > 1 else None)


def torch_generator(random: np.random.Generator) -> torch.Generator:
    """Returns a generator that is seeded from `random`. Torch draws normal numbers twice as fast as NumPy."""
    return torch.Generator().manual_seed(int(random.integers(2**63)))


def no_batch(_: np.random.Generator) -> Batch:
    """Returns a placeholder, for a loss that needs no data or draws its own with the batch's generator."""
    return Batch(Windows(torch.zeros(1, 1)))


def _deviations_of(tasks: Iterable[np.ndarray]) -> Tensor:
    """Returns the standard deviations of each task's rows, (tasks, 1, 1, values)."""
    return torch.from_numpy(np.stack([spreads([rows])[1] for rows in tasks])).float()[:, None, None]


def _discounted(task: TaskWindows, steps: int) -> TaskWindows:
    columns, discounted = task.data.columns, copy(task)
    labels = columns.get("clean_actions", task.actions)
    weights = columns.get(SOURCE_WEIGHT, 1) * hesitation_weights(list(task.sensed.values()), labels, task.ends, steps)
    discounted.data = replace(task.data, columns={**columns, SOURCE_WEIGHT: weights})
    return discounted


def _jolt(values: Tensor, size: float | Tensor, generator: torch.Generator) -> None:
    """Adds input noise. Actions stay as recorded, which teaches recovery; low-noise windows teach precision."""
    tasks, windows, steps, dims = values.shape
    sizes = 2 * torch.rand(tasks, windows, 1, 1, generator=generator) * size
    values += torch.randn(tasks, windows, 1, dims, generator=generator).mul_(sizes)
    if steps > 1:
        values.addcmul_(torch.randn(values.shape, generator=generator), sizes, value=OWN_SHARE)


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
    # The loss weight of a window's first step, relative to each later step.
    first_weight: float = 1
    memory: bool = False
    rotations: Rotations = field(default_factory=Rotations)

    @classmethod
    def of(cls, data: Sequence[TaskWindows], model: Any, robot: Robot, **settings: Any) -> "TaskBatches":
        """Builds all batches from episodes. `model` is a spec or its settings; `settings` are the `batch` keys."""
        # A first step shows no change. That teaches chunks to start from rest, but only harms single-step feedback.
        usual: dict = {"first_weight": FIRST_WEIGHT} if model.state_change and model.chunk == 1 else {}
        # Nor does it show the previous action, which an integral action builds on.
        needed = {"first_weight": 0} if robot.integrates and model.state_change and model.context > 1 else {}
        data = [_discounted(task, model.chunk // 2) for task in data] if model.chunk > 1 else data
        return cls(
            data,
            model.context,
            chunk=model.chunk,
            memory=model.memory,
            rotations=robot.rotations,
            **usual | settings | needed,
        )

    @classmethod
    def like(cls, policy: Policy, data: Sequence[TaskWindows], **settings: Any) -> "TaskBatches":
        """Returns batches for fine-tuning a trained policy, with the noise that it was trained with."""
        noise = {key: value for key, value in policy.origin.params.get("batch", {}).items() if key.endswith("noise")}
        return cls.of(data, policy.spec, Robot(policy.spec.actions, policy.spec.rotations), **noise | settings)

    @cached_property
    def _deviations(self) -> Tensor:
        return _deviations_of(self.rotations.unwrapped(task.observations) for task in self.data)

    @cached_property
    def _memory_noise(self) -> Tensor:
        sizes = ACTION_MEMORY_NOISE * _deviations_of(task.memory for task in self.data)
        of_state = STATE_MEMORY_NOISE * self._deviations.tile(STATE_PARTS)
        sizes[..., : of_state.shape[-1]] = of_state
        return sizes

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
        tasks, generator = torch.from_numpy(chosen), torch_generator(random)
        if self.state_noise:
            _jolt(windows.observations, self.state_noise * self._deviations[tasks], generator)
        if self.memory:
            _jolt(windows[MEMORY], self._memory_noise[tasks], generator)
        for name in [name for name in windows.columns if name.startswith(SIGHT)]:
            # Single-step feedback on a small object must be precise, so it gets less noise than action chunks do.
            _jolt(windows[name], SIGHT_NOISE if self.chunk > 1 else SIGHT_NOISE / 3, generator)
        if self.input_noise:
            # Relative actions keep the true pose as their origin, so motion comes to count for more than place.
            shifts = torch.randn(windows.observations[:, :, :1].shape, generator=generator) * self.input_noise
            windows.columns[AS_READ] = windows.observations + shifts * self._deviations[tasks]
        shown = draw_windows(data, random, 1, self.demonstration_steps) if self.demonstration_steps else None
        return Batch(windows, tasks, shown, self.accumulation)
