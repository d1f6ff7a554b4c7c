"""The sealed half of the logs. Do not read on if you design learners: these are kept for final scores."""

from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np
from numpy.linalg import norm
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from tools.zoo.parts import (
    Actions,
    Array,
    Borrowed,
    Episode,
    Fetch,
    Gait,
    Log,
    MetaWorld,
    Person,
    capped,
    reference_data,
    wrap,
)


class Peg(MetaWorld):
    """Meta-World's sideways peg insertion by its own clean script, with deltas and unnamed columns."""

    source, episodes, states, actions, extras, tail = "peg-insert-side", 20, 39, 4, "reward success", 20

    def flat(self, seen: Any) -> Array:
        return seen

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        from metaworld.policies import SawyerPegInsertionSideV3Policy

        while True:
            yield SawyerPegInsertionSideV3Policy().get_action(s.copy())


class Buttons(Fetch):
    """Fetch picks and places; a modelled person works its gripper by short pulses on two buttons."""

    source, episodes, actions, low = (
        "gymnasium_robotics:FetchPickAndPlace-v4",
        80,
        "dx dy dz open close",
        (-1, -1, -1, 0, 0),
    )
    states = "tcp_x tcp_y tcp_z block_x block_y block_z finger_left finger_right goal_x goal_y goal_z"
    steps = 150

    def flat(self, seen: Any) -> Array:
        return super().flat(seen)[np.r_[:6, 9:11, 25:28]]

    def start(self, random: Generator) -> Array:
        self.fingers = -1.0
        return super().start(random)

    def move(self, s: Array, a: Array) -> Any:
        self.fingers = -1.0 if a[4] > 0.5 else 1.0 if a[3] > 0.5 else self.fingers
        return super().move(s, np.r_[0.5 * a[:3], self.fingers])

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        person = Person(random, 0.02)
        for height, near, buttons in ((0.08, 0.02, (1, 0)), (0, 0.01, (0, 1))):
            yield from person.reach(s[:3], s[3:6] + random.normal([0, 0, height], 0.003), near, 0, 0)
            yield from person.rest(0, 8, 0, 0)
            yield from person.rest(1, 2, *buttons)
            yield from person.rest(3, 7, 0, 0)
        yield from person.reach(s[:3], s[:3] + random.normal([0, 0, 0.06], 0.01), 0.03, 0, 0)
        yield from person.reach(s[3:6], s[8:], 0, 0, 0)


class Door(Borrowed):
    """Real people's 25 episodes of opening a door with the Adroit hand's 28 motors, from D4RL, with unnamed columns."""

    source, states, actions, steps, rate, starts = "gymnasium_robotics:AdroitHandDoor-v1", 39, 28, 400, 100, 30
    extras, suffix = "reward", "parquet"

    def move(self, s: Array, a: Array) -> Any:
        super().move(s, a)
        # Every recording opens the door by a radian, but only a third reach the simulator's own mark of 1.35.
        return s[28] > 1

    @staticmethod
    def recorded() -> list[Episode]:
        with h5py.File(reference_data("minari/D4RL/door/human-v2/data/main_data.hdf5")) as file:
            demos = [
                [file[f"episode_{n}/{key}"][:] for key in ("observations", "actions", "rewards")] for n in range(25)
            ]
        return [Episode(s[:-1], a, r, bool(s[:, 28].max() > 1)) for s, a, r in demos]


class Reacher(Borrowed):
    """A two-link arm comes to rest on a target by torques, from a script that bends the elbow either way."""

    source, episodes, steps, rate, states, actions, extras = "Reacher-v5", 300, 60, 50, 10, 2, "reward"

    def move(self, s: Array, a: Array) -> Any:
        super().move(s, a)
        return norm(s[8:]) < 0.012 and norm(s[6:8]) < 1

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        elbow = random.choice([-1, 1]) * np.arccos(np.clip((s[4:6] @ s[4:6] - 0.0221) / 0.022, -0.99, 1))
        shoulder = np.arctan2(s[5], s[4]) - np.angle(0.1 + 0.11 * np.exp(1j * elbow))
        while True:
            angles = np.arctan2(s[2:4], s[:2])
            yield 0.4 * np.array([wrap(shoulder - angles[0]), elbow - angles[1]]) - 0.08 * s[6:8]


