"""A head is the interface between the transformer's features and actions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dpdt.data.windows import Windows
from dpdt.policy.spec import ModelSpec

# `torch.rand` or `torch.randn`.
Draw = Callable[..., Tensor]
# From a `Draw` and a shape to the random numbers, on the device.
NoiseSource = Callable[[Draw, Sequence[int]], Tensor]


@dataclass(frozen=True)
class Targets:
    """Holds what a head learns from."""

    # Scaled to about unit size: (tasks, windows, steps, spec.output_dim).
    actions: Tensor
    # Every column, in the user's units.
    windows: Windows
    # On the CPU, so that a seed means the same on any device.
    generator: torch.Generator
    # Where processes share a batch: the total number of windows, and this process's slice of them.
    share: tuple[int, slice] | None = None
    # While a CUDA graph is captured, this takes the place of the generator.
    noise_source: NoiseSource | None = None

    def noise(self, draw: Draw, size: int, *copies: int) -> Tensor:
        """Draws (*copies, tasks, windows, steps, size) with `torch.rand` or `randn`, alike for any process count."""
        tasks, windows, steps, _ = self.actions.shape
        whole, own = self.share or (windows, slice(None))
        shape = (*copies, tasks, whole, steps, size)
        drawn = self.noise_source(draw, shape) if self.noise_source else draw(shape, generator=self.generator)
        return drawn[..., own, :, :].to(self.actions.device)


class Head(nn.Module):
    """Reads features of shape (..., width), and predicts `spec.output_dim` values. It is built from the spec alone."""

    # How many normal random numbers its exportable form takes.
    noise_dim = 0
    # Whether its loss may be computed in bf16, where the run has that precision.
    autocasts = False

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()

    def loss(self, features: Tensor, targets: Targets) -> Tensor:
        """Returns the loss at each step, (tasks, windows, steps). The caller applies the weights."""
        raise NotImplementedError

    def predict(self, features: Tensor, generator: torch.Generator | None) -> Tensor:
        """Returns (..., spec.output_dim), sampled with `generator`, or the most typical action if that is None."""
        raise NotImplementedError

    def exportable(self) -> Callable[..., Tensor]:
        """Returns a function from features, and any noise, to actions, which uses only operations that ONNX has."""
        return lambda features: self.predict(features, None)
