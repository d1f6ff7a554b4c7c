"""The state encoder expands the normalised state into the features that the network reads."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dpdt.data.memory import ACTION_SPANS, STATE_PARTS
from dpdt.data.sampling import sampled
from dpdt.data.scaling import Scaling, standardiser
from dpdt.data.windows import TaskWindows
from dpdt.policy.spec import ModelSpec

# The floor on a dimension's usual change, in its standard deviations, so that a steady sensor is not amplified.
LEAST_CHANGE = 0.01


class StateEncoder(nn.Module):
    """Joins the state, with its angles as cosine and sine, to its change since the last step and to the memory."""

    change_gain: Tensor
    memory_mean: Tensor
    memory_gain: Tensor
    # Indices are buffers, since a list would be copied to the device at every call.
    angle_dims: Tensor
    plain_dims: Tensor
    remembered: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, size = spec, spec.state_dim + len(spec.angle_dims)
        self.output_dim = size * (1 + spec.state_change)
        if spec.state_change:
            self.register_buffer("change_gain", torch.ones(size))
        # An angle's history jumps at each wrap. Of the actions only the switches are read, since the state may not show
        # them; the others would let a policy copy its last action.
        rotations, size, actions = spec.rotations, spec.observation_dim, spec.action_dim
        steady = sorted(set(range(size)) - {*rotations.turns, *rotations.rewritten_dims})
        switches = [STATE_PARTS * size + dim for dim, action in enumerate(spec.actions) if action.levels]
        remembered = [part * size + dim for part in range(STATE_PARTS) for dim in steady]
        remembered += [part * actions + dim for part in range(len(ACTION_SPANS)) for dim in switches]
        plain = [dim for dim in range(spec.state_dim) if dim not in spec.angle_dims]
        for name, dims in {"angle_dims": spec.angle_dims, "plain_dims": plain, "remembered": remembered}.items():
            self.register_buffer(name, torch.tensor(dims, dtype=torch.long), persistent=False)
        if spec.memory:
            self.output_dim += len(self.remembered)
            self.register_buffer("memory_mean", torch.zeros(len(self.remembered)))
            self.register_buffer("memory_gain", torch.ones(len(self.remembered)))

    def fit(self, tasks: Sequence[TaskWindows], scaling: Scaling) -> None:
        if self.spec.memory:
            mean, gain = standardiser([task.memory for task in tasks])
            of_state = scaling.observation_gain[: self.spec.observation_dim].repeat(STATE_PARTS).numpy() / 2
            mean[: len(of_state)], gain[: len(of_state)] = 0, of_state
            self.memory_mean.copy_(torch.from_numpy(mean)[self.remembered])
            self.memory_gain.copy_(torch.from_numpy(gain)[self.remembered])
        if not self.spec.state_change:
            return
        changes = []
        for task in sampled([task.data for task in tasks]):
            scaled = scaling.observations(torch.from_numpy(self.spec.side_by_side(task.columns)))
            states = self._unwrapped(scaled)
            changes.append(np.delete(np.diff(states.numpy(), axis=0), task.episode_ends[:-1] - 1, axis=0))
        squares = np.square(np.concatenate(changes))
        self.change_gain.copy_(1 / torch.from_numpy(squares.sum(0) / max(1, len(squares))).sqrt().clamp(LEAST_CHANGE))

    def _unwrapped(self, states: Tensor) -> Tensor:
        if not self.spec.angle_dims:
            return states
        angles = states[..., self.angle_dims]
        return torch.cat([states[..., self.plain_dims], 2**0.5 * angles.cos(), 2**0.5 * angles.sin()], -1)

    def _with_change(self, states: Tensor) -> list[Tensor]:
        """Returns the states, and any change since the step before, which is zero at a window's first step."""
        if not self.spec.state_change:
            return [states]
        return [states, (states - torch.cat([states[..., :1, :], states[..., :-1, :]], -2)) * self.change_gain]

    def forward(self, states: Tensor, memory: Tensor | None = None) -> Tensor:
        """Encodes states of shape (..., steps, state). With no `memory`, it uses that of an episode's first step."""
        parts = self._with_change(self._unwrapped(states))
        if self.spec.memory:
            read = states.new_zeros(*states.shape[:-1], 1) if memory is None else memory[..., self.remembered]
            parts.append((read - self.memory_mean) * self.memory_gain)
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]
