"""A planar drone must come to rest within 5 cm of its goal. Tasks differ in its mass and in the wind."""

from collections.abc import Callable

import gymnasium
import numpy as np

import dpdt

STEPS, TICK, GRAVITY = 60, 0.05, np.array([0, 9.81])
TRAINING = {f"mass {mass}, wind {wind}": (mass, wind) for mass in (0.8, 1.1, 1.4, 1.7) for wind in (-3, 0, 3)}
NEW = {"between": (1.25, 1.5), "between, light": (0.95, -2), "beyond": (2.1, -4.5)}


class Drone(gymnasium.Env):
    def __init__(self, mass: float, wind: float) -> None:
        self.mass, self.wind = mass, wind
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,), np.float32)
        self.action_space = gymnasium.spaces.Box(np.float32([-12, 0]), np.float32([12, 35]))

    def state(self) -> np.ndarray:
        return np.float32([*self.place, *self.speed, *self.goal])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        (self.place, self.goal), self.speed, self.count = self.np_random.uniform(-1, 1, (2, 2)), np.zeros(2), 0
        return self.state(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        force = action + np.array([self.wind, 0]) - 0.3 * self.speed
        self.speed = self.speed + TICK * (force / self.mass - GRAVITY) + self.np_random.normal(0, 0.005, 2)
        self.place, self.count = self.place + TICK * self.speed, self.count + 1
        miss, is_over = np.linalg.norm(self.place - self.goal), self.count == STEPS
        success = is_over and miss < 0.05 and np.linalg.norm(self.speed) < 0.2
        return self.state(), -miss, False, is_over, {"success": success}


gymnasium.register("Drone-v0", Drone, max_episode_steps=STEPS, disable_env_checker=True)
SUITE = {"env_id": "Drone-v0", "env_args": {n: {"mass": m, "wind": w} for n, (m, w) in (TRAINING | NEW).items()}}


def fly(env: Drone, act: Callable[[np.ndarray], np.ndarray], seed: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """The states, the actions, and whether it succeeded."""
    state, states, actions = env.reset(seed=seed)[0], [], []
    for _ in range(STEPS):
        states.append(state)
        actions.append(np.clip(act(state), env.action_space.low, env.action_space.high))
        state, *_, info = env.step(actions[-1])
    return np.float32(states), np.float32(actions), info["success"]


def demonstrations(mass: float, wind: float, count: int) -> list[dpdt.Episode]:
    """A PD controller that knows the task, with noise on its actions. They hold no rewards or outcomes."""
    random = np.random.default_rng([round(100 * mass), round(10 * wind) + 100])

    def act(state: np.ndarray) -> np.ndarray:
        wanted = 6 * (state[4:] - state[:2]) - 4.5 * state[2:4]
        return mass * (wanted + GRAVITY) - [wind, 0] + random.normal(0, 0.2, 2)

    return [dpdt.Episode(*fly(Drone(mass, wind), act, int(random.integers(2**31)))[:2]) for _ in range(count)]
