"""Action chunking: a head predicts a chunk of actions side by side, each encoded according to its kind.

A position or an angle is encoded as its offset from the pose. A switch is encoded as its running sum, so that a pulse
becomes a step, which a small error in timing does not average away. For the same reason, a discrete action is encoded
as each choice's running share of the steps. An integral action is encoded as its offset from a linear control law.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dpdt.data.rotations import Rotations, wrapped
from dpdt.data.scaling import Scaling
from dpdt.data.windows import TaskWindows, Windows, draw_windows
from dpdt.policy.integral import IntegralLaw
from dpdt.policy.spec import ModelSpec

STEPS_TO_FIT = 20_000
# The floor on the standard deviation of an action in [-1, 1], so that a nearly still joint is not amplified.
LEAST_SPREAD = 0.01


def _votes(scores: Tensor) -> Tensor:
    """Returns 1 for the best choice, and -1 for the others."""
    return torch.where(scores == scores.amax(-1, keepdim=True), 1.0, -1.0)


def _choices(shares: Tensor) -> Tensor:
    """Decodes running shares, (..., chunk, choice): each step takes the choice that lags its share the most."""
    lags, taken = [], torch.zeros_like(shares[..., :1, :])
    for step, share in enumerate(shares.split(1, -2), 1):
        lags.append(step * share - taken)
        taken = taken + _votes(lags[-1])
    return torch.cat(lags, -2).argmax(-1, keepdim=True)


class Chunking(nn.Module):
    """Encodes action chunks. A single absolute action stays in [-1, 1]; others are standardised per chunk step."""

    pose_matrix: Tensor
    pose_offset: Tensor
    mean: Tensor
    spread: Tensor
    turns: Tensor
    middles: Tensor
    # The switches' values, (level, action), padded with the last. Any other action's are all 0.
    levels: Tensor
    # The values of all the discrete actions, one action's after another's.
    options: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        actions, self.has_angles = spec.actions, any(action.turn for action in spec.actions)
        self.spec, self.is_plain = spec, spec.chunk == 1 and not (spec.relative_actions or self.has_angles)
        self.signs = Rotations(quaternions=[(dim, a.usual) for dim, a in enumerate(actions) if len(a.usual) > 1])
        self.choices, dims = spec.choices, spec.integral_dims
        self.law = IntegralLaw(spec.observation_dim, spec.action_dim, dims) if dims else None
        levels = [() if dim in self.choices else action.levels for dim, action in enumerate(actions)]
        most = max(map(len, levels), default=0) if spec.chunk > 1 else 0
        for name, values in {
            "turns": [action.turn for action in actions],
            "middles": [action.middle for action in actions],
            "options": [value for own in self.choices.values() for value in own],
            "levels": [[[0, *own][min(n + 1, len(own))] for own in levels] for n in range(most)],
        }.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        for name, initial in {
            "pose_matrix": torch.zeros(spec.observation_dim, spec.action_dim),
            "pose_offset": torch.zeros(spec.action_dim),
            "mean": torch.zeros(spec.chunk, spec.action_dim),
            "spread": torch.ones(spec.chunk, spec.action_dim),
        }.items():
            self.register_buffer(name, initial, persistent=not self.is_plain)

    def fit(self, tasks: Sequence[TaskWindows], scaling: Scaling) -> None:
        if self.is_plain:
            return
        for index, action in enumerate(self.spec.actions):
            if self.spec.relative_actions and action.dim is not None:
                self.pose_matrix[action.dim, index], self.pose_offset[index] = action.gain, action.offset
            elif action.turn:
                self.pose_offset[index] = action.usual[0]
        count = STEPS_TO_FIT // len(tasks) + 2
        windows = draw_windows(tasks, np.random.default_rng(0), count, 2 if self.law else 1, self.spec.chunk)
        if self.law:
            self.law.fit(windows, scaling.observation_gain[: self.spec.observation_dim] != 0)
        offsets = self._offsets(windows, scaling)[:, :, -1].flatten(0, 1)
        self.mean.copy_(offsets.mean(0))
        least = torch.tensor(LEAST_SPREAD)
        if self.has_angles:
            # An angle is scaled by a full turn, of which it may use little.
            angles = wrapped(windows.labels.flatten(0, 2) - windows.labels[0, 0, 0], self.turns)
            least = torch.where(
                self.turns > 0, least * ((angles.amax(0) - angles.amin(0)) / self.turns).clamp(least), least
            )
        if self.law:
            # The network's errors add up over steps, so they must be small.
            least = torch.where(self.law.is_integral, LEAST_SPREAD**2, least)
        self.spread.copy_(offsets.std(0).maximum(least))

    @property
    def follows(self) -> Tensor:
        """Marks the action dimensions that are relative to the pose."""
        return self.pose_matrix.sum(0) > 0

    def pose(self, observations: Tensor) -> Tensor:
        return observations @ self.pose_matrix + self.pose_offset

    def from_pose(self, actions: Tensor, observations: Tensor) -> Tensor:
        """Returns the actions minus the pose, with angles taken the short way round."""
        gaps = actions - self.pose(observations)
        return wrapped(gaps, self.turns) if self.has_angles else gaps

    def within_a_turn(self, actions: Tensor) -> Tensor:
        """Wraps each angle into the range that the data uses."""
        if not self.has_angles:
            return actions
        return torch.where(self.turns > 0, self.middles + wrapped(actions - self.middles, self.turns), actions)

    def _origin(self, observations: Tensor, scaling: Scaling, previous: Tensor | None = None) -> Tensor:
        poses, is_relative = self.pose(observations), self.follows
        if self.law:
            poses = torch.where(self.law.is_integral, self.law(observations, previous), poses)
            is_relative = is_relative | self.law.is_integral
        return (scaling.actions(poses) * is_relative)[..., None, :]

    def _offsets(self, windows: Windows, scaling: Scaling) -> Tensor:
        chunks = self.signs.unwrapped(windows.chunks)
        offsets = scaling.actions(chunks) - self._origin(
            windows.observations, scaling, windows.previous if self.law else None
        )
        if self.has_angles:
            gaps = self.from_pose(chunks, windows.observations[..., None, :])
            offsets = torch.where(self.turns > 0, 2 * gaps / self.turns, offsets)
        if len(self.levels):
            offsets = torch.where(self.levels.any(0), offsets.cumsum(-2), offsets)
        return offsets

    def _from_sums(self, sums: Tensor, scaling: Scaling) -> Tensor:
        """Decodes running sums: each step takes the level that keeps the sum nearest to the predicted sum."""
        scaled, total, chosen = scaling.actions(self.levels), torch.zeros_like(sums[..., :1, :]), []
        places = torch.arange(len(scaled), device=sums.device)[:, None]
        for wanted in sums.split(1, -2):
            is_taken = (total + scaled - wanted).abs().argmin(-2, keepdim=True) == places
            total = total + (is_taken * scaled).sum(-2, keepdim=True)
            chosen.append((is_taken * self.levels).sum(-2))
        # A prediction that is not finite must stay so, to be refused.
        return torch.stack(chosen, -2) + 0 * sums

    def _options(self) -> dict[int, Tensor]:
        sizes = [len(values) for values in self.choices.values()]
        return dict(zip(self.choices, self.options.split(sizes), strict=True)) if sizes else {}

    def targets(self, windows: Windows, scaling: Scaling) -> Tensor:
        """Returns the standardised action chunks, (..., chunk * encoded action)."""
        encoded = (self._offsets(windows, scaling) - self.mean) / self.spread
        for dim, values in self._options().items():
            votes = _votes(-(windows.chunks[..., dim, None] - values).abs())
            shares = votes.cumsum(-2) / torch.ones_like(votes).cumsum(-2)
            encoded = torch.cat([encoded * (torch.arange(encoded.shape[-1], device=votes.device) != dim), shares], -1)
        return encoded.flatten(-2)

    def to_user_units(self, outputs: Tensor, observations: Tensor, scaling: Scaling, previous: Tensor | None) -> Tensor:
        """Decodes the head's outputs into bounded actions, (..., chunk, action). At a first step, `previous` is NaN."""
        sizes = [self.mean.shape[1], *map(len, self.choices.values())]
        numbers, *scores = outputs.unflatten(-1, (len(self.mean), -1)).split(sizes, -1)
        offsets = numbers * self.spread + self.mean
        actions = scaling.to_user_units(offsets + self._origin(observations, scaling, previous))
        if self.has_angles:
            angles = self.pose(observations)[..., None, :] + offsets * self.turns / 2
            actions = torch.where(self.turns > 0, self.within_a_turn(angles), actions)
        if len(self.levels):
            actions = torch.where(self.levels.any(0), self._from_sums(offsets, scaling), actions)
        for (dim, values), own in zip(self._options().items(), scores, strict=True):
            chosen = values[_choices(own)] + 0 * own.sum(-1, keepdim=True)
            actions = torch.where(torch.arange(sizes[0], device=own.device) == dim, chosen, actions)
        return actions.clamp(scaling.action_low, scaling.action_high)
