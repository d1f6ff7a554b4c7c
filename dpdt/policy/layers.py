"""The small trained networks around the backbone."""

from torch import nn


def small_network(inputs: int, hidden: int, outputs: int) -> nn.Module:
    """Linear where `hidden` is 0."""
    if not hidden:
        return nn.Linear(inputs, outputs)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))
