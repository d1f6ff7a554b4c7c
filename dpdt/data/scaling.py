"""Holds the normalisation, the action bounds and the target returns. All are fitted on training tasks alone."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dpdt.data.columns import AS_READ, column_of
from dpdt.data.robot import Robot
from dpdt.data.rotations import Rotations
from dpdt.data.spreads import jittering, spreads
from dpdt.data.windows import TaskWindows, Windows

NO_ROTATIONS = Rotations()


@dataclass(frozen=True)
class Declared:
    """Holds what is known before the scaling is fitted. The training data supplies the rest."""

    action_low: Sequence[float] | None = None
    action_high: Sequence[float] | None = None
    return_scale: float | None = None
    target_return: float | None = None
    ignored_dims: Sequence[int] = ()
    # If None, the robot is described from the policy's own data.
    robot: Robot | None = None


def standardiser(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each dimension's mean and gain (1 / standard deviation) over the rows of all the parts."""
    mean, spread = spreads(parts)
    return mean, 1 / np.where(spread > 0, spread, 1)


class Scaling(nn.Module):
    """Normalises states, actions and returns. The state joins all sensed columns, and the mean and gain cover all."""

    observation_mean: Tensor
    observation_gain: Tensor
    action_low: Tensor
    action_high: Tensor
    return_scale: Tensor
    return_range: Tensor
    task_targets: Tensor
    episode_steps: Tensor

    def __init__(
        self, sensed: Mapping[str, Sequence[int]], action_dim: int, tasks: int, rotations: Rotations = NO_ROTATIONS
    ) -> None:
        super().__init__()
        self.sensed, self.rotations = dict(sensed), rotations
        observation_dim = sum(math.prod(shape) for shape in sensed.values())
        for name, initial in {
            "observation_mean": torch.zeros(observation_dim),
            "observation_gain": torch.ones(observation_dim),
            "action_low": -torch.ones(action_dim),
            "action_high": torch.ones(action_dim),
            "return_scale": torch.tensor(1.0),
            "return_range": torch.tensor([-1.0, 1.0]),
            "task_targets": torch.zeros(tasks),
            "episode_steps": torch.tensor(1.0),
        }.items():
            self.register_buffer(name, initial)

    def fit(self, tasks: Sequence[TaskWindows], declared: Declared) -> None:
        steps = sum(len(task.actions) for task in tasks)
        moments, states = [], [self.rotations.unwrapped(task.observations) for task in tasks]
        for name, shape in self.sensed.items():
            if column_of(name).scaling == "standard":
                parts = states if name == "observations" else [task.data.columns[name] for task in tasks]
                moments.append(np.atleast_1d(*standardiser(parts)))
            else:
                moments.append((np.zeros(math.prod(shape)), np.ones(math.prod(shape))))
        mean, gain = np.concatenate(moments, axis=1)
        # Scaled like any other, a locked joint's jitter would be as loud as real motion.
        for dim, usual in jittering(states).items():
            gain[dim] = 1 / usual
        for dim, turn in declared.robot.rotations.circles if declared.robot else ():
            mean[dim], gain[dim] = 0, math.tau / turn
        gain[list(declared.ignored_dims)] = 0
        fitted = {
            "observation_mean": mean,
            "observation_gain": gain,
            "action_low": declared.action_low or np.min([task.actions.min(0) for task in tasks], axis=0),
            "action_high": declared.action_high or np.max([task.actions.max(0) for task in tasks], axis=0),
            "episode_steps": steps / sum(len(task.ends) for task in tasks),
        }
        returns = [(task.returns, task.starts) for task in tasks if task.returns is not None]
        if returns:
            best = [to_go[starts].max() for to_go, starts in returns]
            targets = best if declared.target_return is None else [declared.target_return] * len(tasks)
            low = min(min(to_go.min() for to_go, _ in returns), *targets)
            high = max(max(to_go.max() for to_go, _ in returns), *targets)
            scale = declared.return_scale or max(abs(low), abs(high)) or 1
            fitted |= {"task_targets": targets, "return_range": [low, high], "return_scale": scale}
        for name, value in fitted.items():
            self.get_buffer(name).copy_(torch.tensor(np.array(value, dtype=np.float32)))

    @property
    def target_return(self) -> Tensor:
        """Returns the target return for a task that the policy has not trained on."""
        return self.task_targets.mean()

    @property
    def ignored_dims(self) -> list[int]:
        return np.flatnonzero(self.observation_gain.cpu().numpy() == 0).tolist()

    def states(self, windows: Windows) -> Tensor:
        read = windows.columns | ({"observations": windows[AS_READ]} if AS_READ in windows else {})
        values = torch.cat([read[n] if shape else read[n][..., None] for n, shape in self.sensed.items()], -1)
        return self.observations(values)

    def observations(self, values: Tensor) -> Tensor:
        return (self.rotations.unwrapped(values) - self.observation_mean) * self.observation_gain

    @torch.no_grad()
    def admit_returns(self, low: float, high: float) -> None:
        """Widens the range of returns, so the return token tells these values apart though training never saw them."""
        self.return_range[0].clamp_(max=low)
        self.return_range[1].clamp_(min=high)

    def clipped(self, actions: np.ndarray) -> int:
        """Counts the action values that lie outside the bounds."""
        low, high = self.action_low.cpu().numpy(), self.action_high.cpu().numpy()
        return int(np.count_nonzero((actions < low) | (actions > high)))

    def returns(self, values: Tensor) -> Tensor:
        # A policy that falls behind its target would otherwise be fed values that training never showed.
        return torch.clamp(values, self.return_range[0], self.return_range[1])[..., None] / self.return_scale

    def actions(self, values: Tensor) -> Tensor:
        """Scales actions to [-1, 1], clipping them to the bounds."""
        span = self.action_high - self.action_low
        centred = 2 * values - self.action_low - self.action_high
        return (centred / torch.where(span > 0, span, 1)).clamp(-1, 1)

    def to_user_units(self, scaled: Tensor) -> Tensor:
        actions = self.action_low + (scaled + 1) / 2 * (self.action_high - self.action_low)
        return torch.clamp(actions, self.action_low, self.action_high)

    def inputs(self, windows: Windows) -> dict[str, Tensor]:
        """Returns the scaled returns-to-go, states and actions. A field that the windows lack is all zeros."""
        states = self.states(windows)
        shape = states.shape[:-1]
        return {
            "to_go": states.new_zeros((*shape, 1)) if windows.returns is None else self.returns(windows.returns),
            "state": states,
            "action": states.new_zeros((*shape, len(self.action_low)))
            if windows.actions is None
            else self.actions(windows.actions),
        }
