"""The standard task of robomimic, which belongs to neither half."""

import os
from typing import Any

import h5py
import numpy as np

from tools.zoo.parts import Array, Episode, Log, reference_data

ARM = ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos")
SOURCE = "robomimic_square"


class Square(Log):
    """A real person's 200 episodes of putting a square nut on its peg, from robomimic."""

    states, actions, steps, starts = 23, 7, 400, 50

    def __init__(self) -> None:
        super().__init__()
        # Otherwise robosuite looks for a renderer as it is imported.
        os.environ.setdefault("MUJOCO_GL", "disable")
        import robosuite

        controller = robosuite.load_controller_config(default_controller="OSC_POSE")
        unseen = {"has_offscreen_renderer": False, "use_camera_obs": False, "hard_reset": False, "ignore_done": True}
        self.inner = robosuite.make("NutAssemblySquare", robots="Panda", controller_configs=controller, **unseen)

    @staticmethod
    def _flat(seen: dict[str, Array]) -> Array:
        return np.concatenate([seen[key] for key in (*ARM, "object-state")])

    def start(self, random: np.random.Generator) -> Array:
        # robosuite draws from NumPy's global generator, which is then put back as it was.
        before = np.random.get_state()
        np.random.seed(random.integers(2**32))
        seen = self.inner.reset()
        np.random.set_state(before)
        return self._flat(seen)

    def move(self, s: Array, a: Array) -> Any:
        s[:] = self._flat(self.inner.step(a)[0])
        return self.inner._check_success()

    @staticmethod
    def recorded() -> list[Episode]:
        with h5py.File(reference_data(SOURCE) / "low_dim.hdf5") as file:
            demos = [file[f"data/demo_{number}"] for number in range(len(file["data"]))]
            states = [np.hstack([demo[f"obs/{key}"] for key in (*ARM, "object")]) for demo in demos]
            return [Episode(s, d["actions"][:], d["rewards"][:], True) for s, d in zip(states, demos, strict=True)]
