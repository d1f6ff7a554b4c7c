"""Runs Meta-World's own protocols, and scores them with its own functions.

Each task has one environment. With several, those functions would count whichever episodes end first: the successes.
"""

from contextlib import closing
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from dpdt.adaptation.base import Occasion
from dpdt.adaptation.chain import Chain, ChainSettings
from dpdt.evaluation.measures import actor_for, own_prompt
from dpdt.policy.actor import Actor
from dpdt.policy.policy import Policy
from dpdt.seeding import seed_for

ADAPTATION_EPISODES, EVALUATION_EPISODES = 10, 3
REST = np.zeros((1, 4))


class _Player:
    """Wraps a policy as a Meta-World agent for one environment. It sends zeros once the guard has refused a state."""

    def __init__(self, actor: Actor) -> None:
        self.actor = actor

    def eval_action(self, observations: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self.actor.act(observations))

    def reset(self, env_mask: np.ndarray) -> None:
        self.actor.restart(np.flatnonzero(env_mask))


class _Learner(_Player):
    """Spends the adaptation episodes on `chain`. A policy with no prompts to choose among plays unchanged."""

    def __init__(self, policy: Policy, seed: int, horizon: int) -> None:
        super().__init__(Actor.of(policy, seed=seed))
        self.policy, self.seed, self.horizon, self._goals = policy, seed, horizon, 0

    def init(self) -> None:
        policy, self._goals, self._has_begun = self.policy, self._goals + 1, False
        settings = ChainSettings(**{**policy.origin.adapt_settings.get("chain", {}), "episodes": ADAPTATION_EPISODES})
        occasion = Occasion(settings, seed_for("official", self.seed, self._goals), range(len(policy.tasks)))
        self._chain = Chain(policy, occasion, self.horizon) if policy.conditioner.per_task else None

    def adapt_action(self, observations: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        if not self._has_begun:
            self._has_begun, self._learning = True, self._chain if self._chain and not self._chain.is_done else None
            if self._learning:
                self._learning.begin()
        # With nothing left to learn, it lets the episodes pass.
        actions = self._learning.act(observations) if self._learning else REST
        return np.nan_to_num(actions), {}

    def step(self, timestep: Any) -> None:
        if self._learning:
            self._learning.earn(float(timestep.reward[0]))
        self._has_begun = not (timestep.terminated[0] or timestep.truncated[0])

    def adapt(self) -> None:
        policy = self._chain.result() if self._chain else self.policy
        self.actor = Actor.of(policy, seed=self.seed)


def multi_task_success(policy: Policy, task: str, goals: int, horizon: int, seed: int) -> float:
    """Returns the success rate with the task's own prompt, over one episode at each of the benchmark's goals."""
    from metaworld import make_mt_envs
    from metaworld.evaluation import evaluation

    make: Any = partial(make_mt_envs, task, seed, task_select="pseudorandom", max_episode_steps=horizon)
    player = _Player(actor_for([own_prompt(policy, task)], 1, seed))
    with closing(gymnasium.vector.SyncVectorEnv([make], autoreset_mode="SameStep")) as envs:
        envs.call("toggle_sample_tasks_on_reset", True)
        return evaluation(player, envs, goals)[0]


def meta_learning_success(policy: Policy, task: str, goals: int, horizon: int, seed: int) -> float:
    """Returns the success rate over hidden goals. The policy adapts afresh to each goal, and is then scored on it."""
    from metaworld import make_ml_envs_test
    from metaworld.evaluation import metalearning_evaluation

    envs: Any = make_ml_envs_test(task, seed, meta_batch_size=1, max_episode_steps=horizon)
    with closing(envs):
        learner = _Learner(policy, seed, horizon)
        return metalearning_evaluation(learner, envs, goals, 1, ADAPTATION_EPISODES, EVALUATION_EPISODES)[0]
