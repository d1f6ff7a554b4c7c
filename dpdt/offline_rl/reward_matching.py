"""Finds the training tasks that a new task resembles by its rewards alone, however well its episodes were played."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from dpdt.data.episodes import Trajectories
from dpdt.data.windows import TaskWindows
from dpdt.offline_rl.models import MOST_NEW_TASK_ERROR
from dpdt.offline_rl.transitions import Steps, scaled
from dpdt.policy.world_models import LearnedReward

MOST_STEPS = 1000
PARTNERS, SHARES = 4, np.linspace(0, 1, 17)[1:-1].tolist()
# Weights that sum to 1, by training task.
Blend = Mapping[int, float]


def code_of(model: LearnedReward, blend: Blend) -> Tensor:
    return torch.stack([weight * model.codes[task] for task, weight in blend.items()]).sum(0)


class RewardMatcher:
    def __init__(self, model: LearnedReward, episodes: Trajectories) -> None:
        self.model, steps = model, Steps([TaskWindows(episodes)])
        drawn = steps.at(np.arange(len(steps))[:: len(steps) // MOST_STEPS + 1]).to(model.codes.device)
        self._inputs, self._rewards = scaled(model.units, drawn), model.scaled(drawn["rewards"])

    @torch.no_grad()
    def error(self, blend: Blend) -> float:
        """Returns the mean error of the rewards that the blend predicts, as a share of their spread in training."""
        predicted = self.model(*self._inputs, code_of(self.model, blend))
        return float((predicted - self._rewards).abs().mean() / self.model.spread)

    def best(self, candidates: Sequence[int]) -> Blend | None:
        """Returns the task, or blend of two tasks, that best explains the rewards, or None if none explains them."""
        if not candidates:
            return None
        nearest, *others = sorted(candidates, key=lambda task: self.error({task: 1}))
        between = [{nearest: 1 - share, other: share} for other in others[:PARTNERS] for share in SHARES]
        blend = min([{nearest: 1.0}, *between], key=self.error)
        return blend if self.error(blend) <= MOST_NEW_TASK_ERROR else None
