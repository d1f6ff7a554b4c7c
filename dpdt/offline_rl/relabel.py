"""Relabels all the episodes with each task's rewards, as the reward model predicts them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.windows import TaskWindows
from dpdt.offline_rl.ranking import even_returns, late_rewards, near_best, return_scale
from dpdt.offline_rl.transitions import Steps, scaled
from dpdt.policy.world_models import LearnedReward
from dpdt.seeding import generator_for

STEPS_AN_EPISODE = 20
# The most steps that the reward model scores, for all tasks together.
MOST_EVALUATIONS = 2_000_000
# With fewer episodes than this, two tasks' mean starts lie farther apart by chance.
STARTS_TO_TELL = 20
# The quantile of rewards that counts as the best. A higher one would be each stride's peak, which no policy sustains.
BEST_STEPS = 0.9
# The number of a task's recorded steps against which the model's view of other tasks' episodes is checked.
WITNESSES = 500


def start_alike(model: LearnedReward, tasks: Sequence[TaskWindows]) -> np.ndarray:
    """Marks the (tasks, tasks) pairs that start alike. Others may have other objects, where a reward is unknown."""
    starts = [torch.from_numpy(task.observations[task.starts]).to(model.codes.device) for task in tasks]
    scaled_starts = [model.units.states(each).cpu().numpy() for each in starts]
    means = np.stack([each.mean(0) for each in scaled_starts])
    variances = np.array([each.var(0).sum() * max(1, STARTS_TO_TELL / len(each)) for each in scaled_starts])
    return np.square(means[:, None] - means).sum(-1) <= variances[:, None] + variances + 1e-6


class Views:
    """Holds the reward that each task would give at evenly spread steps of some episodes, in the user's units."""

    @torch.no_grad()
    def __init__(self, model: LearnedReward, steps: Steps) -> None:
        tasks = steps.tasks
        self.model, self.episodes = model, [episode for task in tasks for episode in task.data]
        numbers, firsts, counts = np.unique(steps.all["episodes"].numpy(), return_index=True, return_counts=True)
        stride = -(-len(numbers) * len(tasks) * STEPS_AN_EPISODE // MOST_EVALUATIONS)
        self.numbers, self.lengths = numbers[::stride], counts[::stride]
        shares = (np.arange(STEPS_AN_EPISODE) + 0.5) / STEPS_AN_EPISODE
        drawn = steps.at(firsts[::stride, None] + (self.lengths[:, None] * shares).astype(int))
        self.owners = drawn["tasks"][:, 0].numpy()
        self.alike = start_alike(model, tasks)
        inputs = scaled(model.units, drawn.to(model.codes.device))
        # (tasks, episodes, steps)
        self.rewards = np.stack([self._checked(inputs, steps, task) for task in range(len(tasks))])

    def _rewards(self, inputs: Sequence[torch.Tensor], task: int) -> np.ndarray:
        return self.model.to_user_units(self.model.capped(self.model(*inputs, self.model.codes[task]))).cpu().numpy()

    def _checked(self, inputs: Sequence[torch.Tensor], steps: Steps, task: int) -> np.ndarray:
        """Returns a task's predicted rewards, checked against its most similar recorded steps.

        Far from a task's own steps the model guesses: if each task ran only its own way, it may reward any speed. So an
        episode is above the task's mean only if those similar steps were too.
        """
        rewards, own = self._rewards(inputs, task), np.flatnonzero(steps.all["tasks"].numpy() == task)
        witnesses = steps.at(generator_for("witnesses").permutation(own)[:WITNESSES])
        recorded = witnesses["rewards"].numpy()
        known = self.model.features(*scaled(self.model.units, witnesses.to(self.model.codes.device)))
        for episode in np.flatnonzero((rewards.mean(1) > recorded.mean()) & (self.owners != task)):
            features = self.model.features(*(each[episode] for each in inputs))
            similar = recorded[torch.cdist(features, known).argmin(1).cpu().numpy()]
            if similar.mean() < recorded.mean():
                rewards[episode] = similar
        return rewards

    @torch.no_grad()
    def _relabelled(self, episode: Episode, task: int) -> Episode:
        steps = Steps([TaskWindows(Trajectories.of([episode]))]).all.to(self.model.codes.device)
        rewards = self._rewards(scaled(self.model.units, steps), task)
        return replace(episode, rewards=np.pad(rewards, (0, len(episode) - len(rewards)), mode="edge"))

    def better_than_own(self, task: int, own: Trajectories, tolerance: float) -> list[Episode]:
        """Returns other tasks' episodes, relabelled with this task's rewards, that beat all its own by a margin."""
        returns, margin = self.rewards[task].mean(1) * self.lengths, tolerance * return_scale(own)
        is_offered = (self.owners != task) & self.alike[task, self.owners]
        better = np.flatnonzero(is_offered & (returns > even_returns(own).max() + margin))
        better = better[np.argsort(-returns[better], kind="stable")][: len(own)]
        chosen = better[near_best(returns[better], margin)] if len(better) else better
        return [self._relabelled(self.episodes[self.numbers[index]], task) for index in chosen]

    def goodness(self, chosen: Sequence[Trajectories]) -> float:
        """Scores the chosen episodes' late reward, from 0 at the data's mean to 1 at the data's best steps."""
        taught = np.array([late_rewards(task).mean() for task in chosen])
        usual, best = self.rewards.mean((1, 2)), np.quantile(self.rewards, BEST_STEPS, axis=(1, 2))
        return float((taught - usual).sum() / max((best - usual).sum(), 1e-9))
