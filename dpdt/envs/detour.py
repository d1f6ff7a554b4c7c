"""Defines tasks in which a point must pass a post, on either side, to reach a goal that the state does not show."""

from typing import Any, ClassVar

import gymnasium
import numpy as np

from dpdt.envs.suite import Suite

TASKS, UNSEEN, HORIZON = 15, (2, 6, 11), 60
START, POST = np.array([0.0, -0.8]), np.array([0.0, -0.3])
POST_RADIUS, GOAL_RADIUS, START_SPREAD = 0.2, 0.08, 0.03
# In each step the point covers this share of the way to the commanded position, and at most this distance.
LAG, SPEED = 0.5, 0.08
PIXELS = 128


def goal_of(task: str) -> np.ndarray:
    return np.array([np.linspace(-0.6, 0.6, TASKS)[int(task.rpartition("-")[2])], 0.7])


class Detour(gymnasium.Env):
    """States and actions are 2D positions. The reward is progress to the goal. Hitting the post ends the episode."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 10}  # type: ignore[misc]

    def __init__(self, task: str, render_mode: str | None = None) -> None:
        self.goal, self.render_mode = goal_of(task), render_mode
        self.observation_space = self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place = START + self.np_random.uniform(-START_SPREAD, START_SPREAD, 2)
        return self.place.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        move, before = LAG * (np.clip(action, -1, 1) - self.place), np.linalg.norm(self.goal - self.place)
        self.place = self.place + move * (SPEED / np.maximum(SPEED, np.linalg.norm(move)))
        left, has_hit = np.linalg.norm(self.goal - self.place), np.linalg.norm(self.place - POST) < POST_RADIUS
        return (
            self.place.astype(np.float32),
            100 * float(before - left),
            bool(has_hit),
            False,
            {"success": left < GOAL_RADIUS},
        )

    def render(self) -> np.ndarray:  # type: ignore[override, unused-ignore]
        axis = np.linspace(-1, 1, PIXELS)
        grid, image = np.dstack(np.meshgrid(axis, -axis)), np.full((PIXELS, PIXELS, 3), 255, np.uint8)
        discs = (
            (POST, POST_RADIUS, (90, 90, 90)),
            (self.goal, GOAL_RADIUS, (60, 170, 90)),
            (self.place, 0.04, (40, 90, 200)),
        )
        for centre, radius, colour in discs:
            image[np.linalg.norm(grid - centre, axis=-1) < radius] = colour
        return image


def detour_suite(name: str) -> Suite:
    tasks = tuple(f"{name}-{index}" for index in range(TASKS))
    return Suite(name, tasks, tuple(tasks[index] for index in UNSEEN), Detour, HORIZON)
