"""Before a method trains, this chooses the episodes that it will clone, and learns what the rewards can teach."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from statistics import median
from typing import TypeVar, cast

import torch

from dpdt.config.schema import RewardSettings
from dpdt.data.episodes import Trajectories
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows
from dpdt.offline_rl.model_based import ROWS, Imagination
from dpdt.offline_rl.models import (
    HELD_BACK_EVERY,
    dynamics_doubt,
    dynamics_phase,
    measure_dynamics,
    measure_reward,
    needless_dims,
    reward_doubt,
    reward_phase,
    rewards_differ,
)
from dpdt.offline_rl.ranking import Ranking, in_words, near_misses, rank, why_no_model, worth_cloning
from dpdt.offline_rl.relabel import Views, start_alike
from dpdt.offline_rl.transitions import Steps
from dpdt.policy.hardware import Hardware
from dpdt.policy.parts import Helper
from dpdt.policy.policy import Policy
from dpdt.policy.world_models import LearnedDynamics, LearnedReward, ModelBasedPolicy
from dpdt.seeding import seed_for
from dpdt.training.phase import Run

H = TypeVar("H", bound=Helper)
# Cloning alone is not enough below this `Views.goodness` of the best episodes, or this median count of episodes.
GOOD_ENOUGH, ENOUGH_EPISODES = 0.6, 10
PLENTY = 20
FORCED, SCARCE, POOR = "rewards.imagine is true", "there are few episodes a task", "no episode is good"
SAME_REWARDS = "all the tasks have the same rewards, and so may differ in their dynamics"
TOO_FEW = "too few to check learned dynamics on"
# How far an imagined policy may fall short of scarce data, in reward spreads a step.
SLACK = 0.2
# The share of pairs of tasks that must start alike. Among hundreds of pairs, a few differ by chance.
MOST_PAIRS = 0.9


@dataclass
class Selected:
    # The real episodes worth cloning, and what the method is to train on, which may be imagined.
    recorded: Sequence[TaskWindows]
    cloned: Sequence[TaskWindows]
    helpers: dict[str, Helper] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    outcomes_unknown: bool = False
    learned_from_models: bool = False
    # The state dimensions that the imagined episodes' planner did not see.
    hidden_dims: Sequence[int] = ()
    # Whether `cloned` holds failures, which the end of training must leave out.
    has_near_misses: bool = False


@dataclass
class DataSelection:
    data: Sequence[TaskWindows]
    declared: Declared
    settings: RewardSettings
    seed: int
    hardware: Hardware
    run: Run
    # The policy of an earlier stage, whose helpers are taken as they are.
    earlier: Policy | None = None

    def __post_init__(self) -> None:
        self.sizes = self.data[0].observations.shape[1], self.data[0].actions.shape[1]
        self.found = Selected(self.data, self.data)

    def _helper(self, name: str, make: Callable[[], H], learn: Callable[[H], None]) -> H:
        """Returns the model that the policy will hold as `name`, and learns it unless an earlier stage has."""
        known = self.found.helpers.get(name) or getattr(self.earlier, name, None)
        torch.manual_seed(seed_for(name, self.seed))
        helper = self.found.helpers[name] = cast(H, known or make()).to(self.hardware.device).requires_grad_(False)
        if known is None:
            learn(helper)
        return helper

    def _reward(self, steps: Steps) -> LearnedReward:
        def learn(model: LearnedReward) -> None:
            model.units.fit(self.data, self.declared, steps.all["changes"])
            rewards = steps.all["rewards"].double()
            deviation = rewards.std().nan_to_num().clamp(min=1e-9)
            model.moments.copy_(torch.stack([rewards.mean(), deviation, (rewards.max() - rewards.mean()) / deviation]))
            self.run(model, reward_phase(model, steps, self.settings.reward_steps))
            measure_reward(model, steps)

        return self._helper("reward_model", lambda: LearnedReward(*self.sizes, len(self.data)), learn)

    def _dynamics(self, reward: LearnedReward, steps: Steps) -> LearnedDynamics:
        def learn(dynamics: LearnedDynamics) -> None:
            self.run(dynamics, dynamics_phase(dynamics, reward, steps, self.settings.dynamics_steps, self.hardware))
            measure_dynamics(dynamics, reward, steps)

        return self._helper("dynamics", lambda: LearnedDynamics(*self.sizes), learn)

    def _choose(self, rankings: Sequence[Ranking], views: Views | None) -> list[Trajectories]:
        chosen, borrowing = [], 0
        for index, (task, ranking) in enumerate(zip(self.data, rankings, strict=True)):
            # A predicted return must not outrank a known success, nor stand in for an unknown outcome.
            may_borrow = views and self.settings.share and ranking.by == "return"
            others = views.better_than_own(index, task.data, self.settings.tolerance) if views and may_borrow else []
            chosen.append(Trajectories.of(others) if others else worth_cloning(task.data, ranking))
            borrowing += bool(others)
        if borrowing:
            self.found.learned_from_models = True
            self.found.notices.append(f"{borrowing} of {len(chosen)} tasks learn from better episodes of other tasks")
        return chosen

    def _differ_in_dynamics(self, reward: LearnedReward, steps: Steps) -> bool:
        """Returns whether the tasks have the same starts and rewards, which leaves only their dynamics to differ."""
        is_known = not reward_doubt(reward) and start_alike(reward, self.data).mean() >= MOST_PAIRS
        return bool(is_known) and not rewards_differ(reward, steps)

    def _why_imagine(self, views: Views | None, chosen: Sequence[Trajectories]) -> str | None:
        if median(len(task.data) for task in self.data) < ENOUGH_EPISODES:
            return SCARCE
        return POOR if views and views.goodness(chosen) < GOOD_ENOUGH else None

    def _imagine(self, reward: LearnedReward, steps: Steps, reason: str) -> str | None:
        """Replaces the data with imagined episodes and returns None, or else returns the reason why it cannot."""
        if len(self.data[0].sensed) > 1:
            return "further sensed columns cannot be imagined"
        if reason != FORCED and sum(len(task.data) for task in self.data) < HELD_BACK_EVERY:
            return TOO_FEW
        if reason != FORCED and start_alike(reward, self.data).mean() < MOST_PAIRS:
            return "the tasks start in unlike states and may not share a world"
        if reason != FORCED and (doubt := reward_doubt(reward) or dynamics_doubt(self._dynamics(reward, steps))):
            return doubt
        dynamics, best = self._dynamics(reward, steps), Steps(self.found.recorded)

        def learn(planner: ModelBasedPolicy) -> None:
            # Poor dynamics would make every dimension seem needless.
            if not dynamics_doubt(dynamics):
                reward.units.scaling.observation_gain[needless_dims(dynamics, reward, steps)] = 0
            imagination = Imagination(reward, dynamics, planner, self.hardware)
            count, pessimism = self.settings.coach_steps, self.settings.pessimism
            for phase in imagination.phases(best, count, pessimism, is_cautious=reason == SCARCE):
                self.run(planner, phase)
            gain, sure_gain = imagination.gain(best, pessimism)
            # On scarce data the planner need only match the data, which a clone of so few episodes would not.
            planner.is_followed.fill_({FORCED: True, SCARCE: gain > -SLACK, POOR: sure_gain > 0}[reason])

        planner = self._helper("planner", lambda: ModelBasedPolicy(*self.sizes, len(self.data), ROWS), learn)
        if not planner.is_followed:
            return "a policy that was improved in learned dynamics fell short of the data there"
        imagination = Imagination(reward, dynamics, planner, self.hardware)
        self.found.learned_from_models, self.found.hidden_dims = True, reward.units.scaling.ignored_dims
        self.found.cloned = [TaskWindows(imagination.episodes(best, task, self.seed)) for task in range(len(self.data))]
        return None

    def select(self, *, has_simulator: bool) -> Selected:
        found, tasks = self.found, [task.data for task in self.data]
        # With no other task to learn from, each of a few episodes is worth more than its shortfall costs.
        lenience = min(2, max(1, PLENTY / len(tasks[0]))) if len(tasks) == 1 else 1
        rankings = [rank(task, lenience * self.settings.tolerance) for task in tasks]
        found.notices += in_words(tasks, rankings)
        found.outcomes_unknown = any(ranking.outcomes_unknown for ranking in rankings)
        reward: LearnedReward | None = None
        views = None
        no_model = why_no_model(tasks)
        # A lone task has nobody to share with, so its models serve only to imagine, and must first be checked.
        if len(tasks) == 1 and len(tasks[0]) < HELD_BACK_EVERY and self.settings.imagine is not True:
            no_model = no_model or TOO_FEW
        if not no_model:
            steps = Steps(self.data)
            reward = self._reward(steps)
            if len(tasks) > 1 and self.settings.imagine is not True and self._differ_in_dynamics(reward, steps):
                # One task's episodes, or dynamics that are learned from all, then say nothing of another task.
                no_model, reward = SAME_REWARDS, None
                found.helpers.clear()
            views = Views(reward, steps) if reward and not reward_doubt(reward) else None
        chosen = self._choose(rankings, views)
        found.recorded = found.cloned = [TaskWindows(each, self.data[0].focus_steps) for each in chosen]
        if len(tasks) == 1 and rankings[0].kept.sum() < PLENTY and (near := near_misses(tasks[0])).any():
            first = Trajectories.of([*chosen[0], *compress(tasks[0], near)])
            found.cloned, found.has_near_misses = [TaskWindows(first, self.data[0].focus_steps)], True
            found.notices.append(
                f"successes are few, so {near.sum()} near misses take part, until training's last part"
            )
        if reward:
            reward.task_returns.copy_(torch.tensor([each.columns["rewards"].sum() / len(each) for each in chosen]))

        reason = FORCED if self.settings.imagine is True else None
        # An imagined policy does what no recording did, and knows no outcome but return. Only a simulator can check it.
        if self.settings.imagine == "auto" and has_simulator and all(each.by == "return" for each in rankings):
            reason = self._why_imagine(views, chosen)
        if reason:
            obstacle = self._imagine(reward, steps, reason) if reward else no_model
            found.notices.append(
                f"{reason}, but {obstacle}, so recorded actions are cloned"
                if obstacle
                else f"{reason}, so it clones a policy that was improved in learned dynamics, not the data"
            )
        return found
