"""What the training data says of a sound step: how far a state may lie, and how much an action may change."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dpdt.data.robot import pose_matrix
from dpdt.data.rotations import wrapped
from dpdt.data.scaling import Scaling
from dpdt.data.windows import TaskWindows
from dpdt.policy.parts import Helper
from dpdt.policy.spec import ModelSpec

LANDMARKS, STATES_TO_FIT = 256, 4096
# Limits leave this much room past what the training data did. A jump of the state is twice that data's largest step.
ROOM, JUMP = 1.5, 2
# How far past the training data's range a state is refused: in sizes of a value, and in ranges of a commanded position.
SIZES, RANGES = 10, 2
# Whatever the data was like, a flag, a quaternion or an angle in radians may take any of its values.
LEAST_MARGIN = 2 * np.pi
# Of a dimension's range: the least change that counts as its largest.
LEAST_CHANGE = 0.02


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


def largest_change(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """Of each dimension in one step, whatever a few glitches did.

    A median of three drops a lone bad row, and keeps a gripper's snap; a quantile then drops a bad episode. The median
    also smooths honest noise, so most of the raw changes count too.
    """
    padded = [np.vstack([each[:1], each[:1], each]) for each in episodes]
    smooth = [np.median([each[:-2], each[1:-1], each[2:]], axis=0) for each in padded]
    peaks = [np.abs(np.diff(each, axis=0)).max(0, initial=0) for each in smooth]
    raw = np.abs(np.concatenate([np.diff(each[1:], axis=0) for each in padded]))
    spans = np.median([np.ptp(each, axis=0) for each in smooth], axis=0)
    usual = np.quantile(peaks, 0.9, axis=0, method="lower"), np.quantile(raw, 0.95, axis=0), LEAST_CHANGE * spans
    return np.max(usual, axis=0)


def margins(low: Tensor, high: Tensor, is_pose: Tensor) -> Tensor:
    """From a range of states. A dimension that hardly moved is judged by the others, and a constant one loosely."""
    spans, sizes = high - low, torch.maximum(low.abs(), high.abs())
    if not (moves := spans > 1e-6 * sizes.clamp(min=1)).any():
        return torch.full_like(spans, torch.inf)
    sizes = torch.where(moves, sizes.clamp(min=sizes[moves].quantile(0.75)), 100 * sizes.max().clamp(min=1))
    found = (SIZES * sizes).clamp(min=LEAST_MARGIN)
    if (is_pose & moves).any():
        return torch.where(is_pose, RANGES * spans.clamp(min=spans[is_pose & moves].median()), found)
    return found


class Guard(Helper):
    """`dims` are the places in a whole state that hold no camera's values. The observations come first."""

    # In the policy's scaled units.
    landmarks: Tensor
    far: Tensor
    # In the user's units, and infinite where there is no limit.
    state_range: Tensor
    margin: Tensor
    max_jump: Tensor
    max_change: Tensor
    pose_matrix: Tensor
    # Of each action: an angle's full turn, or 0, and the middle of the turn that it is given in.
    angles: Tensor

    def __init__(
        self, observation_dim: int, action_dim: int, dims: Sequence[int], angles: Sequence[Sequence[float]] = ()
    ) -> None:
        super().__init__(observation_dim=observation_dim, action_dim=action_dim, dims=list(dims), angles=list(angles))
        self.dims = list(dims)
        self.register_buffer("angles", torch.tensor(angles, dtype=torch.float32), persistent=False)
        for name, initial in {
            "landmarks": torch.zeros(LANDMARKS, len(dims)),
            "far": torch.tensor(torch.inf),
            "state_range": torch.zeros(2, len(dims)),
            "margin": torch.full([len(dims)], torch.inf),
            "max_jump": torch.full([observation_dim], torch.inf),
            "max_change": torch.full([action_dim], torch.inf),
            "pose_matrix": torch.zeros(observation_dim, action_dim),
        }.items():
            self.register_buffer(name, initial)

    def fit_states(self, tasks: Sequence[TaskWindows], spec: ModelSpec, scaling: Scaling) -> None:
        self.pose_matrix.copy_(torch.from_numpy(pose_matrix(spec.actions, spec.observation_dim)))
        names = [name for name in spec.sensed if name not in spec.cameras]
        states = np.concatenate([np.column_stack([task.data.columns[name] for name in names]) for task in tasks])
        lengths = np.concatenate([task.ends - task.starts for task in tasks])
        is_odd = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
        # A lone episode is split in time.
        is_odd = is_odd if is_odd.any() else np.arange(len(states)) >= len(states) // 2
        rows = np.unique(np.linspace(0, len(states) - 1, STATES_TO_FIT).astype(int))
        mean, gain = (each[self.dims].cpu() for each in (scaling.observation_mean, scaling.observation_gain))
        scaled = (torch.from_numpy(spec.rotations.unwrapped(states[rows])) - mean) * gain
        known, fresh = (scaled[is_odd[rows] == half] for half in (False, True))
        # How far a fresh episode of the same kind strays is what sets "far".
        strays = _to_nearest(fresh, _spread_out(known)).quantile(0.99) if len(known) and len(fresh) else 0
        self.landmarks.copy_(_spread_out(scaled))
        self.far.fill_(ROOM * max(float(strays), float(_to_nearest(scaled, self.landmarks).max()), 0.1))

        is_pose, is_seen = self.pose_matrix.any(1), gain != 0
        self.state_range.copy_(torch.tensor(np.array([states.min(0), states.max(0)])))
        low, high = torch.tensor(np.quantile(states[rows], [0.005, 0.995], axis=0)).float() * is_seen
        padded = torch.cat([is_pose, is_pose.new_zeros(len(low) - len(is_pose))])
        self.margin.copy_(torch.where(is_seen, margins(low, high, padded), torch.inf))
        steps = torch.tensor(np.max([largest_change(np.split(t.observations, t.ends[:-1])) for t in tasks], axis=0))
        # Where there is a pose, objects may jump: a person can move one.
        counts = (is_pose if is_pose.any() else is_seen[: len(is_pose)]) & (steps > 0)
        counts[[*spec.rotations.turns, *spec.rotations.rewritten_dims]] = False
        self.max_jump.copy_(torch.where(counts, JUMP * _with_parked(steps, is_pose), torch.inf))

    def fit_limit(self, tasks: Sequence[TaskWindows], is_position: np.ndarray, *, everywhere: bool) -> None:
        """An episode's first action counts as a change from the pose."""
        poses, changes = self.pose_matrix.numpy(), []
        for task in tasks:
            starts = np.where(poses.any(0), task.observations[task.starts] @ poses, task.actions[task.starts])
            episodes = zip(starts, np.split(task.actions, task.ends[:-1]), strict=True)
            changes.append(largest_change([self._unwound(np.vstack([start, actions])) for start, actions in episodes]))
        positions = torch.from_numpy(is_position)
        largest = _with_parked(torch.tensor(np.max(changes, axis=0)), positions)
        self.max_change.copy_(torch.where(positions | everywhere, ROOM * largest, torch.inf))

    def _unwound(self, actions: np.ndarray) -> np.ndarray:
        if not len(self.angles):
            return actions
        return wrapped(np.diff(actions, axis=0, prepend=actions[:1]), self.angles[:, 0].numpy()).cumsum(0)

    def limited(self, actions: Tensor, previous: Tensor) -> Tensor:
        """No farther from the previous ones than the limit allows. An angle goes the short way round."""
        plain = actions.clamp(previous - self.max_change, previous + self.max_change)
        if not len(self.angles):
            return plain
        turns, middles = self.angles.unbind(1)
        turned = previous + wrapped(actions - previous, turns).clamp(-self.max_change, self.max_change)
        return torch.where(turns > 0, middles + wrapped(turned - middles, turns), plain)

    def distance(self, scaled_states: Tensor) -> Tensor:
        """Of whole states, from the training data. Above 1 is far."""
        return _to_nearest(scaled_states[..., self.dims], self.landmarks) / self.far

    def is_beyond(self, states: Tensor, previous: Tensor, is_first: Tensor) -> Tensor:
        """Which values are absurd. What a robot reached step by step is not, however far it lies from the data."""
        (low, high), states = self.state_range, states[..., self.dims]
        previous = torch.where(is_first[..., None], low, previous[..., self.dims])
        return (states < torch.minimum(low, previous) - self.margin) | (
            states > torch.maximum(high, previous) + self.margin
        )


def _with_parked(changes: Tensor, is_position: Tensor) -> Tensor:
    """A joint that the data never moved may still creep, or it could never reach its place."""
    moving = changes[is_position & (changes > 0)]
    return (
        torch.where(is_position, changes.clamp(min=LEAST_CHANGE * moving.median()), changes) if len(moving) else changes
    )
