"""The state encoder expands the normalised state into the features that the network reads."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dpdt.data.columns import PIXELS
from dpdt.data.memory import ACTION_SPANS, STATE_PARTS
from dpdt.data.scaling import Scaling, standardiser
from dpdt.data.windows import TaskWindows
from dpdt.policy.encoders.format_2 import PixelKeypoints
from dpdt.policy.spec import ModelSpec

# The floor on a dimension's usual change, in its standard deviations, so that a steady sensor is not amplified.
LEAST_CHANGE = 0.01


class StateEncoder(nn.Module):
    """Joins the state, with its angles as cosine and sine, to its change since the last step and to the memory.

    The raw images of a format 2 policy are left out of these, and their keypoints are appended.
    """

    frequencies: Tensor
    change_gain: Tensor
    memory_mean: Tensor
    memory_gain: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, count = spec, spec.fourier_features
        self.keypoints = nn.ModuleDict({name: PixelKeypoints() for name in spec.sensors if name.startswith(PIXELS)})
        numbers = spec.state_dim - sum(spec.sensors[name][0] for name in self.keypoints)
        self.plain_dims = [dim for dim in range(numbers) if dim not in spec.angle_dims]
        size = numbers + len(spec.angle_dims) + 2 * bool(spec.object_pose)
        self.output_dim = size * (1 + spec.state_change) + 2 * count + PixelKeypoints.output_dim * len(self.keypoints)
        if count:
            self.register_buffer("frequencies", torch.zeros(size, count))
        if spec.state_change:
            self.register_buffer("change_gain", torch.ones(size))
        # An angle's history jumps at each wrap. Of the actions only the switches are read, since the state may not show
        # them; the others would let a policy copy its last action.
        rotations, size, actions = spec.rotations, spec.observation_dim, spec.action_dim
        steady = sorted(set(range(size)) - {*rotations.turns, *rotations.rewritten_dims})
        switches = [STATE_PARTS * size + dim for dim, action in enumerate(spec.actions) if action.levels]
        self.remembered = [part * size + dim for part in range(STATE_PARTS) for dim in steady]
        self.remembered += [part * actions + dim for part in range(len(ACTION_SPANS)) for dim in switches]
        if spec.memory:
            self.output_dim += len(self.remembered)
            self.register_buffer("memory_mean", torch.zeros(len(self.remembered)))
            self.register_buffer("memory_gain", torch.ones(len(self.remembered)))

    def fit(self, tasks: Sequence[TaskWindows], scaling: Scaling) -> None:
        if self.spec.memory:
            mean, gain = standardiser([task.memory for task in tasks])
            of_state = scaling.observation_gain[: self.spec.observation_dim].repeat(STATE_PARTS).numpy() / 2
            mean[: len(of_state)], gain[: len(of_state)] = 0, of_state
            self.memory_mean.copy_(torch.from_numpy(mean[self.remembered]))
            self.memory_gain.copy_(torch.from_numpy(gain[self.remembered]))
        if not self.spec.state_change:
            return
        changes = []
        for task in tasks:
            scaled = scaling.observations(torch.from_numpy(self.spec.side_by_side(task.sensed)))
            states = self._unwrapped(scaled, None)
            changes.append(np.delete(np.diff(states.numpy(), axis=0), task.ends[:-1] - 1, axis=0))
        squares = np.square(np.concatenate(changes))
        self.change_gain.copy_(1 / torch.from_numpy(squares.sum(0) / max(1, len(squares))).sqrt().clamp(LEAST_CHANGE))

    def _unwrapped(self, states: Tensor, from_object: Tensor | None) -> Tensor:
        if self.keypoints:
            parts = [part for name, part in self.spec.apart(states).items() if name not in self.keypoints]
            states = torch.cat([part.reshape(*states.shape[:-1], -1) for part in parts], -1)
        if self.spec.angle_dims:
            angles = states[..., list(self.spec.angle_dims)]
            states = torch.cat([states[..., self.plain_dims], 2**0.5 * angles.cos(), 2**0.5 * angles.sin()], -1)
        return states if from_object is None else torch.cat([states, from_object], -1)

    def forward(self, states: Tensor, from_object: Tensor | None = None, memory: Tensor | None = None) -> Tensor:
        """Encodes states of shape (..., steps, state). With no `memory`, it uses that of an episode's first step."""
        points = [network(self.spec.apart(states)[name]) for name, network in self.keypoints.items()]
        if self.spec.memory:
            read = states.new_zeros(*states.shape[:-1], 1) if memory is None else memory[..., self.remembered]
            points.append((read - self.memory_mean) * self.memory_gain)
        expanded = self._expanded(self._unwrapped(states, from_object))
        return torch.cat([expanded, *points], -1) if points else expanded

    def _expanded(self, states: Tensor) -> Tensor:
        """Appends each state's change since the step before, which is zero at a window's first step."""
        if not self.spec.state_change:
            return states
        parts = [states, (states - torch.cat([states[..., :1, :], states[..., :-1, :]], -2)) * self.change_gain]
        if self.spec.fourier_features:
            parts += [(phases := states @ self.frequencies).sin(), phases.cos()]
        return torch.cat(parts, -1)
