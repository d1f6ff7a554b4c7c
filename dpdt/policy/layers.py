"""The small trained networks around the backbone."""

from torch import nn


def small_network(inputs: int, hidden: int, outputs: int) -> nn.Module:
    """Linear where `hidden` is 0."""
    if not hidden:
        return nn.Linear(inputs, outputs)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


def residual_blocks(count: int, width: int) -> nn.ModuleList:
    """Each gives what is to be added to its input."""
    return nn.ModuleList(nn.Sequential(nn.LayerNorm(width), small_network(width, width, width)) for _ in range(count))
