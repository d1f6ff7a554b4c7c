"""Chooses among learners by playing: in the simulator, or else in dynamics that are learned from the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TypeVar

import torch

from dpdt.envs.simulators import UntilSuccess
from dpdt.evaluation.learned_simulator import DEAD, MOST_TASKS, WORKS, learn_simulator
from dpdt.evaluation.measures import means_of, own_prompt, play
from dpdt.experiment.learners import Learner
from dpdt.experiment.plans import Standing, TrainingPlan
from dpdt.experiment.split import Split
from dpdt.policy.policy import Policy
from dpdt.progress import say
from dpdt.rollout import figures_of
from dpdt.seeding import seed_for
from dpdt.sensors import senses_of
from dpdt.training import processes

T = TypeVar("T")
# Shares of `train.minutes`: for all the learners together in the heats, and for each of the two finalists.
HEATS, FINAL = 0.2, 0.4
# The episodes of each learner in the heats. A finalist plays twice as many. Under three minutes, all play fewer.
EPISODES, EPISODES_A_MINUTE = 30, 10


def _agreed(value: T) -> T:
    """Returns rank 0's value. Other processors may play a little differently, and all processes must choose alike."""
    return processes.from_first(value) if processes.count() > 1 else value


@dataclass
class Competition:
    plan: TrainingPlan
    split: Split
    seed: int
    # From a learner, its steps and whether it is likely to be shipped, to a policy that is ready to act.
    trained: Callable[[Learner, int, bool], Policy]
    leaderboard: list[Standing] = field(default_factory=list)

    def _record(self, standing: Standing) -> Standing:
        standing = _agreed(standing)
        self.leaderboard.append(standing)
        say(str(standing))
        return standing

    def _play(self, learner: Learner, steps: int, stage: str, episodes: int) -> Standing:
        """Trains and scores a learner. All learners meet the same starts, which differ from evaluation's."""
        policy = self.trained(learner, steps, False)
        tasks = policy.tasks[stage == "final" and len(policy.tasks) > episodes :: -(-len(policy.tasks) // episodes)]
        cases, seed = [own_prompt(policy, task) for task in tasks], seed_for("competition", stage, self.seed)
        with torch.no_grad(), UntilSuccess(self.split.suite, senses=senses_of(policy)) as envs:
            played = [each for task in play(cases, envs, -(-episodes // len(tasks)), seed) for each in task]
        means = means_of(figures_of(played))
        return self._record(
            Standing(
                learner=learner.name,
                stage=stage,
                steps=steps,
                episodes=len(played),
                success=means.get("success"),
                mean_return=means["return"],
            )
        )

    def _in_simulator(self, learners: Sequence[Learner]) -> tuple[Learner, int]:
        episodes, merits = max(2, min(EPISODES, round(EPISODES_A_MINUTE * self.plan.minutes))), {}
        for learner in learners:
            standing = self._play(learner, learner.steps(HEATS / len(learners)), "heat", episodes)
            if standing.success == 1:
                # No other could be shown to be better.
                return learner, learner.steps(FINAL)
            merits[learner] = standing.merit
        # The default always reaches the final, since it learns slowly. A tie goes to the one that is listed first.
        finalists = learners[0], max(learners[1:], key=merits.__getitem__)
        winner = max(finalists, key=lambda each: self._play(each, each.steps(FINAL), "final", 2 * episodes).merit)
        return winner, winner.steps(FINAL)

    def _in_learned_dynamics(self, learners: Sequence[Learner]) -> tuple[Learner, int]:
        """Keeps the default learner unless it gets stuck, since learned dynamics cannot rank two working policies."""
        default = learners[0], learners[0].steps()
        policy = self.trained(*default, True)
        tasks = {task: list(self.split.usable(task)) for task in policy.tasks[:MOST_TASKS]}
        simulator = learn_simulator(policy, tasks, self.plan.simulator_steps, seed_for("competition", self.seed))
        # Recorded actions may fail there for want of feedback. A rival that finishes shows that it can be done.
        if simulator is None or _agreed(simulator.trust().random > DEAD):
            return default
        for learner, steps in [default, *((each, each.steps(HEATS / len(learners))) for each in learners[1:])]:
            policy = self.trained(learner, steps, learner is learners[0])
            by_task = simulator.play([own_prompt(policy, task) for task in simulator.tasks])
            played = [progress for task in by_task.values() for _, progress in task]
            finished, stuck = fmean(each.finished for each in played), fmean(each.is_stuck for each in played)
            self._record(Standing(learner=learner.name, steps=steps, episodes=len(played), success=finished))
            if _agreed(stuck < 1 - DEAD if learner is learners[0] else finished >= WORKS):
                return learner, learner.steps()
        return default

    def winner(self, learners: Sequence[Learner]) -> tuple[Learner, int]:
        """Returns the learner to ship, and its number of training steps."""
        # Learned dynamics judge by the stages of a task.
        if len(learners) == 1 or not (self.split.simulated or self.split.has_stages):
            return learners[0], learners[0].steps()
        return self._in_simulator(learners) if self.split.simulated else self._in_learned_dynamics(learners)
