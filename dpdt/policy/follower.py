"""The follower takes a demonstration as its prompt: it attends to keyframes, and sees only differences from them.

No absolute position reaches the network. It therefore cannot memorise the training tasks, and must learn to follow a
demonstration to wherever the objects now are.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from dpdt.policy.layers import small_network
from dpdt.policy.step_network import StepNetwork

WIDTH, HEADS, DISTANCES = 128, 2, 32
# A keyframe holds its state, this many displacements between that state and others of its episode, and its action.
WAYS = 4
# The number of keyframes taken from each demonstration when the policy acts.
KEYFRAMES = 96


def keyframe_size(state_dim: int, action_dim: int) -> int:
    return (1 + WAYS) * state_dim + action_dim


class Follower(StepNetwork):
    """Predicts actions by attending to a prompt of keyframes, which may come from any number of demonstrations."""

    # Rescales normalised states by the standard deviation of the motion within one task.
    gain: Tensor

    def __init__(self, state_dim: int, action_dim: int, prompts: Sequence[int]) -> None:
        super().__init__(state_dim, action_dim, prompts)
        self.register_buffer("gain", torch.ones(state_dim))
        self.key = nn.Linear(WAYS * state_dim + action_dim, WIDTH)
        # Only this layer reads the present state. It learns differences, such as between a hand and an object.
        self.project = nn.Linear(state_dim, DISTANCES, bias=False)
        self.metric = nn.Sequential(nn.GELU(), nn.Linear(WIDTH, HEADS * (1 + DISTANCES)))
        self.value = nn.Sequential(nn.GELU(), nn.Linear(WIDTH, WIDTH))
        self.mix = nn.Linear(HEADS * (WIDTH + DISTANCES), WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(WIDTH), small_network(WIDTH, 2 * WIDTH, WIDTH)) for _ in range(2)
        )
        self.correction, self.gains = nn.Linear(WIDTH, action_dim), nn.Linear(WIDTH, action_dim * DISTANCES)

    def follow(self, states: Tensor, keyframes: Tensor) -> Tensor:
        """Returns (prompts, queries, action) for states (prompts, queries, state) and (prompts, keyframes, values)."""
        state_dim, action_dim = self.sizes
        frames, ways, shown = keyframes.split([state_dim, WAYS * state_dim, action_dim], -1)
        states, frames = states * self.gain, frames * self.gain
        keys = self.key(torch.cat([(2 * ways * self.gain.repeat(WAYS)).asinh(), shown], -1))
        # Each keyframe weighs the distances for itself, since what must match depends on the stage of the task.
        bias, weights = self.metric(keys).unflatten(-1, (HEADS, -1)).split([1, DISTANCES], -1)
        distances = (self.project(states)[:, :, None] - self.project(frames)[:, None]).abs()
        scores = bias[:, None, ..., 0] - torch.einsum("pqkd,pkhd->pqkh", distances, functional.softplus(weights)) / 2
        shares = scores.softmax(2).transpose(2, 3).flatten(1, 2)
        attended = (shares @ torch.cat([keys + self.value(keys), frames, shown], -1)).unflatten(1, (-1, HEADS))
        hidden, nearest, actions = attended.split([WIDTH, state_dim, action_dim], -1)
        errors = 3 * self.project(states[:, :, None] - nearest)
        hidden = self.mix(torch.cat([hidden, errors.asinh()], -1).flatten(2))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        feedback = (self.gains(hidden).unflatten(-1, (action_dim, DISTANCES)) * errors[:, :, :1]).sum(-1)
        # The small factors make an untrained network act nearly as the demonstration does.
        return actions[:, :, 0] + 0.3 * self.correction(hidden) + 0.05 * feedback

    def actions(self, tokens: Tensor, prompt: Tensor, read: slice) -> Tensor:
        states = tokens[:, :, read, : self.sizes[0]]
        return self.follow(states.flatten(1, 2), prompt).unflatten(1, states.shape[1:3])
