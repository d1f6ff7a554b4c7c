"""Scores goal reaching on OGBench's cube-single, from its scripted play, and prints the success at each goal.

python -m tools.cube FOLDER [--episodes N] [--seed N]

It needs `pip install ogbench dm_control==1.0.28`, which suits MuJoCo 3.3. The play is kept in FOLDER.
"""

import argparse
import time
from pathlib import Path

import gymnasium
import numpy as np
import ogbench.manipspace  # noqa: F401  (it registers the environments)
import torch
from ogbench.manipspace.oracles.plan.cube_plan import CubePlanOracle

import dpdt

# The state's dimensions that hold the cube's position.
CUBE = [19, 20, 21]
GOALS, STARTS = range(1, 6), 20


def play(count: int) -> list[dpdt.Episode]:
    """OGBench's scripted player moves the cube from one random place to the next, with the benchmark's own noise."""
    env = gymnasium.make("cube-single-v0", terminate_at_goal=False, mode="data_collection", max_episode_steps=1001)
    player, episodes = CubePlanOracle(env=env, noise=0.1, noise_smoothing=0.5), []
    # The player draws from NumPy's global generator.
    np.random.seed(0)
    for number in range(count):
        (state, info), states, actions, is_over = env.reset(seed=number), [], [], False
        player.reset(state, info)
        while not is_over:
            states.append(state)
            actions.append(np.clip(player.select_action(state, info), -1, 1))
            state, _, _, is_over, info = env.step(actions[-1])
            if player.done:
                player.reset(*env.unwrapped.set_new_target(p_stack=0))
        episodes.append(dpdt.Episode(states, actions))
    return episodes


def success(agent: dpdt.Agent, goal: int, seed: int) -> float:
    env, reached = gymnasium.make("cube-single-v0"), 0
    for start in range(STARTS):
        state, info = env.reset(seed=10**6 * (seed + 1) + start, options={"task_id": goal})
        wanted, is_over = info["goal"][CUBE], False
        agent.reset(seed=start)
        while not is_over:
            state, _, terminated, truncated, info = env.step(agent.act(state, goal=wanted))
            is_over = terminated or truncated
        reached += info["success"]
    return reached / STARTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    torch.set_num_threads(1)
    if not (store := given.folder / f"play-{given.episodes}.zarr").exists():
        dpdt.write_store(store, {"cube": play(given.episodes)})
    began = time.process_time()
    agent = dpdt.train(store, settings={"train.goal_dims": CUBE}, seed=given.seed)
    seconds = time.process_time() - began
    agent.save(given.folder / f"policy-{given.seed}", overwrite=True)
    shares = [success(agent, goal, given.seed) for goal in GOALS]
    print(f"{np.mean(shares):.0%} over the five goals, {shares}, after {seconds:.0f} s of training")


if __name__ == "__main__":
    main()
