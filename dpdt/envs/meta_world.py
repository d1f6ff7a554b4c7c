"""Builds suites from Meta-World's own splits, in which the reset seed decides the goal."""

import copy
import weakref
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from dpdt.envs.rendering import prepare_rendering
from dpdt.envs.suite import Suite

HORIZON = 500
GOAL_DIMS = (36, 37, 38)
# The camera's name, and its image's side in pixels. The camera hangs upside down.
CAMERA, IMAGE_SIDE = "corner2", 96
# The position is LeRobot's. The field of view is narrower than its 60 degrees, or a puck would be two pixels wide.
CAMERA_PLACE, CAMERA_DEGREES = (0.75, 0.075, 0.7), 45
# All the state's dimensions but the hand's position and opening, at this step and the previous one.
BESIDES_HAND = (*range(4, 18), *range(22, 39))
# A group of shapes that MuJoCo does not draw.
HIDDEN_GROUP = 5


def _close(renderer: Any) -> None:
    # Closing frees what belongs to the current OpenGL context, and rendering makes this renderer's context current.
    renderer.render()
    renderer.close()


class _Camera:
    """Renders with no shadows and no arm above the hand, whose fine meshes take most time and hide the table."""

    def __init__(self, model: Any) -> None:
        import mujoco

        plain = copy.copy(model)
        plain.vis.quality.offsamples = plain.vis.quality.shadowsize = 0
        self.renderer = mujoco.Renderer(plain, IMAGE_SIDE, IMAGE_SIDE)
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            self.renderer.scene.flags[flag] = 0
        is_robot = model.body_rootid[model.geom_bodyid] == model.body("base").id
        plain.geom_group[is_robot & (model.geom_type == mujoco.mjtGeom.mjGEOM_MESH)] = HIDDEN_GROUP
        weakref.finalize(self, _close, self.renderer)

    def image(self, data: Any) -> np.ndarray:
        self.renderer.update_scene(data, CAMERA)
        return np.ascontiguousarray(self.renderer.render()[::-1, ::-1])


# Cameras by task. Each takes 100 MB and half a second to make, so a task's environments share one.
_CAMERAS: weakref.WeakValueDictionary[str, _Camera] = weakref.WeakValueDictionary()


class SeededGoal(gymnasium.Wrapper):
    """Draws the goal from the reset seed, which Meta-World ignores: its benchmarks have 50 fixed goals a task."""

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
        camera = self.sawyer.model.camera(CAMERA)
        camera.pos, camera.fovy = CAMERA_PLACE, CAMERA_DEGREES
        super().__init__(self.sawyer)
        self._task = task
        self._camera: _Camera | None = None

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        if seed is not None:
            self.sawyer.seed(seed)
        return self.sawyer.reset()

    def render(self) -> Any:
        return np.ascontiguousarray(self.sawyer.render()[::-1, ::-1])

    def camera_image(self) -> np.ndarray:
        self._camera = self._camera or _CAMERAS.get(self._task) or _Camera(self.sawyer.model)
        _CAMERAS[self._task] = self._camera
        return self._camera.image(self.sawyer.data)

    def close(self) -> None:
        self._camera = None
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
