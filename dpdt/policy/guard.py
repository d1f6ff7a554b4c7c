"""What stands between a policy and a robot, besides the bounds: a largest change a step, and a signal of odd states."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dpdt.data.scaling import Scaling
from dpdt.data.windows import TaskWindows
from dpdt.policy.parts import Helper
from dpdt.policy.spec import ModelSpec

LANDMARKS, STATES_TO_FIT = 256, 4096
# Both limits leave this much room past what the training data did.
ROOM = 1.5


def _spread_out(states: Tensor) -> Tensor:
    """Each landmark is the state farthest from those before it."""
    chosen, nearest = [0], torch.full([len(states)], torch.inf)
    while len(chosen) < LANDMARKS:
        nearest = torch.minimum(nearest, (states - states[chosen[-1]]).square().sum(1))
        chosen.append(int(nearest.argmax()))
    return states[chosen]


def _to_nearest(states: Tensor, landmarks: Tensor) -> Tensor:
    squares = states.square().sum(-1, keepdim=True) + landmarks.square().sum(-1) - 2 * states @ landmarks.T
    return squares.amin(-1).clamp(min=0).sqrt()


class Guard(Helper):
    # In the policy's scaled units.
    landmarks: Tensor
    far: Tensor
    # In the user's units.
    max_change: Tensor
    first_action: Tensor
    state_range: Tensor

    def __init__(self, state_dim: int, action_dim: int, limits_change: bool) -> None:
        super().__init__(state_dim=state_dim, action_dim=action_dim, limits_change=limits_change)
        self.limits_change = limits_change
        shapes = {"landmarks": [LANDMARKS, state_dim], "far": [], "state_range": [2, state_dim]}
        for name, shape in (shapes | {"max_change": [action_dim], "first_action": [action_dim]}).items():
            self.register_buffer(name, torch.zeros(shape))

    def fit(self, tasks: Sequence[TaskWindows], spec: ModelSpec, scaling: Scaling, max_change: Sequence[float]) -> None:
        """With no `max_change`, it comes from the recorded actions."""
        episodes = [episode for task in tasks for episode in task.data]
        states = np.concatenate([spec.side_by_side(episode.columns) for episode in episodes])
        is_odd = np.repeat(np.arange(len(episodes)) % 2 == 1, [len(episode) for episode in episodes])
        # A lone episode is split in time.
        is_odd = is_odd if is_odd.any() else np.arange(len(states)) >= len(states) // 2
        rows = np.unique(np.linspace(0, len(states) - 1, STATES_TO_FIT).astype(int))
        scaled = scaling.observations(torch.from_numpy(states[rows]).to(scaling.action_low.device)).cpu()
        known, fresh = (scaled[is_odd[rows] == half] for half in (False, True))
        # How far a fresh episode of the same kind strays is what sets "far".
        strays = _to_nearest(fresh, _spread_out(known)).quantile(0.99) if len(known) and len(fresh) else 0
        self.landmarks.copy_(_spread_out(scaled))
        self.far.fill_(ROOM * max(float(strays), float(_to_nearest(scaled, self.landmarks).max()), 0.1))
        changes = np.concatenate(
            [np.diff(episode.actions, axis=0, prepend=episode.actions[:1]) for episode in episodes]
        )
        self.max_change.copy_(torch.tensor(max_change or ROOM * np.abs(changes).max(0)))
        self.first_action.copy_(torch.tensor(np.median([episode.actions[0] for episode in episodes], axis=0)))
        self.state_range.copy_(torch.tensor(np.array([states.min(0), states.max(0)])))

    def distance(self, scaled_states: Tensor) -> Tensor:
        """From the training data. Above 1 is far."""
        return _to_nearest(scaled_states, self.landmarks) / self.far

    def limited(self, actions: Tensor, previous: Tensor) -> Tensor:
        return actions.clamp(previous - self.max_change, previous + self.max_change) if self.limits_change else actions
