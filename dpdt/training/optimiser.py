"""The default optimiser."""

from typing import Any, Protocol

import torch
from torch.optim.adamw import adamw


class Optimiser(Protocol):
    param_groups: list[dict[str, Any]]

    def step(self) -> Any: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...


class AdamW:
    """torch's fused kernel. Its `torch.optim` class would import the compiler, which costs each stage a second."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        self.param_groups = groups
        # For each parameter: its two moments, and its count of steps.
        self._state = {
            parameter: (torch.zeros_like(parameter), torch.zeros_like(parameter), parameter.new_zeros(()).float())
            for group in groups
            for parameter in group["params"]
        }

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            if moved := [parameter for parameter in group["params"] if parameter.grad is not None]:
                means, squares, steps = map(list, zip(*(self._state[parameter] for parameter in moved), strict=True))
                adamw(
                    moved, [parameter.grad for parameter in moved], means, squares, [], steps, fused=True,
                    amsgrad=False, beta1=0.9, beta2=0.95, lr=group["lr"], weight_decay=1e-4, eps=1e-8, maximize=False,
                )  # fmt: skip

    def state_dict(self) -> dict[str, Any]:
        return {"tensors": [tensor for tensors in self._state.values() for tensor in tensors]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for tensor, saved in zip(self.state_dict()["tensors"], state_dict["tensors"], strict=True):
            tensor.copy_(saved)
