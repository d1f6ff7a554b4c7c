"""Inverse dynamics infer the action behind a change of state. One robot's tasks share them, so they label new tasks."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from dpdt.policy.parts import Helper
from dpdt.policy.policy import Policy

# A robot answers an action with a lag, so more steps are read after it than before.
BEFORE, AFTER, HIDDEN = 2, 3, 128


def surroundings(policy: Policy, states: np.ndarray, episode_ends: np.ndarray, rows: np.ndarray) -> Tensor:
    """Returns each row's normalised state and its nearby changes, (rows, 1 + changes, dims), without cameras."""
    episodes = np.searchsorted(episode_ends, rows, side="right")
    firsts, lasts = np.append(0, episode_ends)[episodes, None], episode_ends[episodes, None] - 1
    near = torch.from_numpy(states[(rows[:, None] + np.arange(-BEFORE, AFTER + 1)).clip(firsts, lasts)])
    scaled = policy.scaling.observations(near.to(policy.device))[..., policy.spec.numeric_dims]
    changes, angles = scaled.diff(dim=1), list(policy.spec.angle_dims)
    changes[..., angles] = (changes[..., angles] + math.pi) % math.tau - math.pi
    return torch.cat([scaled[:, BEFORE, None], changes], 1)


class InverseDynamics(Helper):
    """Predicts the action from nearby states. An action that commands a position is an offset from the pose."""

    gain: Tensor
    action_mean: Tensor
    action_spread: Tensor

    def __init__(self, state_dim: int, action_dim: int) -> None:
        super().__init__(state_dim=state_dim, action_dim=action_dim)
        self.read = nn.Linear((1 + BEFORE + AFTER) * state_dim, HIDDEN)
        self.layers = nn.Sequential(nn.GELU(), nn.Linear(HIDDEN, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, action_dim))
        self.register_buffer("gain", torch.ones(1 + BEFORE + AFTER, state_dim))
        self.register_buffer("action_mean", torch.zeros(action_dim))
        self.register_buffer("action_spread", torch.ones(action_dim))

    def forward(self, around: Tensor) -> Tensor:
        return self.layers(self.read((around * self.gain).flatten(1)))

    def reliance(self) -> Tensor:
        """Returns a group-lasso penalty on the inputs. It drops objects' dimensions, which new tasks do not share."""
        weights = self.read.weight.unflatten(1, self.gain.shape)
        return weights[:, 0].norm(dim=0).sum() + weights[:, 1:].norm(dim=(0, 1)).sum()

    @torch.no_grad()
    def label(self, policy: Policy, states: np.ndarray) -> np.ndarray:
        """Returns an episode's actions, in the user's units, from its whole states."""
        offsets = self(surroundings(policy, states, np.array([len(states)]), np.arange(len(states))))
        poses = policy.chunking.pose(torch.from_numpy(states[:, : policy.spec.observation_dim]).to(policy.device))
        actions = policy.chunking.within_a_turn(poses + self.action_mean + self.action_spread * offsets)
        return actions.clamp(policy.scaling.action_low, policy.scaling.action_high).cpu().numpy()