class Keypad(Log):
    """A modelled person types the code 1, 2, 1, 3, 1, 4 by positions; the state does not show how far it has got."""

    states, actions, episodes, steps, low, high = "finger_x finger_y finger_z pad_x pad_y", "x y z", 40, 350, -0.3, 0.3
    KEYS, CODE = np.array([[0, 0], [0.05, 0], [0, 0.05], [-0.05, 0]]), (0, 1, 0, 2, 0, 3)

    def start(self, random: Generator) -> ArrayLike:
        self.typed = 0
        return [*random.normal([0, -0.12, 0.06], 0.01), *random.uniform(-0.04, 0.04, 2)]

    def move(self, s: Array, a: Array) -> Any:
        was_up = s[2] > 0
        s[:3] += capped(0.6 * (a - s[:3]), 0.02)
        if was_up and s[2] <= 0 and self.typed < 6 and (gaps := norm(self.KEYS + s[3:] - s[:2], axis=1)).min() < 0.016:
            self.over, self.typed = bool(gaps.argmin() != self.CODE[self.typed]), self.typed + 1
        return self.typed == 6

    @classmethod
    def script(cls, s: Array, random: Generator) -> Actions:
        person, hand = Person(random, 0.012), s[:3].copy()
        for key in cls.CODE:
            place = random.normal(cls.KEYS[key] + s[3:], 0.002)
            for height, near in ((0.03, 0.008), (-0.015, 0.006), (0.035, 0.012)):
                yield from person.lead(hand, [*place, height], near)


class Socket(Log):
    """A modelled person plugs into a tilted socket by six velocities; the poses' quaternions flip their sign."""

    states = " ".join(
        f"{part}_{axis}" for part in ("plug", "socket") for axis in ("x", "y", "z", "qx", "qy", "qz", "qw")
    )
    actions, episodes, extras, suffix = "vx vy vz wx wy wz", 100, "success", "parquet"

    def start(self, random: Generator) -> ArrayLike:
        turns = Rotation.from_rotvec(random.uniform(-1, 1, (2, 3)) * [0.3, 0.3, 0.9]) * Rotation.from_quat([1, 0, 0, 0])
        places = random.uniform(-0.05, 0.05, (2, 3)) + np.array([[0.3, 0, 0.3], [0.45, 0, 0.1]])
        return np.hstack([places, turns.as_quat(canonical=True)]).ravel()

    def move(self, s: Array, a: Array) -> Any:
        plug, socket = Rotation.from_rotvec(0.05 * a[3:]) * Rotation.from_quat(s[3:7]), Rotation.from_quat(s[10:])
        inside = socket.apply(s[:3] + 0.008 * a[:3] - s[7:10], inverse=True)
        if inside[2] < 0 or (norm(inside[:2]) < 0.006 and (socket * plug.inv()).magnitude() < 0.1):
            s[:3] += 0.008 * a[:3]
        s[3:7] = plug.as_quat(canonical=True)
        return socket.apply(s[:3] - s[7:10], inverse=True)[2] > 0.015

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        person, socket, eager = Person(random, tremor=0.07), Rotation.from_quat(s[10:]), random.uniform(0.2, 1.5)
        while True:
            turn = (socket * Rotation.from_quat(s[3:7]).inv()).as_rotvec()
            aside = norm(socket.apply(s[:3] - s[7:10], inverse=True)[:2])
            goal = s[7:10] + socket.apply([0, 0, 0.03 - min(0.08, 7 * aside + 0.3 * norm(turn))])
            yield person.towards(np.r_[(goal - s[:3]) / 0.008, eager * turn / 0.05])


