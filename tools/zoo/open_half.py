"""The open half of the logs, against which learners may be designed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.linalg import norm
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from tools.zoo.parts import (
    Actions,
    Array,
    Borrowed,
    Fetch,
    Gait,
    Log,
    MetaWorld,
    Person,
    capped,
)


class Puck(MetaWorld):
    """Meta-World's pick and place by a modelled person, with deltas and a held gripper; failures are marked."""

    source, episodes, steps, extras, suffix = "pick-place", 60, 250, "success", "parquet"

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        person = Person(random, 0.012)
        yield from person.reach(s[:3], s[4:7] + random.normal([0, 0, 0.1], 0.015), 0.03, -1)
        yield from person.reach(s[:3], s[4:7] + random.normal([-0.005, 0, 0.025], 0.004), 0.012, -1)
        yield from person.rest(0, 10, -1)
        yield from person.rest(10, 18, 1)
        yield from person.reach(s[:3], s[:3] + random.normal([0, 0.02, 0.08], 0.02), 0.04, 1)
        yield from person.reach(s[4:7], s[7:], 0, 1)


class Drawer(MetaWorld):
    """Meta-World's drawer, opened by a modelled person who taps and holds one key of a keyboard at a time."""

    source, episodes, steps, actions = "drawer-open", 30, 300, "key_x key_y key_z"

    def move(self, s: Array, a: Array) -> Any:
        return super().move(s, np.r_[0.6 * a, -1])

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        for offset, near in (([0, 0, 0.13], 0.015), ([0, 0, -0.02], 0.025), ([0, -0.3, -0.02], 0.03)):
            goal = s[4:7] + offset
            while (far := np.flatnonzero(abs(gap := goal - s[:3]) > near)).size:
                axis = random.choice(far)
                presses = int(np.clip(abs(gap[axis]) / 0.006 * random.uniform(0.4, 0.9), 1, 25))
                yield from [np.eye(3)[axis] * np.sign(gap[axis])] * presses + [np.zeros(3)] * random.integers(3, 9)


class Bins(MetaWorld):
    """Meta-World's bin picking by a modelled person, with absolute hand positions in millimetres."""

    source, episodes, steps, actions, suffix = "bin-picking", 40, 350, "hand_x hand_y hand_z opening", "parquet"
    low, high = (-500, 400, 0, 0), (500, 1000, 500, 100)

    def flat(self, seen: Any) -> Array:
        return super().flat(seen) * np.where(np.arange(10) == 3, 100, 1000)

    def start(self, random: Generator) -> Array:
        # Some of the simulator's cubes start inside the bin's wall.
        while (s := super().start(random))[4] > -55:
            pass
        return s

    def move(self, s: Array, a: Array) -> Any:
        return super().move(s, np.r_[(a[:3] / 10 - 100 * self.inner.data.mocap_pos[0]).clip(-1, 1), 1 - a[3] / 50])

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        person, hand, grip = Person(random, 8), s[:3].copy(), random.uniform(10, 22)
        cube = np.array([s[4], np.clip(s[5], 675, 725), 45]) + random.normal(0, 2, 3)
        yield from person.lead(hand, np.r_[cube[:2], random.uniform(130, 170)], 12, 100)
        yield from person.lead(hand, cube, 4, 100)
        yield from ([*hand, each] for each in np.linspace(180, -70, random.integers(20, 36)).clip(grip, 100))
        for place in (cube[:2], s[7:9]):
            yield from person.lead(hand, random.normal([*place, 190], 10), 25, grip)
        yield from person.lead(hand, np.r_[s[7:9], 50], 0, grip)


