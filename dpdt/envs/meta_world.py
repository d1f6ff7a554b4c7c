"""Meta-World's own splits, with a goal that the reset seed decides."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from dpdt.envs.rendering import prepare_rendering
from dpdt.envs.suite import Suite

HORIZON = 500
GOAL_DIMS = (36, 37, 38)
# It hangs upside down.
CAMERA, IMAGE_SIDE = "corner2", 96
# A group of shapes that MuJoCo does not draw.
HIDDEN_GROUP = 5


class SeededGoal(gymnasium.Wrapper):
    """Meta-World ignores `reset(seed=...)`, and its benchmarks draw from 50 fixed goals a task."""

    def __init__(self, task: str, render_mode: str | None = None, *, show_goal: bool) -> None:
        from metaworld.env_dict import ALL_V3_ENVIRONMENTS

        if render_mode:
            prepare_rendering()
        view: dict[str, Any] = {"render_mode": render_mode, "camera_name": CAMERA, "width": 320, "height": 240}
        self.sawyer: Any = ALL_V3_ENVIRONMENTS[task](**(view if render_mode else {}))
        self.sawyer._set_task_called = self.sawyer.seeded_rand_vec = True
        self.sawyer._freeze_rand_vec = False
        self.sawyer._partially_observable = not show_goal
        # Observations are clipped to this cached space, which was built with the goal hidden.
        vars(self.sawyer).pop("sawyer_observation_space", None)
        super().__init__(self.sawyer)
        self._renderer: Any = None

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        if seed is not None:
            self.sawyer.seed(seed)
        return self.sawyer.reset()

    def render(self) -> Any:
        return np.ascontiguousarray(self.sawyer.render()[::-1, ::-1])

    def camera_image(self) -> np.ndarray:
        """With no shadows, and no arm above the hand: its fine meshes take most of the time, and hide the table."""
        import mujoco

        model = self.sawyer.model
        if self._renderer is None:
            plain = copy.copy(model)
            plain.vis.quality.offsamples = plain.vis.quality.shadowsize = 0
            self._renderer = mujoco.Renderer(plain, IMAGE_SIDE, IMAGE_SIDE)
            for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
                self._renderer.scene.flags[flag] = 0
            is_robot = model.body_rootid[model.geom_bodyid] == model.body("base").id
            plain.geom_group[is_robot & (model.geom_type == mujoco.mjtGeom.mjGEOM_MESH)] = HIDDEN_GROUP
        self._renderer.update_scene(self.sawyer.data, CAMERA)
        return np.ascontiguousarray(self._renderer.render()[::-1, ::-1])

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
        super().close()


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
