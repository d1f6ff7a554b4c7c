"""Prompt-DT's prompt: a few steps of the task, through embeddings of their own."""

import torch
from torch import Tensor, nn

from dpdt.model.conditioning import Conditioning
from dpdt.prompts.demonstrated import Demonstrated


class TrajectoryPrompt(Demonstrated):
    def __init__(self, *, width: int, **sizes: int) -> None:
        super().__init__(width=width, **sizes)
        self.embed = nn.ModuleList(nn.Linear(size, width) for size in self.field_sizes)

    def encode(self, rows: Tensor) -> Conditioning:
        fields = rows.split(self.field_sizes, dim=-1)
        tokens = [layer(field) for layer, field in zip(self.embed, fields, strict=True)]
        return Conditioning(torch.stack(tokens, dim=2).flatten(1, 2))
