"""These world models learn each task's reward, and the dynamics that all tasks share.

They work on normalised states and actions, and on changes of state divided by their own standard deviation.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from dpdt.data.scaling import Declared, Scaling, standardiser
from dpdt.data.windows import TaskWindows
from dpdt.policy.parts import Helper

CODE = 4
REWARD_HIDDEN = 64
DYNAMICS_HIDDEN = (192, 192, 192)
MEMBERS = 3


class Units(nn.Module):
    """Normalises for the world models. It is fitted on all episodes, and a policy's scaling only on those cloned."""

    change_mean: Tensor
    change_gain: Tensor
    # 0 for a dimension that never changes.
    change_spread: Tensor

    def __init__(self, state_dim: int, action_dim: int, tasks: int) -> None:
        super().__init__()
        self.scaling = Scaling({"observations": [state_dim]}, action_dim, tasks)
        self.register_buffer("change_mean", torch.zeros(state_dim))
        self.register_buffer("change_gain", torch.ones(state_dim))
        self.register_buffer("change_spread", torch.ones(state_dim))

    def fit(self, tasks: Sequence[TaskWindows], declared: Declared, changes: Tensor) -> None:
        self.scaling.fit(tasks, declared)
        self.change_spread.copy_(changes.std(0, correction=0))
        for buffer, values in zip((self.change_mean, self.change_gain), standardiser([changes.numpy()]), strict=True):
            buffer.copy_(torch.from_numpy(values))

    def states(self, states: Tensor) -> Tensor:
        return self.scaling.observations(states)

    def changes(self, changes: Tensor) -> Tensor:
        """Standardises changes of state. Hidden dimensions stay: a position may be unbounded, but its speed is not."""
        return (changes - self.change_mean) * self.change_gain

    def moved(self, states: Tensor, scaled_changes: Tensor) -> Tensor:
        """Returns the states after a standardised change. Both old and new states are in the user's units."""
        return states + scaled_changes * self.change_spread + self.change_mean


class LearnedReward(Helper):
    """Predicts a step's standardised reward, given a short code for the task."""

    # The mean and standard deviation of the training rewards, and the highest reward once standardised.
    moments: Tensor
    # In standard deviations: the mean error on the training steps, and how much rewards vary over tasks and steps.
    error: Tensor
    spread: Tensor
    # What each training task's own prompt is expected to earn.
    task_returns: Tensor

    def __init__(self, state_dim: int, action_dim: int, tasks: int) -> None:
        super().__init__(state_dim=state_dim, action_dim=action_dim, tasks=tasks)
        self.units = Units(state_dim, action_dim, tasks)
        inputs = 2 * (state_dim + action_dim)
        self.codes = nn.Parameter(0.1 * torch.randn(tasks, CODE))
        # The last output goes straight into the reward, as a cost of control does.
        self.read = nn.Linear(inputs, REWARD_HIDDEN + 1)
        self.mix = nn.Sequential(
            nn.Linear(REWARD_HIDDEN + CODE, REWARD_HIDDEN),
            nn.ReLU(),
            nn.Linear(REWARD_HIDDEN, REWARD_HIDDEN),
            nn.ReLU(),
            nn.Linear(REWARD_HIDDEN, 1),
        )
        for name, shape in {"moments": [3], "error": [], "spread": [], "task_returns": [tasks]}.items():
            self.register_buffer(name, torch.zeros(shape))

    def features(self, states: Tensor, actions: Tensor, changes: Tensor) -> Tensor:
        """Returns the features on which every task's reward depends."""
        return self.read(torch.cat([states, changes, actions, actions.square()], dim=-1))

    def forward(self, states: Tensor, actions: Tensor, changes: Tensor, codes: Tensor) -> Tensor:
        read = self.features(states, actions, changes)
        joined = torch.cat([read[..., :-1], codes.expand(*read.shape[:-1], -1)], dim=-1)
        return self.mix(joined)[..., 0] + read[..., -1]

    def capped(self, rewards: Tensor) -> Tensor:
        """Caps rewards at the highest recorded one, since nothing shows that a higher reward exists."""
        return torch.minimum(rewards, self.moments[2])

    def scaled(self, rewards: Tensor) -> Tensor:
        return (rewards - self.moments[0]) / self.moments[1]

    def to_user_units(self, rewards: Tensor) -> Tensor:
        return rewards * self.moments[1] + self.moments[0]


class LearnedDynamics(Helper):
    """Predicts changes of state with an ensemble, whose members agree near the data and differ away from it."""

    # On held-back episodes, replayed for some steps: the error of the state as a share of that of standing
    # still, and the mean error of the reward of a step in the user's units.
    drift: Tensor
    reward_error: Tensor

    def __init__(self, state_dim: int, action_dim: int) -> None:
        super().__init__(state_dim=state_dim, action_dim=action_dim)
        sizes = list(pairwise([state_dim + action_dim, *DYNAMICS_HIDDEN, state_dim + 1]))
        self.weights = nn.ParameterList(torch.randn(MEMBERS, ins, outs) / ins**0.5 for ins, outs in sizes)
        self.biases = nn.ParameterList(torch.zeros(MEMBERS, 1, outs) for _, outs in sizes)
        # Most steps end no episode.
        self.biases[-1].data[..., -1] = -8
        self.register_buffer("drift", torch.zeros(()))
        self.register_buffer("reward_error", torch.zeros(()))

    def forward(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each member's change of state, (members, rows, state), and logit of termination, (members, rows)."""
        values = torch.cat([states, actions], dim=-1).expand(MEMBERS, -1, -1)
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            values = torch.baddbmm(bias, functional.silu(values) if depth else values, weight)
        return values[..., :-1].float(), values[..., -1].float()


class ModelBasedPolicy(Helper):
    """This small policy serves all training tasks, and is cheap enough to improve inside the learned dynamics."""

    # The current states of its imagined episodes, in the user's units, and their tasks.
    places: Tensor
    place_tasks: Tensor
    # Whether the main policy cloned this one, which may have done no better than the data.
    is_followed: Tensor

    def __init__(self, state_dim: int, action_dim: int, tasks: int, rows: int) -> None:
        super().__init__(state_dim=state_dim, action_dim=action_dim, tasks=tasks, rows=rows)
        self.codes = nn.Parameter(0.1 * torch.randn(tasks, 8))
        self.layers = nn.Sequential(
            nn.Linear(state_dim + 8, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, action_dim)
        )
        self.register_buffer("places", torch.full([rows, state_dim], 1e6))
        self.register_buffer("place_tasks", torch.zeros(rows, dtype=torch.long))
        self.register_buffer("is_followed", torch.tensor(False))

    def forward(self, states: Tensor, codes: Tensor) -> Tensor:
        return self.layers(torch.cat([states, codes], dim=-1)).tanh()
