"""Conditioners that read a piece of a demonstration."""

from typing import Any

import torch
from torch import Tensor

from dpdt.data.scaling import Scaling
from dpdt.data.windows import Windows
from dpdt.model.conditioning import Conditioner, Conditioning


def demonstration_rows(scaling: Scaling, windows: Windows) -> Tensor:
    """Each window's scaled (return, state, action) side by side: (windows, steps, 1 + state + action)."""
    return torch.cat(list(scaling.inputs(windows).values()), dim=-1).flatten(0, 1)


class Demonstrated(Conditioner):
    per_task = True
    by_task = ()
    # The piece that stands for each training task once training is over.
    examples: Tensor

    def __init__(self, *, tasks: int, steps: int, state_dim: int, action_dim: int, **config: Any) -> None:
        super().__init__(tasks=tasks, steps=steps, state_dim=state_dim, action_dim=action_dim, **config)
        self.steps = steps
        self.field_sizes = [1, state_dim, action_dim]
        self.register_buffer("examples", torch.zeros(tasks, steps, sum(self.field_sizes)))

    def encode(self, rows: Tensor) -> Conditioning:
        raise NotImplementedError

    def forward(self, tasks: Tensor) -> Conditioning:
        return self.encode(self.examples[tasks])

    def shared(self) -> Conditioning:
        return self.encode(self.examples[:1])
