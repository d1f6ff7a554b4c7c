"""A phase of training: what changes, on which batches, to lower what."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor, nn

from dpdt.model.policy import Policy
from dpdt.training.batches import Batch
from dpdt.training.losses import action_loss


@dataclass(frozen=True)
class Phase:
    """Everything outside `groups` is frozen. The `losses` are summed, and logged by name."""

    name: str
    steps: int
    # (parameters, peak learning rate)
    groups: Sequence[tuple[Iterable[nn.Parameter], float]]
    batches: Callable[[np.random.Generator], Batch]
    losses: Mapping[str, Callable[[Policy, Batch], Tensor]] = field(default_factory=lambda: {"action": action_loss})

    def __post_init__(self) -> None:
        listed = [(list(parameters), rate) for parameters, rate in self.groups]
        object.__setattr__(self, "groups", [group for group in listed if group[0]])

    def parameters(self) -> list[nn.Parameter]:
        return [parameter for parameters, _ in self.groups for parameter in parameters]
