"""One prediction for a state, by mean absolute error.

Squared error spends the network on the few steps where an action jumps, and leaves small actions imprecise.
"""

from torch import Tensor

from dpdt.model.heads.mean_squared import MeanSquared
from dpdt.model.heads.seam import Targets


class MeanAbsolute(MeanSquared):
    def loss(self, features: Tensor, targets: Targets) -> Tensor:
        return (self(features) - targets.actions).abs().mean(-1)
