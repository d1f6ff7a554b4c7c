"""Replays a step's forward and backward passes as one CUDA graph, since a GPU otherwise waits for each launch."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from dpdt.policy.heads.base import Draw
from dpdt.training.batches import Batch
from dpdt.training.losses import REPLAYABLE
from dpdt.training.phase import Phase


def can_replay(module: nn.Module, phase: Phase) -> bool:
    """A replay runs no Python, so it is used only for dpdt's own layers and the losses that are known to allow it."""
    losses = [loss for objective in phase.objectives() for loss in objective.losses.values()]
    return (
        phase.parameters()[0].is_cuda
        and os.environ.get("DPDT_CUDA_GRAPHS") != "0"
        and not (phase.also or phase.after_step)
        and all((loss.func if isinstance(loss, partial) else loss) in REPLAYABLE for loss in losses)
        and all(type(layer).__module__.startswith(("dpdt.", "torch.nn.")) for layer in module.modules())
    )


def _layout(batch: Batch) -> tuple:
    return batch.parts, {name: (values.shape, values.dtype) for name, values in batch.tensors().items()}


class Graph:
    """Captures `backward`, which fills the gradients of `parameters` from a batch, and returns the losses."""

    def __init__(self, backward: Callable[[Batch], Tensor], parameters: Sequence[nn.Parameter], batch: Batch) -> None:
        device, self._parameters, self._layout = parameters[0].device, parameters, _layout(batch)
        # The graph reads its inputs from fixed addresses. A head's noise is one of them, as it is drawn on the CPU.
        batch = batch.to(device).map(torch.clone)
        self._inputs, self._noises = batch.tensors(), list[tuple[Draw, Tensor]]()

        def reserve(draw: Draw, shape: Sequence[int]) -> Tensor:
            self._noises.append((draw, torch.zeros(shape, device=device)))
            return self._noises[-1][1]

        with torch.cuda.device(device):
            torch.cuda.synchronize()
            # Each graph has its own stream, since destroying a graph frees that stream's cuBLAS workspace.
            stream = torch.cuda.Stream()
            # The libraries must set themselves up before the capture.
            with torch.cuda.stream(stream):
                backward(replace(batch, noise_source=reserve))
            for parameter in parameters:
                parameter.grad = None
            self._graph, reserved = torch.cuda.CUDAGraph(), iter(self._noises)
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._losses = backward(replace(batch, noise_source=lambda *_: next(reserved)[1]))
        self._gradients = [parameter.grad for parameter in parameters]

    def fits(self, batch: Batch) -> bool:
        return _layout(batch) == self._layout

    def replay(self, batch: Batch) -> Tensor:
        """Does what `backward` would do with this batch. The next replay overwrites the losses and the gradients."""
        copies = [(self._inputs[name], values) for name, values in batch.tensors().items()]
        copies += [(noise, draw(noise.shape, generator=batch.generator)) for draw, noise in self._noises]
        for fixed, values in copies:
            fixed.copy_(values.pin_memory() if values.is_cpu else values, non_blocking=True)
        self._graph.replay()
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient
        return self._losses
