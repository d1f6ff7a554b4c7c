"""What the state encoder reads besides the scaled state. A small network is slow to learn fine detail without it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dpdt.data.columns import PIXELS
from dpdt.data.scaling import Scaling
from dpdt.data.windows import TaskWindows
from dpdt.model.encoders.keypoints import Keypoints
from dpdt.model.spec import ModelSpec

# The deviation of a random feature's phase over the training data, in radians.
PHASE_SPREAD = 3.0
# In a dimension's own deviations. A sensor that hardly changes is not blown up.
LEAST_CHANGE = 0.01


class Lifting(nn.Module):
    """The state with its angles as cosine and sine, its change since the step before, and random Fourier features.

    Pictures take no part in those; their keypoints are put beside them.
    """

    frequencies: Tensor
    change_gain: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, count = spec, spec.fourier_features
        self.keypoints = nn.ModuleDict({name: Keypoints() for name in spec.sensors if name.startswith(PIXELS)})
        numbers = spec.state_dim - sum(spec.sensors[name][0] for name in self.keypoints)
        self.plain_dims = [dim for dim in range(numbers) if dim not in spec.angle_dims]
        size = numbers + len(spec.angle_dims)
        self.output_dim = (2 * (size + count) if count else size) + Keypoints.output_dim * len(self.keypoints)
        if count:
            self.register_buffer("frequencies", torch.randn(size, count) * (PHASE_SPREAD / size**0.5))
            self.register_buffer("change_gain", torch.ones(size))

    def fit(self, tasks: Sequence[TaskWindows], scaling: Scaling) -> None:
        if not self.spec.fourier_features:
            return
        changes = []
        for task in tasks:
            states = self._unwrapped(scaling.observations(torch.from_numpy(self.spec.side_by_side(task.sensed))))
            changes.append(np.delete(np.diff(states.numpy(), axis=0), task.ends[:-1] - 1, axis=0))
        squares = np.square(np.concatenate(changes))
        self.change_gain.copy_(1 / torch.from_numpy(squares.sum(0) / max(1, len(squares))).sqrt().clamp(LEAST_CHANGE))

    def _unwrapped(self, states: Tensor) -> Tensor:
        if self.keypoints:
            parts = [part for name, part in self.spec.apart(states).items() if name not in self.keypoints]
            states = torch.cat([part.reshape(*states.shape[:-1], -1) for part in parts], -1)
        if not self.spec.angle_dims:
            return states
        angles = states[..., list(self.spec.angle_dims)]
        return torch.cat([states[..., self.plain_dims], 2**0.5 * angles.cos(), 2**0.5 * angles.sin()], -1)

    def forward(self, states: Tensor) -> Tensor:
        """(..., steps, state)"""
        points = [network(self.spec.apart(states)[name]) for name, network in self.keypoints.items()]
        return torch.cat([self._lifted(states), *points], -1) if points else self._lifted(states)

    def _lifted(self, states: Tensor) -> Tensor:
        """A window's first step has no change."""
        states = self._unwrapped(states)
        if not self.spec.fourier_features:
            return states
        earlier, phases = torch.cat([states[..., :1, :], states[..., :-1, :]], -2), states @ self.frequencies
        return torch.cat([states, (states - earlier) * self.change_gain, phases.sin(), phases.cos()], -1)
