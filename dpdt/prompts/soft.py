"""A full prompt for each task: DPDT's teachers."""

import torch
from torch import Tensor, nn

from dpdt.model.conditioning import Conditioner, Conditioning


class TaskPrompts(Conditioner):
    per_task = True
    by_task = ("prompts",)

    def __init__(self, tasks: int, length: int, width: int) -> None:
        super().__init__(tasks=tasks, length=length, width=width)
        self.prompts = nn.Parameter(torch.zeros(tasks, length, width))

    def forward(self, tasks: Tensor) -> Conditioning:
        return Conditioning(self.prompts.index_select(0, tasks))

    def shared(self) -> Conditioning:
        return Conditioning(self.prompts.mean(0, keepdim=True))
