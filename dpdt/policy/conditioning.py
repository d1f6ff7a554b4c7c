"""Conditioning is the interface through which a task reaches the transformer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor, nn

from dpdt.policy.parts import Part

if TYPE_CHECKING:
    from jaxtyping import Float, Int


@dataclass(frozen=True)
class Conditioning:
    """Holds, for each task of a batch, prefix tokens, bottleneck adapters for each block, or neither."""

    prefix: Float[Tensor, "tasks length width"] | None = None
    adapters: Float[Tensor, "tasks blocks 2 bottleneck width"] | None = None

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def map(self, change: Callable[[Tensor], Tensor]) -> Conditioning:
        return Conditioning(**{name: change(value) for name, value in self.tensors().items()})

    def blend(self, weights: Float[Tensor, "blends tasks"]) -> Conditioning:
        return self.map(lambda value: torch.tensordot(weights.to(value), value, dims=1))

    @staticmethod
    def join(parts: Sequence[Conditioning]) -> Conditioning:
        names = parts[0].tensors()
        return Conditioning(**{name: torch.cat([part.tensors()[name] for part in parts]) for name in names})


class Conditioner(Part):
    """Turns training tasks into their conditioning. This base class gives no conditioning."""

    # Whether training tasks get conditioning of their own.
    per_task: ClassVar[bool] = False
    # The tensors that have a row for each task, which a warm start matches by the tasks' names.
    by_task: ClassVar[tuple[str, ...] | None] = None

    def forward(self, tasks: Int[Tensor, " tasks"]) -> Conditioning:
        return self.shared().map(lambda value: value.expand(len(tasks), *value.shape[1:]))

    def shared(self) -> Conditioning:
        """Returns the conditioning for a single task that was never trained on."""
        return Conditioning()


class Fixed(Conditioner):
    """Holds a single conditioning as parameters."""

    def __init__(self, **shapes: Sequence[int]) -> None:
        super().__init__(**{name: list(shape) for name, shape in shapes.items()})
        self.tensors = nn.ParameterDict({name: torch.zeros(*shape) for name, shape in shapes.items()})

    @staticmethod
    def of(conditioning: Conditioning) -> Fixed:
        fixed = Fixed(**{name: value.shape for name, value in conditioning.tensors().items()})
        for name, value in conditioning.tensors().items():
            fixed.tensors[name].data = value.detach().float().clone()
        return fixed

    def shared(self) -> Conditioning:
        return Conditioning(**self.tensors)
