"""From chunks of actions to one action a step."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class ActionQueue:
    """The sum of the chunks that cover each coming step, and their count: (..., chunk, action) and (..., chunk, 1)."""

    sums: Tensor
    counts: Tensor

    @staticmethod
    def empty(like: Tensor, chunk: int, action_dim: int) -> "ActionQueue":
        return ActionQueue(like.new_zeros(*like.shape, chunk, action_dim), like.new_zeros(*like.shape, chunk, 1))

    def adding(self, chunks: Tensor, due: Tensor, dropped: Tensor) -> "ActionQueue":
        """Rows that are `due` take their new chunk; `dropped` ones first forget the earlier chunks."""
        due, kept = due[..., None, None], ~dropped[..., None, None]
        return ActionQueue(self.sums * kept + torch.where(due, chunks, 0), self.counts * kept + due)

    @property
    def action(self) -> Tensor:
        return self.sums[..., 0, :] / self.counts[..., 0, :]

    def advanced(self) -> "ActionQueue":
        return ActionQueue(
            *(torch.nn.functional.pad(each[..., 1:, :], (0, 0, 0, 1)) for each in (self.sums, self.counts))
        )
