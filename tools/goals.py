"""Scores goal reaching from unlabelled play in Gymnasium-Robotics' point mazes, and prints the success.

python -m tools.goals medium|large [--seed N] [--learner NAME]
"""

import argparse
import time
from collections import deque

import gymnasium
import numpy as np
import torch

import dpdt

STEPS, STARTS = 40_000, 100
# By maze: its id, and the most cells that an episode of play crosses.
MAZES = {"medium": ("PointMaze_Medium-v3", 20), "large": ("PointMaze_Large-v3", 4)}


def play(env_id: str, cells: int) -> list[dpdt.Episode]:
    """A noisy controller wanders from cell to cell at random, and turns back only at dead ends. It has no goal."""
    env, random, episodes = gymnasium.make(f"gymnasium_robotics:{env_id}").unwrapped, np.random.default_rng(0), []
    while sum(map(len, episodes)) < STEPS:
        state, states, actions = env.reset(seed=len(episodes))[0]["observation"], [], []
        route = deque([tuple(env.maze.cell_xy_to_rowcol(state[:2]).astype(int))] * 2, maxlen=2)
        for _ in range(cells):
            row, column = route[-1]
            near = [(row + r, column + c) for r, c in ((0, 1), (1, 0), (0, -1), (-1, 0))]
            free = [cell for cell in near if env.maze.maze_map[cell[0]][cell[1]] != 1]
            ahead = [cell for cell in free if cell != route[0]] or free
            route.append(ahead[random.integers(len(ahead))])
            target = env.maze.cell_rowcol_to_xy(np.array(route[-1])) + random.uniform(-0.2, 0.2, 2)
            while np.linalg.norm(target - state[:2]) > 0.3:
                states.append(state)
                actions.append(np.clip(10 * (target - state[:2]) - 2 * state[2:] + random.normal(0, 0.3, 2), -1, 1))
                state = env.step(actions[-1])[0]["observation"]
        episodes.append(dpdt.Episode(states, actions))
    return episodes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maze", choices=MAZES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--learner", default="auto")
    given = parser.parse_args()
    torch.set_num_threads(1)
    env_id, cells = MAZES[given.maze]
    episodes, began = play(env_id, cells), time.process_time()
    agent = dpdt.train(episodes, settings={"train.goal_dims": [0, 1], "train.learner": given.learner}, seed=given.seed)
    seconds, env, reached = time.process_time() - began, gymnasium.make(f"gymnasium_robotics:{env_id}"), 0
    for start in range(STARTS):
        (seen, _), info, is_over = env.reset(seed=10**6 * (given.seed + 1) + start), {}, False
        agent.reset(seed=start)
        while not (is_over or info.get("success")):
            seen, _, _, is_over, info = env.step(agent.act(seen["observation"], goal=seen["desired_goal"]))
        reached += info["success"]
    print(
        f"{given.maze}: {reached} of {STARTS} goals, from {len(episodes)} episodes, after {seconds:.0f} s of training"
    )


if __name__ == "__main__":
    main()