class Push(Fetch):
    """Fetch pushes a block; a modelled person goes round it either way or over it, with deltas and unnamed columns."""

    source, episodes, steps, states, actions = "gymnasium_robotics:FetchPush-v4", 200, 150, 28, 3
    extras, suffix = "reward success", "parquet"

    def move(self, s: Array, a: Array) -> Any:
        return super().move(s, np.r_[0.5 * a, 0])

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        person = Person(random, 0.02)
        while True:
            way = np.r_[s[25:27] - s[3:5], 0] / norm(s[25:27] - s[3:5])
            side = np.cross(way, [0, 0, 1])
            side *= np.sign((s[:3] - s[3:6]) @ side + random.normal(0, 0.02))
            if (s[:3] - s[3:6]) @ way > -0.05:
                by = 0.11 * side if random.random() < 0.6 else np.array([0, 0, 0.09])
                yield from person.reach(s[:3], s[3:6] + by + way * ((s[:3] - s[3:6]) @ way), 0.03)
                yield from person.reach(s[:3], s[3:6] + by - 0.08 * way, 0.03)
            yield from person.reach(s[:3], s[3:6] - 0.07 * way, 0.012)
            while norm(aside := (s[3:6] - s[:3]) - way * ((s[3:6] - s[:3]) @ way)) < 0.03:
                yield person.towards(1.5 * aside + 0.04 * way)
                way = np.r_[s[25:27] - s[3:5], 0] / norm(s[25:27] - s[3:5])


class Leader(Log):
    """A small arm puts a cube in a bowl; a modelled person leads it in joint degrees, and its servos lag and sag."""

    states, actions = "pan shoulder elbow gripper cube_x cube_y cube_z", "pan shoulder elbow gripper"
    episodes, steps, rate, suffix, low, high, tail = (
        30,
        400,
        30,
        "parquet",
        (-110, -30, -170, 0),
        (110, 150, 0, 100),
        10,
    )
    LINK, BOWL = 0.16, (0.12, -0.18)

    @classmethod
    def tip(cls, joints: Array) -> Array:
        pan, shoulder, elbow = np.radians(joints[:3])
        arm = cls.LINK * (np.exp(1j * shoulder) + np.exp(1j * (shoulder + elbow)))
        return np.array([arm.real * np.cos(pan), arm.real * np.sin(pan), arm.imag])

    def start(self, random: Generator) -> ArrayLike:
        self.holds = False
        return [*random.normal([0, 100, -130], 3), 2, *random.uniform([0.16, -0.03], [0.26, 0.13]), 0]

    def move(self, s: Array, a: Array) -> Any:
        was_open = s[3] > 30
        s[:4] += np.clip(0.35 * (a - [0, 1.5, 0, 0] - s[:4]), -6, 6)
        self.holds = s[3] <= 30 and (self.holds or (was_open and norm(self.tip(s) - s[4:]) < 0.018))
        s[3], s[4:] = (max(s[3], 25), self.tip(s)) if self.holds else (s[3], (*s[4:6], max(s[6] - 0.02, 0)))
        return s[3] > 30 and s[6] == 0 and norm(s[4:6] - self.BOWL) < 0.04

    @classmethod
    def script(cls, s: Array, random: Generator) -> Actions:
        person, hand, grip = Person(random, 0.007), cls.tip(s), s[3]

        def joints(x: float, y: float, z: float, opening: float) -> list[float]:
            nonlocal grip
            bend, grip = np.arccos(min(norm([x, y, z]) / 2 / cls.LINK, 1)), grip + 0.2 * (opening - grip)
            return [*np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y)) + bend, -2 * bend]), grip]

        wide, cube, bowl = random.uniform(55, 80), random.normal(s[4:6], 0.003), random.normal(cls.BOWL, 0.008)
        stages = (
            (cube, 0.07, wide, 0),
            (cube, 0.005, wide, 9),
            (cube, 0.005, 5, 16),
            (cube, 0.1, 5, 0),
            (bowl, 0.08, 5, 5),
        )
        for place, height, opening, rest in (*stages, (bowl, 0.08, wide, 30)):
            yield from (joints(*each) for each in person.lead(hand, [*place, height], 0.003 + height / 4, opening))
            yield from (joints(*hand, opening) for _ in range(int(rest * random.uniform(0.6, 1.5))))


