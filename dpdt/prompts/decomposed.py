"""DPDT's prompt: one shared by all tasks, modulated by small factors for each."""

import torch
from torch import Tensor, nn

from dpdt.model.conditioning import Conditioner, Conditioning


class DecomposedPrompt(Conditioner):
    """Task k's prompt is `P_c * (v_k @ u_k)`, elementwise: P_c is l x s, v_k is l x r and u_k is r x s."""

    per_task = True
    by_task = ("token_factors", "width_factors")

    def __init__(self, tasks: int, length: int, width: int, rank: int) -> None:
        super().__init__(tasks=tasks, length=length, width=width, rank=rank)
        self.shared_prompt = nn.Parameter(torch.randn(length, width) * 0.1)
        self.token_factors = nn.Parameter(torch.randn(tasks, length, rank))
        self.width_factors = nn.Parameter(torch.randn(tasks, rank, width) / rank**0.5)

    @torch.no_grad()
    def start_at(self, prompt: Tensor) -> None:
        """Every task starts at `prompt`, which then means something alone: unseen tasks get no factors."""
        self.shared_prompt.copy_(prompt)
        # The further token factors stay random, to pass gradient on, and alike, so that tasks stay comparable.
        self.token_factors.copy_(self.token_factors[0].clone())
        self.token_factors[:, :, 0] = 1
        self.width_factors.zero_()
        self.width_factors[:, 0] = 1

    def task_factors(self) -> list[nn.Parameter]:
        return [self.token_factors, self.width_factors]

    def forward(self, tasks: Tensor) -> Conditioning:
        token, width = (factors.index_select(0, tasks) for factors in self.task_factors())
        return Conditioning(self.shared_prompt * (token @ width))

    def shared(self) -> Conditioning:
        return Conditioning(self.shared_prompt[None])
