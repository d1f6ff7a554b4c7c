"""Defines the single-task suites whose data is human demonstrations, read from the user's files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import gymnasium

from dpdt.envs.suite import Suite
from dpdt.errors import DpdtError


@dataclass(frozen=True)
class Recorded:
    module: str
    env_id: str
    horizon: int
    # The control rate, in Hz.
    rate: float
    libraries: tuple[str, ...]
    scored_by_best_step: bool = False


RECORDED = {
    "pusht": Recorded("gym_pusht", "gym_pusht/PushT-v0", 300, 10, ("gym-pusht", "pymunk"), scored_by_best_step=True),
    "door": Recorded("gymnasium_robotics", "AdroitHandDoor-v1", 200, 100, ("gymnasium-robotics", "mujoco")),
}


class BestStep(gymnasium.Wrapper):
    """Rewards only a gain on the best reward so far, so that a PushT episode's return is its highest reward."""

    def camera_image(self) -> Any:
        """Returns an image like those of the recordings: small, and with no marker for the action."""
        return self.unwrapped._render()  # type: ignore[attr-defined]

    def reset(self, **options: Any) -> tuple:  # type: ignore[override, unused-ignore]
        self._best = 0.0
        return super().reset(**options)

    def step(self, action: Any) -> tuple:
        observation, reward, *rest = super().step(action)
        earlier, self._best = self._best, max(self._best, float(reward))
        return observation, self._best - earlier, *rest


def _make_env(recorded: Recorded, _task: str, render_mode: str | None = None) -> gymnasium.Env:
    arguments: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
    env = gymnasium.make(f"{recorded.module}:{recorded.env_id}", disable_env_checker=True, **arguments)
    return BestStep(env) if recorded.scored_by_best_step else env


def recorded_suite(name: str, data_tasks: Sequence[str]) -> Suite:
    """Returns the suite, whose task has the name that the data gives it."""
    recorded = RECORDED[name]
    if find_spec(recorded.module) is None:
        raise DpdtError(f"the suite {name} needs its extra: pip install '.[{name}]' in the dpdt checkout")
    return Suite(name, tuple(data_tasks) or (name,), (), partial(_make_env, recorded), recorded.horizon, parallel=True)
