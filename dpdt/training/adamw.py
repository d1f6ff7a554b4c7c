"""The default optimiser is torch's fused AdamW, called without `torch.optim.Optimizer`.

That class imports torch's compiler, which takes longer than a short adaptation does.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class AdamW:
    def __init__(self, param_groups: list[dict], weight_decay: float = 1e-4) -> None:
        self.param_groups, self.weight_decay = param_groups, weight_decay
        # For each group: the gradients' running means, their running mean squares, and the counts of steps.
        self._state = [
            [[torch.zeros_like(each), torch.zeros_like(each), each.new_zeros(())] for each in group["params"]]
            for group in param_groups
        ]

    @torch.no_grad()
    def step(self) -> None:
        for group, state in zip(self.param_groups, self._state, strict=True):
            rows = [(p, p.grad, *own) for p, own in zip(group["params"], state, strict=True) if p.grad is not None]
            if rows:
                parameters, gradients, means, squares, steps = map(list, zip(*rows, strict=True))
                adamw(
                    parameters, gradients, means, squares, [], steps, fused=True, amsgrad=False, maximize=False,
                    beta1=0.9, beta2=0.95, eps=1e-8, lr=group["lr"], weight_decay=self.weight_decay,
                )  # fmt: skip

    def _tensors(self) -> list[Tensor]:
        return [tensor for group in self._state for own in group for tensor in own]

    def state_dict(self) -> dict[str, Any]:
        return {"tensors": self._tensors()}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for tensor, values in zip(self._tensors(), saved["tensors"], strict=True):
            tensor.copy_(values)
