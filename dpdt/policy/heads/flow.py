"""The flow-matching head learns the velocity along straight paths from noise to actions, and follows it to sample."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from dpdt.policy.heads.base import Head, Targets
from dpdt.policy.layers import residual_blocks
from dpdt.policy.spec import ModelSpec

BLOCKS, EULER_STEPS, TIME_FREQUENCIES = 3, 8, 4
# The noise paths drawn for each feature vector, since each vector costs a pass of the transformer.
DRAWS = 2
LEAST_HIDDEN = 32


class Flow(Head):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.noise_dim, hidden = spec.output_dim, max(spec.io_hidden, LEAST_HIDDEN)
        self.condition = nn.Linear(spec.width, hidden)
        self.read = nn.Linear(spec.output_dim + 2 * TIME_FREQUENCIES, hidden)
        self.blocks = residual_blocks(BLOCKS, hidden)
        self.write = nn.Linear(hidden, spec.output_dim + 1)
        nn.init.zeros_(self.write.weight)

    def _written(self, condition: Tensor, points: Tensor, times: Tensor) -> Tensor:
        angles = times * (torch.arange(1, TIME_FREQUENCIES + 1, device=times.device) * (torch.pi / 2))
        hidden = condition + self.read(torch.cat([points, angles.sin(), angles.cos()], -1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        # bf16 would round actions to 3 digits.
        with torch.autocast(hidden.device.type, enabled=False) if hidden.dtype != points.dtype else nullcontext():
            return self.write(hidden.float())

    def _velocity(self, condition: Tensor, points: Tensor, times: Tensor) -> Tensor:
        written = self._written(condition, points, times)
        # Most of the velocity undoes the noise, and a long chunk's noise does not fit through the hidden units.
        return written[..., 1:] + written[..., :1] * points

    def loss(self, features: Tensor, targets: Targets) -> Tensor:
        goal = targets.actions
        noise, times = targets.noise(torch.randn, goal.shape[-1], DRAWS), targets.noise(torch.rand, 1, DRAWS)
        velocity = self._velocity(self.condition(features), noise + times * (goal - noise), times)
        return (velocity - (goal - noise)).square().mean((0, -1))

    def _sample(self, features: Tensor, points: Tensor) -> Tensor:
        condition = self.condition(features)
        for step in range(EULER_STEPS):
            times = torch.full_like(points[..., :1], step / EULER_STEPS)
            points = points + self._velocity(condition, points, times) / EULER_STEPS
        return points

    def predict(self, features: Tensor, generator: torch.Generator | None) -> Tensor:
        shape = (*features.shape[:-1], self.noise_dim)
        noise = torch.zeros(shape) if generator is None else torch.randn(shape, generator=generator)
        return self._sample(features, noise.to(features.device))

    def exportable(self) -> Callable[..., Tensor]:
        return self._sample
