"""What a head predicts: a chunk of actions, side by side, each as its distance from the pose where it commands one."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dpdt.data.poses import setpoints
from dpdt.data.scaling import Scaling
from dpdt.data.windows import TaskWindows, Windows, draw_windows
from dpdt.policy.spec import ModelSpec

STEPS_TO_FIT = 20_000
# Of an action in [-1, 1]. A joint that hardly moves is not blown up to count like the others.
LEAST_SPREAD = 0.01


class Chunking(nn.Module):
    """One absolute action stays in [-1, 1]. Anything else is standardised for each place in the chunk."""

    pose_matrix: Tensor
    pose_offset: Tensor
    mean: Tensor
    spread: Tensor
    reach: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, self.is_plain = spec, spec.chunk == 1 and not spec.relative_actions
        for name, initial in {
            "pose_matrix": torch.zeros(spec.observation_dim, spec.action_dim),
            "pose_offset": torch.zeros(spec.action_dim),
            "mean": torch.zeros(spec.chunk, spec.action_dim),
            "spread": torch.ones(spec.chunk, spec.action_dim),
        }.items():
            self.register_buffer(name, initial, persistent=not self.is_plain)
        self.register_buffer("reach", torch.ones(()), persistent=bool(spec.object_pose))

    def fit(self, tasks: Sequence[TaskWindows], scaling: Scaling) -> None:
        if self.is_plain:
            return
        if self.spec.relative_actions:
            found = setpoints([task.data for task in tasks], [*scaling.ignored_dims, *scaling.rotations.rewritten_dims])
            for buffer, values in zip((self.pose_matrix, self.pose_offset), found, strict=True):
                buffer.copy_(torch.from_numpy(values))
        windows = draw_windows(tasks, np.random.default_rng(0), STEPS_TO_FIT // len(tasks) + 2, 1, self.spec.chunk)
        offsets = self._offsets(windows, scaling).flatten(0, 2)
        self.mean.copy_(offsets.mean(0))
        self.spread.copy_(offsets.std(0).clamp(min=LEAST_SPREAD))

    @property
    def follows(self) -> Tensor:
        """Which action dimensions are relative."""
        return self.pose_matrix.sum(0) > 0

    def pose(self, observations: Tensor) -> Tensor:
        return observations @ self.pose_matrix + self.pose_offset

    def _turned(self, vectors: Tensor, observations: Tensor, sense: int) -> Tensor:
        """(..., chunk, action) into the object's frame, or with a `sense` of -1 out of it."""
        if not self.spec.object_pose:
            return vectors
        angle = sense * observations[..., None, self.spec.object_pose[2], None]
        x, y, cos, sin = vectors[..., :1], vectors[..., 1:2], angle.cos(), angle.sin()
        return torch.cat([x * cos + y * sin, y * cos - x * sin, vectors[..., 2:]], -1)

    def from_object(self, observations: Tensor) -> Tensor | None:
        """Where the pose lies, as the object sees it. A push is then the same wherever the object is."""
        if not self.spec.object_pose:
            return None
        away = self.pose(observations)[..., :2] - observations[..., list(self.spec.object_pose[:2])]
        return self._turned(away[..., None, :], observations, 1)[..., 0, :] / self.reach

    def _origin(self, observations: Tensor, scaling: Scaling) -> Tensor:
        return (scaling.actions(self.pose(observations)) * self.follows)[..., None, :]

    def _offsets(self, windows: Windows, scaling: Scaling) -> Tensor:
        offsets = scaling.actions(windows.chunks) - self._origin(windows.observations, scaling)
        return self._turned(offsets, windows.observations, 1)

    def targets(self, windows: Windows, scaling: Scaling) -> Tensor:
        """(..., chunk * action)"""
        return ((self._offsets(windows, scaling) - self.mean) / self.spread).flatten(-2)

    def to_user_units(self, outputs: Tensor, observations: Tensor, scaling: Scaling) -> Tensor:
        """(..., chunk, action), within the bounds."""
        offsets = outputs.unflatten(-1, self.mean.shape) * self.spread + self.mean
        return scaling.to_user_units(self._turned(offsets, observations, -1) + self._origin(observations, scaling))
