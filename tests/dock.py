"""A second toy robot with outcomes: a cart is pushed up to a wall. Touching it ends the episode, well if slowly."""

import gymnasium
import numpy as np

from tests.post import REWARDS

TICK, GENTLE, HORIZON = 0.1, 0.45, 80


class Dock(gymnasium.Env):
    """The state is the gap and the speed, and an action is a force."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = gymnasium.spaces.Box(-2, 2, (1,), np.float32)

    def __init__(self, rewards):
        self.reward = REWARDS[rewards]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.gap, self.speed = self.np_random.uniform([1, -0.3], [2.5, 0.3])
        return np.array([self.gap, self.speed], np.float32), {}

    def step(self, action):
        before = self.gap
        self.speed += TICK * float(np.clip(action[0], -2, 2))
        self.gap = max(0.0, self.gap - TICK * self.speed)
        touches = self.gap == 0
        arrived = bool(touches and self.speed < GENTLE)
        reward = self.reward(before, self.gap, arrived, touches and not arrived)
        return np.array([self.gap, self.speed], np.float32), reward, bool(touches), False, {"success": arrived}


for name in REWARDS:
    gymnasium.register(f"Dock-{name}-v0", Dock, max_episode_steps=HORIZON, kwargs={"rewards": name})


def driven(manner, state, first):
    gap, speed = state
    wanted = {"arrives": min(1.2, 0.2 + gap), "crashes": 1.5, "stalls": min(1.2, gap - 0.4)}[manner]
    return np.array([4 * (wanted - speed)])
