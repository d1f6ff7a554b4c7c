"""The guard learns from the training data how far out of distribution a state is, and how fast actions may change."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dpdt.data.robot import pose_matrix
from dpdt.data.rotations import wrapped
from dpdt.data.sampling import sampled
from dpdt.data.scaling import Scaling
from dpdt.data.windows import TaskWindows
from dpdt.policy.parts import Helper
from dpdt.policy.spec import ModelSpec

LANDMARKS, STATES_TO_FIT = 256, 4096
# Limits are ROOM times what the training data did. A state jumps if it moves JUMP times the data's largest step.
ROOM, JUMP = 1.5, 2
# A state is refused this far past the data's range: in multiples of a value's size, or of a commanded position's range.
SIZES, RANGES = 10, 2
# Whatever the data was like, a flag, a quaternion or an angle in radians may take any of its values.
LEAST_MARGIN = 2 * np.pi
# The floor on a dimension's largest change, as a share of its range.
LEAST_CHANGE = 0.02


def _sample(tasks: Sequence[TaskWindows]) -> list[TaskWindows]:
    return list(map(TaskWindows, sampled([task.data for task in tasks])))


def _spread_out(states: Tensor) -> Tensor:
    """Chooses landmarks by farthest-point sampling."""
    chosen, nearest, squares = [0], torch.full([len(states)], torch.inf), states.square().sum(1)
    while len(chosen) < LANDMARKS:
        nearest = torch.minimum(nearest, squares + squares[chosen[-1]] - 2 * (states @ states[chosen[-1]]))
        chosen.append(int(nearest.argmax()))
    return states[chosen]


def _to_nearest(states: Tensor, landmarks: Tensor) -> Tensor:
    squares = states.square().sum(-1, keepdim=True) + landmarks.square().sum(-1) - 2 * states @ landmarks.T
    return squares.amin(-1).clamp(min=0).sqrt()


def largest_change(episodes: Sequence[np.ndarray]) -> np.ndarray:
    """Returns each dimension's largest change in one step, ignoring a few glitches.

    A median of three drops a lone bad row, and keeps a gripper's snap; a quantile then drops a bad episode. The median
    also smooths honest noise, so most of the raw changes count too.
    """
    padded = [np.vstack([each[:1], each[:1], each]) for each in episodes]
    smooth = [each[2:].clip(np.minimum(each[:-2], each[1:-1]), np.maximum(each[:-2], each[1:-1])) for each in padded]
    peaks = [np.abs(np.diff(each, axis=0)).max(0, initial=0) for each in smooth]
    raw = np.abs(np.concatenate([np.diff(each[1:], axis=0) for each in padded]))
    spans = np.median([np.ptp(each, axis=0) for each in smooth], axis=0)
    usual = np.quantile(peaks, 0.9, axis=0, method="lower"), np.quantile(raw, 0.95, axis=0), LEAST_CHANGE * spans
    return np.max(usual, axis=0)


def margins(low: Tensor, high: Tensor, is_pose: Tensor) -> Tensor:
    """Returns how far a state may exceed a range. A slow dimension is judged by the others, a constant one loosely."""
    spans, sizes = high - low, torch.maximum(low.abs(), high.abs())
    if not (moves := spans > 1e-6 * sizes.clamp(min=1)).any():
        return torch.full_like(spans, torch.inf)
    sizes = torch.where(moves, sizes.clamp(min=sizes[moves].quantile(0.75)), 100 * sizes.max().clamp(min=1))
    found = (SIZES * sizes).clamp(min=LEAST_MARGIN)
    if (is_pose & moves).any():
        return torch.where(is_pose, RANGES * spans.clamp(min=spans[is_pose & moves].median()), found)
    return found


class Guard(Helper):
    """Checks states and limits actions. `dims` are a whole state's non-camera dimensions, observations first."""

    # In the policy's scaled units.
    landmarks: Tensor
    far: Tensor
    # In the user's units, and infinite where there is no limit.
    state_range: Tensor
    margin: Tensor
    max_jump: Tensor
    max_change: Tensor
    pose_matrix: Tensor
    # For each action: an angle's full turn (0 if it is no angle), and the middle of the angle's range.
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
        # The range must hold every recorded state. The other limits are estimates.
        ends = [np.hstack([end(t.data.columns[name], 0) for name in names]) for t in tasks for end in (np.min, np.max)]
        self.state_range.copy_(torch.tensor(np.array([np.min(ends, 0), np.max(ends, 0)])))
        tasks = _sample(tasks)
        states = np.concatenate([np.column_stack([task.data.columns[name] for name in names]) for task in tasks])
        lengths = np.concatenate([task.ends - task.starts for task in tasks])
        is_odd = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)
        # A lone episode is split in time.
        is_odd = is_odd if is_odd.any() else np.arange(len(states)) >= len(states) // 2
        rows = np.unique(np.linspace(0, len(states) - 1, STATES_TO_FIT).astype(int))
        mean, gain = (each[self.dims].cpu() for each in (scaling.observation_mean, scaling.observation_gain))
        scaled = (torch.from_numpy(spec.rotations.unwrapped(states[rows])) - mean) * gain
        known, fresh = (scaled[is_odd[rows] == half] for half in (False, True))
        # The distance of held-out episodes from the others sets the threshold `far`.
        strays = _to_nearest(fresh, _spread_out(known)).quantile(0.99) if len(known) and len(fresh) else 0
        self.landmarks.copy_(_spread_out(scaled))
        self.far.fill_(ROOM * max(float(strays), float(_to_nearest(scaled, self.landmarks).max()), 0.1))

        is_pose, is_seen = self.pose_matrix.any(1), gain != 0
        low, high = torch.tensor(np.quantile(states[rows], [0.005, 0.995], axis=0)).float() * is_seen
        padded = torch.cat([is_pose, is_pose.new_zeros(len(low) - len(is_pose))])
        self.margin.copy_(torch.where(is_seen, margins(low, high, padded), torch.inf))
        steps = torch.tensor(np.max([largest_change(np.split(t.observations, t.ends[:-1])) for t in tasks], axis=0))
        # Where there is a pose, objects may jump: a person can move one.
        counts = (is_pose if is_pose.any() else is_seen[: len(is_pose)]) & (steps > 0)
        counts[[*spec.rotations.turns, *spec.rotations.rewritten_dims]] = False
        self.max_jump.copy_(torch.where(counts, JUMP * _with_parked(steps, is_pose), torch.inf))

    def fit_limit(self, tasks: Sequence[TaskWindows], is_position: np.ndarray, *, everywhere: bool) -> None:
        """Fits the limit on an action's change in a step. An episode's first action is a change from the pose."""
        poses, changes = self.pose_matrix.numpy(), []
        for task in _sample(tasks):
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
        """Clamps actions to within `max_change` of the previous ones. An angle goes the short way round."""
        plain = actions.clamp(previous - self.max_change, previous + self.max_change)
        if not len(self.angles):
            return plain
        turns, middles = self.angles.unbind(1)
        turned = previous + wrapped(actions - previous, turns).clamp(-self.max_change, self.max_change)
        return torch.where(turns > 0, middles + wrapped(turned - middles, turns), plain)

    def distance(self, scaled_states: Tensor) -> Tensor:
        """Returns whole states' distance to the training data, scaled so that above 1 is out of distribution."""
        return _to_nearest(scaled_states[..., self.dims], self.landmarks) / self.far

    def is_beyond(self, states: Tensor, previous: Tensor, is_first: Tensor) -> Tensor:
        """Marks implausible state values. A value that the robot reached step by step passes, however far out."""
        (low, high), states = self.state_range, states[..., self.dims]
        previous = torch.where(is_first[..., None], low, previous[..., self.dims])
        return (states < torch.minimum(low, previous) - self.margin) | (
            states > torch.maximum(high, previous) + self.margin
        )


def _with_parked(changes: Tensor, is_position: Tensor) -> Tensor:
    """Gives a small allowance to joints that never moved in the data, so that they can still reach their place."""
    moving = changes[is_position & (changes > 0)]
    return (
        torch.where(is_position, changes.clamp(min=LEAST_CHANGE * moving.median()), changes) if len(moving) else changes
    )