class Glue(Log):
    """A clean script lays two dots of glue by velocities; each needs the valve held 1 to 2 s, which no sensor shows."""

    states, actions, episodes, steps = "nozzle_x nozzle_y part_x part_y part_yaw", "vx vy valve", 20, 250
    low, high, extras = (-0.2, -0.2, 0), (0.2, 0.2, 1), "success"

    @staticmethod
    def dots(s: Array) -> Array:
        return s[2:4] + np.outer([-0.05, 0.05], [np.cos(s[4]), np.sin(s[4])])

    def start(self, random: Generator) -> ArrayLike:
        self.glue = np.zeros(3)
        return [0, 0, *random.uniform([0.15, -0.05, -0.4], [0.25, 0.05, 0.4])]

    def move(self, s: Array, a: Array) -> Any:
        s[:2] += a[:2] / self.rate
        # The third place is everywhere else, where a little may be spilt.
        self.glue[np.argmin([*norm(self.dots(s) - s[:2], axis=1), 0.01])] += a[2] > 0.5
        self.over = bool((self.glue > [40, 40, 8]).any())
        return self.glue[:2].min() >= 20 and norm(s[:2]) < 0.05

    @classmethod
    def script(cls, s: Array, random: Generator) -> Actions:
        for goal in (*cls.dots(s), np.zeros(2)):
            while norm(goal - s[:2]) > 0.002:
                yield [*capped(6 * (goal - s[:2]), 0.2), 0]
            yield from [[0, 0, 1]] * 30


class Sorter(Log):
    """A clean script scans a part, passes a gate and drops it left or right; the label shows only at the scanner."""

    states, actions, episodes, steps, low = "tool_x tool_y suction scanner", "dx dy suction", 60, 150, (-1, -1, 0)
    extras = "reward"

    def start(self, random: Generator) -> ArrayLike:
        self.label = random.choice([-1, 1])
        return [*random.uniform([-0.1, -0.2], [0.1, -0.1]), 1, 0]

    def move(self, s: Array, a: Array) -> Any:
        s[:2] += 0.015 * a[:2]
        s[2:] = a[2] > 0.5, self.label * (norm(s[:2]) < 0.04)
        is_sorted = norm(s[:2] - [0.15 * self.label, 0.3]) < 0.04
        self.over = bool((abs(s[1] - 0.2) < 0.02 and abs(s[0]) > 0.03) or not (s[2] or is_sorted))
        return not s[2]

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        label = 0
        for across, along in ((0, 0), (0, 0.26), (0.15, 0.3)):
            while norm(gap := [across * label, along] - s[:2]) > 0.01:
                label = label or s[3]
                yield [*capped(30 * gap, 1), 1]
        yield [0, 0, 0]


class Lander(Borrowed):
    """A modelled person lands Box2D's lunar lander between the flags by two throttles; failures are marked."""

    source, kind, episodes, steps, rate, starts = "LunarLanderContinuous-v3", "vehicle", 40, 600, 50, 30
    states, actions, extras = "x y vx vy tilt spin left_leg right_leg", "main side", "reward success"
    tail = 0

    def move(self, s: Array, a: Array) -> Any:
        super().move(s, a)
        # The simulator ends at a crash and at rest alike.
        self.over, has_landed = self.reward == -100, self.reward == 100
        return has_landed and abs(s[0]) < 0.2

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        person = Person(random, tremor=0.15)
        while not (s[6] and s[7]):
            tilt, sinking = np.clip(0.6 * s[0] + s[2], -0.4, 0.4), person.pace * (s[1] - 0.5 * abs(s[0])) + 0.08
            yield person.does(np.clip([-8 * (s[3] + min(sinking, 0.6)), 8 * (s[4] - tilt) + 10 * s[5]], -1, 1))
        yield [-1, 0]


class Maze(Borrowed):
    """A modelled person pushes a ball through a maze along any of six routes and stops it, with unnamed columns."""

    source, kind, states, actions, rate = "gymnasium_robotics:PointMaze_UMaze-v3", "vehicle", 6, 2, 25
    arguments: Mapping[str, Any] = {
        "maze_map": [
            [int(cell) if cell in "01" else cell for cell in row]
            for row in ["1111111", "10000g1", "1010101", "1000001", "1010101", "1r00001", "1111111"]
        ]
    }

    def move(self, s: Array, a: Array) -> Any:
        for _ in range(4):
            super().move(s, a)
        return norm(s[:2] - s[4:]) < 0.3 and norm(s[2:4]) < 0.3

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        person = Person(random, tremor=0.2)
        for corner in (*np.cumsum(random.permutation([[2, 0], [2, 0], [0, 2], [0, 2]])[:3], 0) - 2, s[4:]):
            while norm(gap := corner - s[:2]) > 0.35 or corner.min() > 1:
                yield person.does(capped(3 * gap, 2.2 * person.pace) - s[2:4]).clip(-1, 1)


