"""Splits a batch into parts, and runs each part on its own thread.

OpenMP's threads synchronise after every operation, so a thread that has lost its core to another process stalls the
rest hundreds of times a step. These threads synchronise twice.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))


def in_threads(work: Callable[[int], T], count: int, threads: int) -> list[T]:
    """Returns `work(n)` for each n below `count`."""
    return list((_pool(threads).map if threads > 1 else map)(work, range(count)))


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Callable[..., Tensor], threads: int, divided: int, *tensors: Tensor) -> Tensor:
        def forward(thread: int) -> tuple[list[Tensor], Tensor]:
            parts = [
                t.tensor_split(threads)[thread].detach().requires_grad_(t.requires_grad) for t in tensors[:divided]
            ]
            with torch.enable_grad():
                return [*parts, *tensors[divided:]], run(*parts)

        ctx.parts, ctx.divided = in_threads(forward, threads, threads), divided
        return torch.cat([output.detach() for _, output in ctx.parts])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        threads, wanted = (
            len(ctx.parts),
            [index for index, is_needed in enumerate(ctx.needs_input_grad[3:]) if is_needed],
        )

        def backward(thread: int) -> Sequence[Tensor]:
            inputs, output = ctx.parts[thread]
            own = gradient.tensor_split(threads)[thread]
            return torch.autograd.grad(output, [inputs[index] for index in wanted], own, materialize_grads=True)

        joined = {
            index: torch.cat(parts) if index < ctx.divided else sum(parts[1:], parts[0])
            for index, parts in zip(wanted, zip(*in_threads(backward, threads, threads), strict=True), strict=True)
        }
        return None, None, None, *map(joined.get, range(len(ctx.needs_input_grad) - 3))


def across_threads(
    run: Callable[..., Tensor], threads: int, divided: Sequence[Tensor], shared: Sequence[Tensor]
) -> Tensor:
    """Computes `run(*divided)` in parts along the first axis. `shared` are its other tensors that need gradients."""
    return _Joined.apply(run, threads, len(divided), *divided, *shared)
