"""Gets the further columns that a policy senses from a simulator, out of its `info` or by rendering."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from dpdt.controller import GOAL
from dpdt.envs.rendering import image_of
from dpdt.errors import DpdtError


@dataclass(frozen=True)
class Senses:
    columns: Sequence[str] = ()
    cameras: Sequence[str] = ()
    # Maps (state, images by camera, camera memory, steps since the last call) to (feature columns, new memory).
    encode: Callable[[np.ndarray, Mapping[str, Any], Any, int], tuple[dict, Any]] | None = None
    # The policy reads only the last `context` steps, and only every `execute` steps, so no others are rendered.
    context: int = 1
    execute: int = 1


def image_from(env: gymnasium.Env, info: dict, camera: str, *, is_only: bool) -> Any:
    """Returns a camera's image from `info`. If there is only one camera, the rendering can stand in for it."""
    image = info[camera] if camera in info else image_of(env) if is_only else None
    if image is None:
        raise DpdtError(
            f"to see through the camera {camera}, the environment must give its image in each "
            "`info`; for a single camera, render_mode='rgb_array' will do"
        )
    return image


class _Sensing(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, senses: Senses) -> None:
        super().__init__(env)
        self._senses, self._steps, self._encoded = senses, 0, dict[str, np.ndarray]()
        self._memory, self._drawn_at = None, 0

    def _joined(self, observation: np.ndarray, info: dict) -> np.ndarray:
        senses = self._senses
        if senses.encode and senses.cameras and -self._steps % senses.execute < senses.context:
            images = {
                camera: image_from(self.env, info, camera, is_only=len(senses.cameras) == 1)
                for camera in senses.cameras
            }
            self._encoded, self._memory = senses.encode(observation, images, self._memory, self._steps - self._drawn_at)
            self._drawn_at = self._steps
        given = ({GOAL: info["goal"]} if "goal" in info else {}) | info | self._encoded
        if GOAL in senses.columns and GOAL not in given:
            raise DpdtError(
                "the environment must give its goal as `desired_goal` in a Dict, or as `goal` in each `info`"
            )
        if missing := [name for name in senses.columns if name not in given]:
            raise DpdtError(f"the policy senses {missing[0]}, so the environment must give it in each `info`")
        return np.hstack([observation, *(given[name] for name in senses.columns)])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._steps, self._memory, self._drawn_at = 0, None, 0
        return self._joined(observation, info), info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        return self._joined(observation, info), reward, terminated, truncated, info


def sensing(env: gymnasium.Env, senses: Senses) -> gymnasium.Env:
    """Wraps an environment so that the sensed columns are appended to each observation."""
    return _Sensing(env, senses) if senses.columns else env
