"""From the policy's features and the step, whether an episode is going to fail."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dpdt.policy.parts import Helper

HIDDEN = 128


class Judge(Helper):
    """Log-odds of an outcome, from standardised inputs."""

    mean: Tensor
    gain: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width=width)
        layers = [part for size in (width, HIDDEN, HIDDEN) for part in (nn.Linear(size, HIDDEN), nn.SiLU())]
        self.layers = nn.Sequential(*layers, nn.Linear(HIDDEN, 1))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.layers((inputs - self.mean) * self.gain)[..., 0]


class Alarm(Helper):
    """`tasks` are the training tasks that it was calibrated on; none stands for the policy's own prompt."""

    # Of the log-odds of success. At minus infinity, the alarm is off.
    threshold: Tensor
    # What each step takes off those log-odds.
    impatience: Tensor

    def __init__(self, width: int, tasks: Sequence[str] = ()) -> None:
        super().__init__(width=width, tasks=list(tasks))
        self.judge, self.tasks = Judge(width + 1), list(tasks)
        self.register_buffer("threshold", torch.tensor(-torch.inf))
        self.register_buffer("impatience", torch.zeros(()))

    @property
    def is_on(self) -> bool:
        return bool(self.threshold.isfinite())

    def switch_off(self) -> None:
        self.threshold.fill_(-torch.inf)

    def forward(self, features: Tensor, steps: Tensor) -> Tensor:
        odds = self.judge(torch.cat([features, steps[..., None].to(features)], -1))
        return odds - self.impatience * steps < self.threshold
