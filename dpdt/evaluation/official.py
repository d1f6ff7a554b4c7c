"""Meta-World's own protocols, scored by its own functions.

Each task has one environment. With several, those functions would count whichever episodes end first: the successes.
"""

from contextlib import closing
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from torch import Tensor

from dpdt.adaptation.explore import Search
from dpdt.policy.actor import Actor
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy

ADAPTATION_EPISODES, EVALUATION_EPISODES = 10, 3


class _Player:
    """Meta-World's agent, for one environment. It is limp once its guard has refused a state."""

    def __init__(self, policy: Policy, conditioning: Conditioning, target: Tensor, seed: int) -> None:
        self._actor_for = partial(Actor, policy, targets=target[None], envs=1, seed=seed, stops=True)
        self.actor = self._actor_for(conditioning)

    def eval_action(self, observations: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self.actor.act(observations))

    def reset(self, env_mask: np.ndarray) -> None:
        self.actor.restart(np.flatnonzero(env_mask))


class _Learner(_Player):
    """It spends the adaptation episodes as `explore` does. A policy with no prompts to choose among plays as it is."""

    def __init__(self, policy: Policy, seed: int) -> None:
        super().__init__(policy, policy.conditioning(), policy.target_return, seed)
        self.policy = policy
        self._planned: list[int] = []

    def _take(self, task: int | None) -> None:
        self.actor = self._actor_for(self.policy.conditioning(None if task is None else [task]))
        self._rewards: list[np.ndarray] = []

    def _next_episode(self) -> None:
        if self._search and not self._planned:
            self._planned = self._search.next_round(ADAPTATION_EPISODES)
        self._take(self._planned.pop(0) if self._planned else None)

    def init(self) -> None:
        tasks = range(len(self.policy.tasks))
        self._search = Search(self.policy, tasks) if self.policy.conditioner.per_task and len(tasks) > 1 else None
        self._planned = []
        self._next_episode()

    def adapt_action(self, observations: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        return self.eval_action(observations), {}

    def step(self, timestep: Any) -> None:
        self._rewards.append(timestep.reward)
        if timestep.terminated[0] or timestep.truncated[0]:
            if self._search:
                self._search.returns.append(float(np.sum(self._rewards)))
            self._next_episode()

    def adapt(self) -> None:
        self._take(self._search.best() if self._search else None)


def multi_task_success(policy: Policy, task: str, goals: int, horizon: int, seed: int) -> float:
    """With the task's own prompt, over one episode at each of the benchmark's goals."""
    from metaworld import make_mt_envs
    from metaworld.evaluation import evaluation

    make: Any = partial(make_mt_envs, task, seed, task_select="pseudorandom", max_episode_steps=horizon)
    index = policy.tasks.index(task)
    player = _Player(policy, policy.conditioning([index]), policy.scaling.task_targets[index], seed)
    with closing(gymnasium.vector.SyncVectorEnv([make], autoreset_mode="SameStep")) as envs:
        envs.call("toggle_sample_tasks_on_reset", True)
        return evaluation(player, envs, goals)[0]


def meta_learning_success(policy: Policy, task: str, goals: int, horizon: int, seed: int) -> float:
    """Each hidden goal is held through its adaptation and evaluation episodes, and then the policy starts afresh."""
    from metaworld import make_ml_envs_test
    from metaworld.evaluation import metalearning_evaluation

    envs: Any = make_ml_envs_test(task, seed, meta_batch_size=1, max_episode_steps=horizon)
    with closing(envs):
        learner = _Learner(policy, seed)
        return metalearning_evaluation(learner, envs, goals, 1, ADAPTATION_EPISODES, EVALUATION_EPISODES)[0]
