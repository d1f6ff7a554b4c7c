"""The seam between the transformer's features and actions."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dpdt.data.windows import Windows
from dpdt.policy.spec import ModelSpec


@dataclass(frozen=True)
class Targets:
    """What a head learns from."""

    # Scaled to about unit size: (tasks, windows, steps, spec.output_dim).
    actions: Tensor
    # Every column, in the user's units.
    windows: Windows
    # On the CPU, so that a seed means the same on any device.
    generator: torch.Generator
    # Where processes share a batch: how many windows all have, and which of those these are.
    share: tuple[int, slice] | None = None

    def noise(self, draw: Callable[..., Tensor], size: int, *copies: int) -> Tensor:
        """(*copies, tasks, windows, steps, size) by `torch.rand` or `randn`, the same however the batch is shared."""
        tasks, windows, steps, _ = self.actions.shape
        whole, own = self.share or (windows, slice(None))
        return draw((*copies, tasks, whole, steps, size), generator=self.generator)[..., own, :, :].to(
            self.actions.device
        )


class Head(nn.Module):
    """Reads features of shape (..., width), and predicts `spec.output_dim` values. It is built from the spec alone."""

    # How many normal random numbers its exportable form takes.
    noise_dim = 0
    # Whether its loss may be computed in bf16, where the run has that precision.
    autocasts = False

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()

    def loss(self, features: Tensor, targets: Targets) -> Tensor:
        """One number a step: (tasks, windows, steps). The caller weighs them."""
        raise NotImplementedError

    def predict(self, features: Tensor, generator: torch.Generator | None) -> Tensor:
        """(..., spec.output_dim). Any noise comes from `generator`; without one, give the most typical action."""
        raise NotImplementedError

    def exportable(self) -> Callable[..., Tensor]:
        """From features, and noise if it takes any, to actions, in operations that ONNX has."""
        return lambda features: self.predict(features, None)
