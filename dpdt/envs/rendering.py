"""Sets up headless rendering."""

import importlib
import os
import sys
from ctypes.util import find_library
from functools import cache
from typing import Any

import gymnasium
import numpy as np

from dpdt.errors import DpdtError

FRAME_SHAPE = (240, 320)


@cache
def prepare_rendering(*, needs_opengl: bool = True) -> None:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if sys.platform != "linux" or "MUJOCO_GL" in os.environ:
        return
    if find_library("OSMesa"):
        os.environ["MUJOCO_GL"] = "osmesa"
        # MuJoCo chooses its rendering backend when this module is imported.
        if context := sys.modules.get("mujoco.gl_context"):
            importlib.reload(context)
    elif needs_opengl:
        raise DpdtError("drawing with no screen needs OSMesa; install the system package libosmesa6")


def image_of(env: gymnasium.Env) -> np.ndarray | None:
    """Returns the image of the environment's policy camera if it has one, and otherwise its RGB rendering, if any."""
    if env.has_wrapper_attr("camera_image"):
        return env.get_wrapper_attr("camera_image")()
    return np.asarray(env.render()) if env.render_mode == "rgb_array" else None


class RenderedMujoco(gymnasium.Env):
    """Draws a MuJoCo simulation from its camera `track`."""

    model: Any
    data: Any
    _renderer: Any = None

    def render(self) -> Any:
        import mujoco

        prepare_rendering()
        self._renderer = self._renderer or mujoco.Renderer(self.model, *FRAME_SHAPE)
        self._renderer.update_scene(self.data, camera="track")
        return self._renderer.render()

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
            self._renderer = None
