"""Meta-World's own splits, with a goal that the reset seed decides."""

from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from dpdt.envs.rendering import prepare_rendering
from dpdt.envs.suite import Suite

HORIZON = 500
GOAL_DIMS = (36, 37, 38)


class SeededGoal(gymnasium.Wrapper):
    """Meta-World ignores `reset(seed=...)`, and its benchmarks draw from 50 fixed goals a task."""

    def __init__(self, task: str, render_mode: str | None = None, *, show_goal: bool) -> None:
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS

        if render_mode:
            prepare_rendering()
        view: dict[str, Any] = {"render_mode": render_mode, "camera_name": "corner", "width": 320, "height": 240}
        self.sawyer: Any = ALL_V3_ENVIRONMENTS[task](**(view if render_mode else {}))
        self.sawyer._set_task_called = self.sawyer.seeded_rand_vec = True
        self.sawyer._freeze_rand_vec = False
        self.sawyer._partially_observable = not show_goal
        # Observations are clipped to this cached space, which was built with the goal hidden.
        vars(self.sawyer).pop("sawyer_observation_space", None)
        super().__init__(self.sawyer)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        if seed is not None:
            self.sawyer.seed(seed)
        return self.sawyer.reset()


def meta_world_suite(name: str) -> Suite:
    from metaworld import env_dict

    split = getattr(env_dict, f"{name.upper()}_V3")
    hides_goal = "test" in split
    seen, unseen = (tuple(split["train"]), tuple(split["test"])) if hides_goal else (tuple(split), ())
    return Suite(
        name,
        seen + unseen,
        unseen,
        partial(SeededGoal, show_goal=not hides_goal),
        HORIZON,
        hidden_dims=GOAL_DIMS if hides_goal else (),
        parallel=True,
    )


def with_goal_shown(suite: Suite) -> Suite:
    return replace(suite, make_env=partial(SeededGoal, show_goal=True))