class Drone(Log):
    """A clean controller flies a quadrotor to a hover at a waypoint by four rotor thrusts, with a quaternion."""

    states, actions = "x y z vx vy vz qx qy qz qw roll_rate pitch_rate yaw_rate", "front left back right"
    kind, episodes, steps, rate, low, high, suffix, tail = "vehicle", 15, 300, 50, 0, 5, "parquet", 25
    # Thrusts give the lift and the three angular accelerations.
    MIXER = np.array([[1, 1, 1, 1], [0, 15, 0, -15], [-15, 0, 15, 0], [2, -2, 2, -2]])

    def start(self, random: Generator) -> ArrayLike:
        turn = Rotation.from_rotvec(random.normal(0, [0.15, 0.15, 0.5]))
        return [*random.uniform(-2, 2, 3), *random.normal(0, 0.4, 3), *turn.as_quat(), 0, 0, 0]

    def move(self, s: Array, a: Array) -> Any:
        (lift, *spin), turn = self.MIXER @ a, Rotation.from_quat(s[6:10])
        s[3:6] += (turn.apply([0, 0, lift]) - [0, 0, 9.81] + self.np_random.normal(0, 0.5, 3)) / self.rate
        s[10:] += np.array(spin) / self.rate
        s[:3], s[6:10] = s[:3] + s[3:6] / self.rate, (turn * Rotation.from_rotvec(s[10:] / self.rate)).as_quat()
        self.over = bool(norm(s[:3]) > 5)
        return norm(s[:3]) < 0.12 and norm(s[3:6]) < 0.2

    @classmethod
    def script(cls, s: Array, random: Generator) -> Actions:
        while True:
            force = Rotation.from_quat(s[6:10]).apply(
                capped(-3 * s[:3] - 3 * s[3:6], 5) + np.r_[0, 0, 9.81], inverse=True
            )
            lean = np.array([-force[1], force[0], -0.2 * s[8] * norm(force)]) / norm(force)
            yield np.linalg.solve(cls.MIXER, [force[2], *(60 * lean - [13, 13, 5] * s[10:])])


class Heater(Log):
    """A PI controller holds a water heater at changing setpoints, against 12 steps of dead time and an unseen load."""

    states, actions, kind, measure = "outlet_c setpoint_c inlet_c", "power_percent", "process", "return"
    episodes, steps, rate, starts, low, high = 12, 400, 1, 20, 0, 100

    def start(self, random: Generator) -> ArrayLike:
        self.pipe, self.load = [0.0] * 12, random.uniform(0, 12)
        return [inlet := random.uniform(10, 20), random.uniform(35, 65), inlet]

    def move(self, s: Array, a: Array) -> Any:
        self.pipe.append(a[0])
        s[0] += (s[2] + 0.8 * self.pipe[-13] - self.load - s[0]) / 15 + self.np_random.normal(0, 0.03)
        s[1] = s[1] if len(self.pipe) % 140 else self.np_random.uniform(35, 65)
        self.reward = np.exp(-abs(s[0] - s[1]) / 1.5)

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        integral = 7.0
        while True:
            integral += 0.035 * (error := s[1] - s[0]) * (abs(error) < 6)
            yield [(s[1] - s[2]) / 0.8 + 0.25 * error + integral]


class Walker(Gait):
    """Two episodes of Walker2d by a stochastic PPO expert, with torques and unnamed columns."""

    source, states, actions, rate, episodes, suffix = "Walker2d-v5", 17, 6, 125, 2, "parquet"


class Cheetah(Gait):
    """One episode of HalfCheetah by a stochastic PPO expert, with torques and unnamed columns."""

    source, states, actions, episodes, training_steps = "HalfCheetah-v5", 17, 6, 1, 800_000


LOGS = (Puck, Drawer, Bins, Push, Leader, Glue, Sorter, Lander, Maze, Drone, Heater, Walker, Cheetah)