class Valve(Log):
    """A modelled person turns a ratchet to a mark in several strokes of the wrist and lets go; both angles wrap."""

    states, actions, episodes, steps, low = "wrist fingers wheel mark", "wrist_speed grip", 50, 300, (-1, 0)

    def start(self, random: Generator) -> ArrayLike:
        wheel = random.uniform(-np.pi, np.pi)
        return [random.normal(0, 0.2), 0, wheel, wrap(wheel + random.uniform(2, 5))]

    def move(self, s: Array, a: Array) -> Any:
        turn = np.clip(s[0] + 0.12 * a[0], -1, 1) - s[0]
        s[:3] = s[0] + turn, s[1] + np.clip(a[1] - s[1], -0.25, 0.25), wrap(s[2] + max(turn, 0) * (s[1] > 0.9))
        self.over = bool(0.15 < wrap(s[2] - s[3]) < 0.5)
        return abs(wrap(s[2] - s[3])) < 0.15 and s[1] < 0.1

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        person = Person(random, 0.12)
        while abs(wrap(s[3] - s[2])) > 0.12:
            yield from person.reach(s[:1], [random.uniform(-0.95, -0.6)], 0.1, 0)
            yield from person.rest(4, 9, 1)
            yield from person.reach(
                s[:1], [min(random.uniform(0.6, 0.95), s[0] + (s[3] - s[2]) % (2 * np.pi))], 0.07, 1
            )
            yield from person.rest(4, 9, 0)


class Parking(Log):
    """A modelled person drives past a bay, changes gear and reverses in; the heading wraps along the lane."""

    states, actions, kind, rate, steps = "x y heading speed wheel", "pedal steer reverse", "vehicle", 10, 350
    low, high, extras = (0, -0.7, 0), (2.5, 0.7, 1), "success"

    def start(self, random: Generator) -> ArrayLike:
        return [*random.uniform([3, 4], [8, 6]), wrap(random.normal(np.pi, 0.1)), 0, 0]

    def move(self, s: Array, a: Array) -> Any:
        s[3:] += np.clip([a[0] * (-1 if a[2] > 0.5 else 1), a[1]] - s[3:], -0.12, 0.12)
        s[:3] += 0.1 * s[3] * np.array([np.cos(s[2]), np.sin(s[2]), np.tan(s[4]) / 2.6])
        s[2], self.over = wrap(s[2]), bool((s[1] < 0 and abs(s[0]) > 0.7) or s[1] < -4.6)
        return s[1] < -3.4 and abs(s[0]) < 0.4 and abs(s[2] - np.pi / 2) < 0.12 and abs(s[3]) < 0.1

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        person, past = Person(random, tremor=0.04), random.uniform(5, 7)
        while s[0] > -past:
            aim = np.pi + 0.25 * (s[1] - 5)
            yield [*person.does([min(2.4 * person.pace, s[0] + past + 0.4), 1.2 * wrap(aim - s[2])]), 0]
        yield from [[0, s[4], 0]] * random.integers(4, 15)
        while s[1] > -3.8:
            aim = np.pi / 2 + np.clip(-0.25 * s[0] - 0.25 * np.tanh(2 * s[0]), -1, np.pi / 2)
            yield [*person.does([min(1.6 * person.pace, s[1] + 4.1), np.clip(3 * wrap(s[2] - aim), -0.7, 0.7)]), 1]
        yield [0, 0, 1]


