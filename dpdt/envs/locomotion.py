"""Defines the MACAW and Prompt-DT locomotion tasks, and tasks with changed dynamics, on Gymnasium's MuJoCo models.

Rewards and terminations are computed over the last axis, so that the expert's batched simulator shares them.
"""

from copy import copy
from functools import cache, partial
from importlib.resources import files
from typing import TYPE_CHECKING, ClassVar

import gymnasium
import numpy as np

from dpdt.envs.rendering import RenderedMujoco
from dpdt.envs.suite import Suite
from dpdt.errors import DpdtError

# Imported where it is used: a robot's computer needs the tasks' names and goals, and no MuJoCo.
if TYPE_CHECKING:
    import mujoco

FRAME_SKIP = 5
HORIZON = 200
ANT_ANGLES = np.array([
    1.203361, 0.426631, 4.944775, 4.123865, 4.005662, 3.61662, 0.24544, 2.248209, 5.941903, 0.377272,
    5.428937, 5.512179, 0.321659, 4.099267, 3.466756, 3.754286, 3.0381, 1.778067, 1.870666, 3.528065,
    2.488439, 4.955553, 2.629415, 0.904175, 0.948175, 0.347092, 4.511561, 1.836684, 1.248933, 5.223614,
    3.568793, 0.517356, 3.424327, 0.998767, 4.252223, 0.744383, 2.795993, 5.579358, 5.009381, 0.427123,
    6.036808, 4.14191, 4.516203, 4.672031, 5.577812, 0.841605, 4.881875, 5.265256, 5.210676, 0.183199,
])  # fmt: skip


@cache
def load_model(xml: str) -> "mujoco.MjModel":
    """Loads a model with its floor-limb contacts, the only ones, listed. MuJoCo is faster, with identical results."""
    import mujoco

    spec = mujoco.MjSpec.from_file(str(files("gymnasium") / "envs/mujoco/assets" / xml))
    floor, *limbs = spec.geoms
    for limb in limbs:
        slide, spin, roll = limb.friction
        contact = {"solref": limb.solref, "solimp": limb.solimp, "margin": limb.margin, "condim": limb.condim}
        spec.add_pair(geomname1=floor.name, geomname2=limb.name, friction=[slide, slide, spin, roll, roll], **contact)
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
    return spec.compile()


