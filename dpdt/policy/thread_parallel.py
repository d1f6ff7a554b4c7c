"""A batch in parts, each on a thread of its own.

OpenMP's threads meet after every operation, so one that has lost its core to another process stalls the rest hundreds
of times a step. Lanes meet twice.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


@cache
def _threads(lanes: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(lanes, initializer=torch.set_num_threads, initargs=(1,))


def in_threads(work: Callable[[int], T], count: int, lanes: int) -> list[T]:
    """`work` of each number below `count`."""
    return list((_threads(lanes).map if lanes > 1 else map)(work, range(count)))


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Callable[..., Tensor], lanes: int, divided: int, *tensors: Tensor) -> Tensor:
        def forward(lane: int) -> tuple[list[Tensor], Tensor]:
            parts = [t.tensor_split(lanes)[lane].detach().requires_grad_(t.requires_grad) for t in tensors[:divided]]
            with torch.enable_grad():
                return [*parts, *tensors[divided:]], run(*parts)

        ctx.lanes, ctx.divided = in_threads(forward, lanes, lanes), divided
        return torch.cat([output.detach() for _, output in ctx.lanes])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        lanes, wanted = len(ctx.lanes), [index for index, is_needed in enumerate(ctx.needs_input_grad[3:]) if is_needed]

        def backward(lane: int) -> Sequence[Tensor]:
            inputs, output = ctx.lanes[lane]
            own = gradient.tensor_split(lanes)[lane]
            return torch.autograd.grad(output, [inputs[index] for index in wanted], own, materialize_grads=True)

        joined = {
            index: torch.cat(parts) if index < ctx.divided else sum(parts[1:], parts[0])
            for index, parts in zip(wanted, zip(*in_threads(backward, lanes, lanes), strict=True), strict=True)
        }
        return None, None, None, *map(joined.get, range(len(ctx.needs_input_grad) - 3))


def across_threads(
    run: Callable[..., Tensor], lanes: int, divided: Sequence[Tensor], shared: Sequence[Tensor]
) -> Tensor:
    """`run(*divided)`, by parts of their first axis. `shared` are the other tensors in it that need gradients."""
    return _Joined.apply(run, lanes, len(divided), *divided, *shared)
