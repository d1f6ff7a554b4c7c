"""A phase of training names the parameters to train, the batches to train on, and the losses to minimise."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from dpdt.training.adamw import AdamW
from dpdt.training.batches import Batch
from dpdt.training.losses import action_loss

# (parameters, peak learning rate)
Groups = Sequence[tuple[Iterable[nn.Parameter], float]]
# Each is given the module that is being trained, which for a method is its policy.
Losses = Mapping[str, Callable[[Any, Batch], Tensor]]
# From torch's list of parameter groups to an optimiser; any class of `torch.optim` will do.
MakeOptimiser = Callable[[list[dict]], Optimizer | AdamW]
# Stronger weight decay, for a small network that must generalise to unseen tasks.
DECAYING_OPTIMISER = partial(AdamW, weight_decay=0.05)


def _listed(groups: Groups) -> Groups:
    """Returns the groups as lists. A parameter that is in several groups takes the learning rate of the last."""
    listed = [(list(parameters), rate) for parameters, rate in groups]
    last = {parameter: index for index, (parameters, _) in enumerate(listed) for parameter in parameters}
    own = [([p for p in parameters if last[p] == index], rate) for index, (parameters, rate) in enumerate(listed)]
    return [group for group in own if group[0]]


@dataclass(frozen=True)
class Objective:
    """Gives some parameters their own optimiser, which minimises only these losses."""

    groups: Groups
    losses: Losses
    optimiser: MakeOptimiser = AdamW

    def __post_init__(self) -> None:
        object.__setattr__(self, "groups", _listed(self.groups))

    def parameters(self) -> list[nn.Parameter]:
        return [parameter for parameters, _ in self.groups for parameter in parameters]


@dataclass(frozen=True)
class Phase:
    """Trains the parameters in `groups`, and freezes all others. The `losses` are summed, and logged by name."""

    name: str
    steps: int
    groups: Groups
    batches: Callable[[np.random.Generator], Batch]
    losses: Losses = field(default_factory=lambda: {"action": action_loss})
    # Further objectives. Each takes its own optimiser step on the same batch, after the main one.
    also: Sequence[Objective] = ()
    # Updates what no gradient moves, such as a critic's target network.
    after_step: Callable[[Any], None] | None = None
    # Whether batches are slow to make. Threads then make them ahead, so they may draw only from their generator.
    reads_files: bool = False
    optimiser: MakeOptimiser = AdamW

    def __post_init__(self) -> None:
        object.__setattr__(self, "groups", _listed(self.groups))

    def objectives(self) -> list[Objective]:
        return [Objective(self.groups, self.losses, self.optimiser), *self.also]

    def parameters(self) -> list[nn.Parameter]:
        return list(dict.fromkeys(parameter for each in self.objectives() for parameter in each.parameters()))

    def terms(self) -> list[str]:
        return [name for objective in self.objectives() for name in objective.losses]


# Trains a module through a phase, with progress and resuming.
Run = Callable[[nn.Module, Phase], object]
