"""Steps hundreds of locomotion episodes together with `mujoco.rollout`, for PPO."""

from typing import Any

import gymnasium
import mujoco
import numpy as np
from mujoco.rollout import Rollout
from stable_baselines3.common.vec_env import VecEnv

from dpdt.envs.locomotion import FRAME_SKIP, HORIZON, Cheetah, Locomotion
from dpdt.envs.simulators import usable_cores

REWARD_SCALE = 0.1
FREE_PITCH = 0.5  # radians


def tilt_cost(qpos: np.ndarray) -> np.ndarray:
    """Returns a pitch penalty for the cheetah's expert, without which PPO often shuffles on its head or back."""
    return np.maximum(np.abs(qpos[:, 2]) - FREE_PITCH, 0)


class BatchedLocomotion(VecEnv):
    """Runs a batch of episodes that observe the joint state and the goal. Each draws a task of the family."""

    def __init__(self, family: type[Locomotion], count: int) -> None:
        self.rules = family()
        model = self.rules.model
        self.random = np.random.default_rng(0)
        # MuJoCo's full physics state: time, qpos, qvel.
        self.states = np.zeros((count, 1 + model.nq + model.nv))
        self.tasks, self._models = np.zeros(count, np.int64), list(map(family.model_of, range(len(family.goals))))
        self.ages = np.zeros(count, dtype=np.int64)
        self._datas = [mujoco.MjData(model) for _ in range(usable_cores())]
        self._stepper = Rollout(nthread=len(self._datas))
        space = gymnasium.spaces.Box(-np.inf, np.inf, self._observe().shape[1:], np.float32)
        super().__init__(count, space, self.rules.action_space)

    @property
    def goals(self) -> np.ndarray:
        return self.rules.goals[self.tasks]

    def _observe(self) -> np.ndarray:
        return np.hstack([self.states[:, 1 + self.rules.ground_dims :], self.goals]).astype(np.float32)

    def _restart(self, rows: np.ndarray) -> None:
        for row in rows:
            self.states[row, 1:] = np.concatenate(self.rules.draw_start(self.random))
            self.tasks[row] = self.random.choice(len(self.rules.goals))
        self.ages[rows] = 0

    def reset(self) -> np.ndarray:
        self._restart(np.arange(self.num_envs))
        # Staggered, so that every batch holds early and late steps.
        self.ages[:] = self.random.integers(HORIZON, size=self.num_envs)
        return self._observe()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict]]:
        rules, ground = self.rules, slice(1, 1 + self.rules.ground_dims)
        controls = np.repeat(self._actions[:, None], FRAME_SKIP, axis=1)
        models = [self._models[task] for task in self.tasks]
        after = self._stepper.rollout(models, self._datas, self.states, controls)[0][:, -1]
        rewards = rules.reward(self.goals, (after[:, ground] - self.states[:, ground]) / rules.dt, self._actions)
        if isinstance(rules, Cheetah):
            rewards -= tilt_cost(after[:, 1:])
        self.states[:] = after
        self.ages += 1
        fallen = rules.has_fallen(after[:, 1:])
        ended = fallen | (self.ages >= HORIZON)
        infos: list[dict] = [{} for _ in range(self.num_envs)]
        last = self._observe()
        for row in np.flatnonzero(ended):
            infos[row] = {"terminal_observation": last[row], "TimeLimit.truncated": not fallen[row]}
        self._restart(np.flatnonzero(ended))
        return self._observe(), (REWARD_SCALE * rewards).astype(np.float32), ended, infos

    def close(self) -> None:
        self._stepper.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.rules, attr_name)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        raise NotImplementedError("the batch has no separate environments")

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        raise NotImplementedError("the batch has no separate environments")
