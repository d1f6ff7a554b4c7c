"""Where a simulator gives the further columns that a policy senses: in its `info`, or by drawing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from dpdt.envs.rendering import picture_of
from dpdt.errors import DpdtError


@dataclass(frozen=True)
class Senses:
    columns: Sequence[str] = ()
    # By column, its camera; and from a camera's pictures to that column's rows.
    cameras: Mapping[str, str] = field(default_factory=dict)
    look: Callable[[str, Iterable[Any]], np.ndarray] | None = None
    # The policy reads only the last `context` steps, and only every `execute` steps. Drawing the others is wasted.
    context: int = 1
    execute: int = 1


class _Sensing(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, senses: Senses) -> None:
        super().__init__(env)
        self._senses, self._steps, self._seen = senses, 0, dict[str, np.ndarray]()

    def _look(self, camera: str, info: dict) -> np.ndarray:
        senses = self._senses
        # A drawing can stand for only one camera.
        picture = info[camera] if camera in info else picture_of(self.env) if len(senses.cameras) == 1 else None
        if picture is None or senses.look is None:
            raise DpdtError(
                f"the policy sees through the camera {camera}, so the environment must give its picture in each "
                "`info`; for a single camera, render_mode='rgb_array' will do"
            )
        return senses.look(camera, [picture])[0]

    def _joined(self, observation: np.ndarray, info: dict) -> np.ndarray:
        senses = self._senses
        if -self._steps % senses.execute < senses.context:
            self._seen = {column: self._look(camera, info) for column, camera in senses.cameras.items()}
        given = info | self._seen
        if missing := [name for name in senses.columns if name not in given]:
            raise DpdtError(f"the policy senses {missing[0]}, so the environment must give it in each `info`")
        return np.hstack([observation, *(given[name] for name in senses.columns)])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        (observation, info), self._steps = self.env.reset(seed=seed, options=options), 0
        return self._joined(observation, info), info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        return self._joined(observation, info), reward, terminated, truncated, info


def sensing(env: gymnasium.Env, senses: Senses) -> gymnasium.Env:
    """Its observations then have those columns to their right."""
    return _Sensing(env, senses) if senses.columns else env