class Rover(Log):
    """A modelled person drives a rover past rocks by a keyboard, from nine range beams and the goal's bearing."""

    states, actions = "distance bearing " + " ".join(f"beam_{letter}" for letter in "abcdefghi"), "forward turn"
    kind, episodes, steps, rate, low, extras = "vehicle", 120, 300, 10, (0, -1), "success"

    def start(self, random: Generator) -> ArrayLike:
        self.rocks = np.array([-1.5, -3.3, -5.1]) + 1j * random.uniform(-0.8, 0.8, 3)
        self.place, self.heading = -7 + 1j * random.uniform(-1, 1), random.uniform(-1, 1)
        self.move(s := np.zeros(11), np.zeros(2))
        return s

    def move(self, s: Array, a: Array) -> Any:
        self.heading += 0.12 * a[1]
        self.place += 0.08 * a[0] * np.exp(1j * self.heading)
        seen = np.outer(np.exp(-1j * (self.heading + np.linspace(-1.4, 1.4, 9))), self.rocks - self.place)
        hits = (abs(seen.imag) < 0.4) & (seen.real > 0)
        s[2:] = np.where(hits, seen.real - np.sqrt(abs(0.16 - seen.imag**2)), 2).min(1).clip(0, 2)
        s[:2], self.over = (abs(self.place), wrap(np.angle(-self.place) - self.heading)), bool(abs(seen).min() < 0.5)
        return s[0] < 0.3

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        while True:
            side = np.sign(s[7:9].sum() - s[4:6].sum() + random.normal(0, 0.3))
            while s[5:8].min() < 0.7:
                yield [0, side]
            is_clear = (s[7:] if s[1] > 0 else s[2:6]).min() > 0.6
            yield from [
                [abs(s[1]) < 1.2 or not is_clear, np.sign(s[1]) * (is_clear and abs(s[1]) > 0.2)]
            ] * random.integers(1, 4)
            yield from [[0, 0]] * (random.integers(2, 8) if random.random() < 0.04 else 0)


class Hill(Borrowed):
    """A modelled person rocks the mountain car out of its valley in three episodes, and sets off either way."""

    source, kind, episodes, steps, rate, tail = "MountainCarContinuous-v0", "vehicle", 3, 200, 30, 0
    states, actions = "position velocity", "throttle"

    def move(self, s: Array, a: Array) -> Any:
        super().move(s, a)
        self.over = False
        return s[0] >= 0.45

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        person = Person(random, tremor=0.15)
        yield from [[0]] * random.integers(3, 12) + [random.choice([-0.8, 0.8], 1)] * 8
        while True:
            yield person.does(np.sign(s[1:]) * (0.4 + 0.6 * person.pace))


class Batch(Log):
    """A modelled operator fills a vat through a slow pipe, heats it, lets it soak and drains it, by three switches."""

    states, actions, kind = "level_l recipe_l temperature_c", "fill heat drain", "process"
    episodes, steps, rate, low, extras = 25, 300, 0.2, 0, "success"

    def start(self, random: Generator) -> ArrayLike:
        self.pipe, self.soaked = [False] * 6, 0
        return [0, random.uniform(50, 90), random.uniform(15, 25)]

    def move(self, s: Array, a: Array) -> Any:
        self.pipe.append(a[0] > 0.5)
        s[0] = max(s[0] + 1.5 * self.pipe[-7] - 4 * (a[2] > 0.5), 0)
        s[2] += 1.6 * (a[1] > 0.5) - 0.012 * (s[2] - 20) + self.np_random.normal(0, 0.05)
        self.soaked += s[2] > 62 and abs(s[0] - s[1]) < 4
        self.over = bool(s[2] > 80 or s[0] > s[1] + 4)
        return self.soaked >= 30 and s[0] == 0

    @staticmethod
    def script(s: Array, random: Generator) -> Actions:
        early, left, heats = random.normal(9.7, 1), random.integers(36, 50), True
        while s[0] < s[1] - early:
            yield [1, 0, 0]
        yield from [[0, 0, 0]] * random.integers(5, 15)
        while left := left - (s[2] > 62):
            yield [0, heats := s[2] < random.normal(73 if heats else 66, 1), 0]
        yield [0, 0, 1]


class Hopper(Gait):
    """One episode of Hopper by a stochastic PPO expert, with torques and unnamed columns."""

    source, states, actions, rate, episodes, extras, training_steps = "Hopper-v5", 11, 3, 125, 1, "reward", 800_000
    # With the stock reward, the expert falls in every episode.
    shaping: Mapping[str, Any] = {"healthy_reward": 4}


class Ant(Gait):
    """Two episodes of Ant by a stochastic PPO expert, with torques, a quaternion and unnamed columns."""

    source, states, actions, episodes, extras, suffix = "Ant-v5", 27, 8, 2, "reward", "parquet"
    arguments: Mapping[str, Any] = {"include_cfrc_ext_in_observation": False}


LOGS = (Peg, Buttons, Door, Reacher, Keypad, Socket, Valve, Parking, Rover, Hill, Batch, Hopper, Ant)
