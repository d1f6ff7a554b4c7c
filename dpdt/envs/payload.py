"""A torque-driven arm must come to rest at a goal. Tasks differ in its payload, which the state does not show."""

import gymnasium
import numpy as np

from dpdt.envs.locomotion import task_index
from dpdt.envs.rendering import RenderedMujoco
from dpdt.envs.suite import Suite

HORIZON, FRAME_SKIP = 60, 3
# A payload's mass in kg, and how far past the hand it is held in metres.
TRAINING = [(mass, reach) for mass in (0.2, 0.6, 1.0, 1.4, 1.8) for reach in (0.0, 0.05, 0.1, 0.15)]
BETWEEN, BEYOND = [(0.4, 0.03), (0.8, 0.12), (1.6, 0.08)], [(0.02, 0.0), (2.5, 0.05), (2.1, 0.22)]
PAYLOADS = [*TRAINING, *BETWEEN, *BEYOND]
# The bounds of the joint angles, in radians, from which an episode's start and goal are drawn.
LOW, HIGH = (-0.8, -0.9, 0.3), (0.8, 0.2, 1.5)
# Success needs the hand within this many metres of its goal, and every joint below this many radians a second.
NEAR, SLOW = 0.02, 0.3
ARM = """
<mujoco>
  <option timestep="0.01" integrator="implicitfast"/>
  <default>
    <joint damping="0.3" armature="0.05"/>
    <geom type="capsule" size="0.03" contype="0" conaffinity="0"/>
    <motor ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <light pos="0 -1 2"/>
    <camera name="track" pos="0.3 -1.6 0.3" xyaxes="1 0 0 0 0.2 1"/>
    <body name="goal" mocap="true"><geom type="sphere" rgba="0.2 0.7 0.3 0.5"/></body>
    <body>
      <joint name="turn" axis="0 0 1"/><joint name="shoulder" axis="0 1 0"/>
      <geom fromto="0 0 0 0.35 0 0" mass="1.2"/>
      <body pos="0.35 0 0">
        <joint name="elbow" axis="0 1 0"/>
        <geom fromto="0 0 0 0.3 0 0" mass="0.8"/>
        <site name="hand" pos="0.3 0 0"/>
        <body name="payload"><geom type="sphere" size="0.04" rgba="0.8 0.3 0.2 1"/></body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="turn" gear="30"/><motor joint="shoulder" gear="45"/><motor joint="elbow" gear="25"/>
  </actuator>
</mujoco>
"""


class PayloadArm(RenderedMujoco):
    """The state holds three joints' angles, speeds and goals. An action is a share of each joint's maximum torque."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 33}  # noqa: RUF012

    def __init__(self, task: int = 0, render_mode: str | None = None) -> None:
        import mujoco

        self.model, self.render_mode = mujoco.MjModel.from_xml_string(ARM), render_mode
        self.model.body("payload").sameframe = 0
        self.data = mujoco.MjData(self.model)
        self.action_space = gymnasium.spaces.Box(-1, 1, (3,), np.float32)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (9,), np.float64)
        self.hold(*PAYLOADS[task])

    def hold(self, mass: float, reach: float) -> None:
        """Changes the payload, which may be done in mid-episode."""
        payload = self.model.body("payload")
        payload.mass, payload.pos = mass, (self.model.site("hand").pos[0] + reach, 0, 0)

    def _hand_at(self, angles: np.ndarray) -> np.ndarray:
        import mujoco

        self.data.qpos = angles
        mujoco.mj_kinematics(self.model, self.data)
        return self.data.site("hand").xpos.copy()

    def _observe(self) -> np.ndarray:
        return np.concatenate([self.data.qpos, self.data.qvel, self.goal])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        start, self.goal = self.np_random.uniform(LOW, HIGH, (2, 3))
        self.data.mocap_pos = self._hand_at(self.goal)
        self.data.qpos, self.data.qvel = start, 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        import mujoco

        self.data.ctrl = action
        mujoco.mj_step(self.model, self.data, FRAME_SKIP)
        miss = float(np.linalg.norm(self._hand_at(self.data.qpos) - self.data.mocap_pos[0]))
        return self._observe(), -miss, False, False, {"success": miss < NEAR and np.abs(self.data.qvel).max() < SLOW}


def _make_env(task: str, render_mode: str | None = None) -> gymnasium.Env:
    return PayloadArm(task_index(task), render_mode)


def payload_suite(name: str) -> Suite:
    tasks = tuple(f"{name}-{index}" for index in range(len(PAYLOADS)))
    return Suite(name, tasks, tasks[len(TRAINING) :], _make_env, HORIZON)
