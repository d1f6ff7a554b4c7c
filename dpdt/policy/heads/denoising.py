"""This sampling head predicts the clean actions from noisy ones, and is trained on the absolute error.

From pure noise, that is plain regression, which suits small datasets. Later steps then settle on one of the modes.
"""

import torch
from torch import Tensor

from dpdt.policy.heads.base import Targets
from dpdt.policy.heads.flow import Flow
from dpdt.policy.spec import ModelSpec

STEPS = 4
# Times are uniform to this power, so that most lie near pure noise.
SKEW = 3
# The loss is the velocity's error until the noise level falls to this, where its weight is capped.
LEAST_NOISE = 0.2


class Denoising(Flow):
    autocasts = True

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.temperature = spec.temperature

    def _clean(self, condition: Tensor, points: Tensor, times: Tensor) -> Tensor:
        written = self._written(condition, points, times)
        return written[..., 1:] + written[..., :1] * times * points

    def loss(self, features: Tensor, targets: Targets) -> Tensor:
        goal = targets.actions
        noise, times = targets.noise(torch.randn, goal.shape[-1]), targets.noise(torch.rand, 1) ** SKEW
        misses = self._clean(self.condition(features), noise + times * (goal - noise), times) - goal
        return (misses.abs() / (1 - times).clamp(min=LEAST_NOISE)).mean(-1)

    def _sample(self, features: Tensor, points: Tensor) -> Tensor:
        condition, points = self.condition(features), self.temperature * points
        for step in range(STEPS):
            times = torch.full_like(points[..., :1], step / STEPS)
            points = points + (self._clean(condition, points, times) - points) / (STEPS - step)
        return points
