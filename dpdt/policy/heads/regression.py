"""Regression heads give one deterministic prediction for a state."""

import torch
from torch import Tensor, nn

from dpdt.policy.heads.base import Head, Targets
from dpdt.policy.layers import small_network
from dpdt.policy.spec import ModelSpec


class MeanSquared(Head):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.layers = small_network(spec.width, spec.io_hidden, spec.output_dim) if spec.embeds else nn.Identity()
        if isinstance(self.layers, nn.Linear) and not spec.heads:
            # Random initial weights would survive, and affect the actions wherever there is no data.
            nn.init.zeros_(self.layers.weight)

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features)

    def loss(self, features: Tensor, targets: Targets) -> Tensor:
        return (self(features) - targets.actions).square().mean(-1)

    def predict(self, features: Tensor, generator: torch.Generator | None) -> Tensor:
        return self(features)


class MeanAbsolute(MeanSquared):
    def loss(self, features: Tensor, targets: Targets) -> Tensor:
        return (self(features) - targets.actions).abs().mean(-1)
