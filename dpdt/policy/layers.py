"""These small networks are trained around the backbone."""

from torch import nn


def small_network(inputs: int, hidden: int, outputs: int) -> nn.Module:
    """Returns an MLP with one hidden layer, or a linear layer if `hidden` is 0."""
    if not hidden:
        return nn.Linear(inputs, outputs)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


def residual_blocks(count: int, width: int) -> nn.ModuleList:
    """Returns residual blocks. The caller adds each block's output to its input."""
    return nn.ModuleList(nn.Sequential(nn.LayerNorm(width), small_network(width, width, width)) for _ in range(count))
