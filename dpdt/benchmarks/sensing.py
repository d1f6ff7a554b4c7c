"""Where a simulator gives the further columns that a policy senses: in its `info`."""

from collections.abc import Collection
from typing import Any

import gymnasium
import numpy as np

from dpdt.errors import DpdtError


class _Sensing(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, sensors: Collection[str]) -> None:
        super().__init__(env)
        self.sensors = sensors

    def _joined(self, observation: np.ndarray, info: dict) -> np.ndarray:
        if missing := [name for name in self.sensors if name not in info]:
            raise DpdtError(f"the policy senses {missing[0]}, so the environment must give it in each `info`")
        return np.hstack([observation, *(info[name] for name in self.sensors)])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._joined(observation, info), info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._joined(observation, info), reward, terminated, truncated, info


def sensing(env: gymnasium.Env, sensors: Collection[str]) -> gymnasium.Env:
    """Its observations then have those columns to their right."""
    return _Sensing(env, sensors) if sensors else env
