"""A linear control law in velocity form, from which the network predicts only the difference.

The action is the previous one, plus a linear function of the state and the previous state. A network alone would be
off by a little at zero error, and a little at every step leaves a lasting offset.
"""

import numpy as np
import torch
from torch import Tensor, nn

from dpdt.data.windows import Windows

REWEIGHTINGS = 30


def least_absolute(inputs: Tensor, targets: Tensor) -> Tensor:
    """Fits weights and then a bias by least absolute error, so that steps at an action's limit do not bend the fit."""
    given, columns = np.c_[inputs.double(), np.ones(len(inputs))], []
    for wanted in targets.double().numpy().T:
        trust = np.ones(len(wanted))
        for _ in range(REWEIGHTINGS):
            weights = np.linalg.lstsq(given * trust[:, None], wanted * trust)[0]
            trust = (np.abs(wanted - given @ weights) + 1e-6 * wanted.std() + 1e-12) ** -0.5
        columns.append(weights)
    return torch.from_numpy(np.stack(columns, 1))


class IntegralLaw(nn.Module):
    """Gives the usual value of each integral action. It reads a previous step as its action and then its state."""

    # Both end in a row of biases. `start` gives an episode's first action, which has no previous one.
    start: Tensor
    change: Tensor
    is_integral: Tensor

    def __init__(self, observation_dim: int, action_dim: int, dims: list[int]) -> None:
        super().__init__()
        self.dims, self.sizes = dims, [action_dim, observation_dim]
        self.register_buffer("start", torch.zeros(observation_dim + 1, action_dim))
        self.register_buffer("change", torch.zeros(2 * observation_dim + 1, action_dim))
        self.register_buffer("is_integral", torch.tensor([dim in dims for dim in range(action_dim)]), persistent=False)

    def fit(self, windows: Windows, is_seen: Tensor) -> None:
        """Fits the law to windows of two steps, from the state dimensions that the policy may see."""
        is_real = windows["mask"][..., 1]
        before, now = (windows.observations[is_real] * is_seen).unbind(1)
        earlier, taken = windows["actions"][is_real][:, 0, self.dims], windows.labels[is_real][:, 1, self.dims]
        self.start[:, self.dims] = least_absolute(now, taken).float()
        self.change[:, self.dims] = least_absolute(torch.cat([now, now - before], 1), taken - earlier).float()

    def forward(self, observations: Tensor, previous: Tensor | None) -> Tensor:
        first = observations @ self.start[:-1] + self.start[-1]
        if previous is None:
            return first
        action, before = previous.split(self.sizes, -1)
        change = torch.cat([observations, observations - before], -1) @ self.change[:-1] + self.change[-1]
        return torch.where(action.isnan(), first, action + change)