class Locomotion(RenderedMujoco):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    xml: ClassVar[str]
    # One row for each task: the parameters of its reward or dynamics, which the expert also observes.
    goals: ClassVar[np.ndarray]
    unseen: ClassVar[tuple[int, ...]] = ()
    # How many leading coordinates of qpos are the position on the ground.
    ground_dims: ClassVar[int]

    def __init__(self, task: int = 0, render_mode: str | None = None) -> None:
        import mujoco

        if task not in range(len(self.goals)):
            raise DpdtError(f"task must be a whole number from 0 to {len(self.goals) - 1}, not {task!r}")
        self.goal = self.goals[task]
        self.render_mode = render_mode
        self.model = self.model_of(task)
        self.data = mujoco.MjData(self.model)
        self.dt = self.model.opt.timestep * FRAME_SKIP
        self.action_space = gymnasium.spaces.Box(-1, 1, (self.model.nu,), np.float32)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self.observe().shape, np.float64)

    @classmethod
    def model_of(cls, task: int) -> "mujoco.MjModel":
        return load_model(cls.xml)

    @staticmethod
    def reward(goal: np.ndarray, velocity: np.ndarray, action: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    @staticmethod
    def has_fallen(qpos: np.ndarray) -> np.ndarray:
        return np.zeros(qpos.shape[:-1], dtype=bool)

    def draw_start(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        qpos = self.model.qpos0 + random.uniform(-0.1, 0.1, self.model.nq)
        return qpos, 0.1 * random.standard_normal(self.model.nv)

    def observe(self) -> np.ndarray:
        return np.concatenate([self.data.qpos[self.ground_dims :], self.data.qvel])

    def ground_position(self) -> np.ndarray:
        return self.data.qpos[: self.ground_dims].copy()

    def set_state(self, qpos: np.ndarray, qvel: np.ndarray) -> None:
        import mujoco

        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[:], self.data.qvel[:] = qpos, qvel
        mujoco.mj_forward(self.model, self.data)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.set_state(*self.draw_start(self.np_random))
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        import mujoco

        before = self.ground_position()
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, FRAME_SKIP)
        reward = self.reward(self.goal, (self.ground_position() - before) / self.dt, np.asarray(action))
        return self.observe(), float(reward), bool(self.has_fallen(self.data.qpos)), False, {}


class Cheetah(Locomotion):
    xml = "half_cheetah.xml"
    ground_dims = 1

    def observe(self) -> np.ndarray:
        # The torso position lags qpos by a substep, as in the published data; it is not refreshed.
        return np.concatenate([super().observe(), self.data.xpos[1]])


class CheetahDir(Cheetah):
    goals = np.array([[1.0], [-1.0]])

    @staticmethod
    def reward(goal: np.ndarray, velocity: np.ndarray, action: np.ndarray) -> np.ndarray:
        return (goal * velocity).sum(-1) - 0.05 * np.square(action).sum(-1)


class CheetahVel(Cheetah):
    goals = 0.075 * np.arange(1, 41)[:, None]
    unseen = (2, 7, 15, 23, 26)

    @staticmethod
    def reward(goal: np.ndarray, velocity: np.ndarray, action: np.ndarray) -> np.ndarray:
        return -np.abs(velocity - goal).sum(-1) - 0.05 * np.square(action).sum(-1)


class CheetahMass(Cheetah):
    """The cheetah runs forward as fast as it can. A goal holds the logarithms of the mass scale and the friction."""

    goals = np.log([
        *((mass, friction) for mass in (0.5, 0.75, 1.1, 1.65, 2.5) for friction in (0.15, 0.3, 0.6, 1.2)),
        (0.6, 0.85), (1.35, 0.2), (2.0, 0.42),  # unseen, between the training tasks
        (0.38, 0.42), (3.2, 0.85), (1.1, 0.1),  # unseen, beyond the training tasks
    ])  # fmt: skip
    unseen = tuple(range(20, 26))

    @classmethod
    def model_of(cls, task: int) -> "mujoco.MjModel":
        import mujoco

        model, (mass, friction) = copy(load_model(cls.xml)), np.exp(cls.goals[task])
        model.body_mass *= mass
        model.body_inertia *= mass
        model.pair_friction[:, :2] = friction
        mujoco.mj_setConst(model, mujoco.MjData(model))
        return model

    @staticmethod
    def reward(goal: np.ndarray, velocity: np.ndarray, action: np.ndarray) -> np.ndarray:
        return velocity.sum(-1) - 0.05 * np.square(action).sum(-1)


class AntDir(Locomotion):
    xml = "ant.xml"
    ground_dims = 2
    goals = np.stack([np.cos(ANT_ANGLES), np.sin(ANT_ANGLES)], axis=1)
    unseen = (6, 17, 23, 30, 41)

    @staticmethod
    def reward(goal: np.ndarray, velocity: np.ndarray, action: np.ndarray) -> np.ndarray:
        return (goal * velocity).sum(-1) + 1 - 0.5 * np.square(action).sum(-1)

    @staticmethod
    def has_fallen(qpos: np.ndarray) -> np.ndarray:
        return ~((qpos[..., 2] >= 0.2) & (qpos[..., 2] <= 1.0))

    def ground_position(self) -> np.ndarray:
        return self.data.xpos[1, :2].copy()


FAMILIES: dict[str, type[Locomotion]] = {
    "cheetah_dir": CheetahDir,
    "cheetah_vel": CheetahVel,
    "cheetah_mass": CheetahMass,
    "ant_dir": AntDir,
}


def task_index(task: str) -> int:
    return int(task.rpartition("-")[2])


def _make_env(family: str, task: str, render_mode: str | None = None) -> gymnasium.Env:
    return FAMILIES[family](task_index(task), render_mode)


def locomotion_suite(name: str) -> Suite:
    tasks = tuple(f"{name}-{index}" for index in range(len(FAMILIES[name].goals)))
    unseen = tuple(tasks[index] for index in FAMILIES[name].unseen)
    return Suite(name, tasks, unseen, partial(_make_env, name), HORIZON, parallel=True)
