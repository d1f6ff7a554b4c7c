"""Scripts a demonstrator for `detour`. Like a person, it passes on either side, at its own pace, and pauses."""

import numpy as np

from data_prep.experts.controllers import Controller
from dpdt.envs.detour import LAG, POST, goal_of

CLEARANCE, SPEEDS = (0.32, 0.42), (0.05, 0.075)
PAUSE_CHANCE, LONGEST_PAUSE = 0.04, 6


class Demonstrator:
    """Steers round the post to the goal. With a skill below 1, it gives up after that share of the way."""

    def controller(self, task: str, skill: float, random: np.random.Generator) -> Controller:
        aside, speed = random.choice([-1, 1]) * random.uniform(*CLEARANCE), random.uniform(*SPEEDS)
        route = [POST + np.array([aside, ahead]) for ahead in (-0.1, 0.2)] + [goal_of(task)]
        waiting, farthest = 0, 2 * skill - 1

        def act(place: np.ndarray) -> np.ndarray:
            nonlocal waiting
            if waiting:
                waiting -= 1
            elif random.random() < PAUSE_CHANCE:
                waiting = int(random.integers(1, LONGEST_PAUSE + 1))
            if len(route) > 1 and np.linalg.norm(route[0] - place) < speed:
                route.pop(0)
            way = (route[0] - place) * (not waiting and place[1] < farthest)
            return place + way * (speed / np.maximum(speed, np.linalg.norm(way))) / LAG

        return act
