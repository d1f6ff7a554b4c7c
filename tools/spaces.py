"""Scores the defaults on logs with discrete actions or Dict observations, and prints the results.

python -m tools.spaces [CartPole-v1 Acrobot-v1 LunarLander-v3 FetchPickAndPlace-v4] [--seed N] [--peers]

LunarLander needs `pip install box2d`, and --peers needs `pip install d3rlpy`.
"""

import argparse
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium
import gymnasium_robotics
import minari
import numpy as np
import torch
from minari.data_collector import EpisodeBuffer

import dpdt

EPISODES, STARTS = 100, 50
# The chance that a discrete action is random, and the standard deviation of the noise on a continuous one.
RANDOM_SHARE, NOISE = 0.3, 0.1
# A peer trains for this many times our CPU time.
PEERS, PEERS_TIME = ("DiscreteBC", "DiscreteCQL"), 5


def _lander(_env: gymnasium.Env, state: np.ndarray) -> int:
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return heuristic(_env, state)


def _fetch(_: gymnasium.Env, seen: dict) -> np.ndarray:
    state = seen["observation"]
    to_block, is_closed = state[6:9], state[9] < 0.03
    if is_closed and np.linalg.norm(to_block) < 0.03:
        return np.append(10 * (seen["desired_goal"] - seen["achieved_goal"]), -1)
    if np.linalg.norm(to_block) < 0.015:
        return np.append(10 * to_block, -1)
    return np.append(10 * (to_block + np.array([0, 0, 0.05]) * (np.linalg.norm(to_block[:2]) > 0.015)), 1)


SCRIPTS: dict[str, Callable[[gymnasium.Env, Any], Any]] = {
    "CartPole-v1": lambda _, state: int(state @ [0.1, 0.5, 10, 2] > 0),
    "Acrobot-v1": lambda _, state: 0 if state[4] - 0.3 * state[5] > 0 else 2,
    "LunarLander-v3": _lander,
    "FetchPickAndPlace-v4": _fetch,
}


def _play(env: gymnasium.Env, act: Callable[[Any], Any], seed: int) -> tuple[EpisodeBuffer, bool | None]:
    steps, states, ends = [], [env.reset(seed=seed)[0]], ()
    while not any(ends):
        seen, reward, *ends, info = env.step(action := act(states[-1]))
        states.append(seen)
        steps.append((action, reward, *ends))
    stacked = {key: [each[key] for each in states] for key in seen} if isinstance(seen, dict) else states
    return EpisodeBuffer(seed, None, None, stacked, *map(list, zip(*steps, strict=True)), {}), info.get("is_success")


def _score(played: list[tuple[EpisodeBuffer, bool | None]]) -> str:
    if played[0][1] is None:
        return f"return {fmean(sum(episode.rewards) for episode, _ in played):.0f}"
    return f"success {fmean(success for _, success in played):.0%}"


def _peer(name: str, recorded: list[EpisodeBuffer], seconds: float, seed: int) -> Callable[[np.ndarray], int]:
    """Trains one of d3rlpy's learners with its defaults, on standardised states."""
    import d3rlpy

    d3rlpy.seed(seed)
    episodes = [
        d3rlpy.dataset.Episode(
            np.float32(each.observations[:-1]),
            np.c_[each.actions],
            np.float32(np.c_[each.rewards]),
            each.terminations[-1],
        )
        for each in recorded
    ]
    buffer = d3rlpy.dataset.ReplayBuffer(d3rlpy.dataset.InfiniteBuffer(), episodes=episodes)
    scaler = d3rlpy.preprocessing.StandardObservationScaler()
    scaler.fit_with_transition_picker(episodes, buffer.transition_picker)
    learner = getattr(d3rlpy.algos, f"{name}Config")(observation_scaler=scaler).create(device="cpu:0")
    learner.build_with_dataset(buffer)
    until = time.process_time() + seconds
    while time.process_time() < until:
        learner.update(buffer.sample_transition_batch(learner.batch_size))
    return lambda state: learner.predict(state[None])[0]


def measure(env_id: str, seed: int, folder: Path, peers: tuple[str, ...]) -> Iterator[str]:
    env, random, script = gymnasium.make(env_id), np.random.default_rng(0), SCRIPTS[env_id]

    def noisy(seen: Any) -> Any:
        if isinstance(env.action_space, gymnasium.spaces.Discrete):
            return random.integers(env.action_space.n) if random.random() < RANDOM_SHARE else script(env, seen)
        return np.float32(np.clip(script(env, seen), -1, 1) + random.normal(0, NOISE, 4)).clip(-1, 1)

    recorded = [_play(env, noisy, number) for number in range(EPISODES)]
    os.environ["MINARI_DATASETS_PATH"] = str(folder)
    with warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers("log-v0", [episode for episode, _ in recorded], env)
    # The peers on discrete logs are offline, so only Fetch is given its simulator.
    settings = {"suites.custom.env_id": env_id} if env_id.startswith("Fetch") else {}
    began, agent, played = time.process_time(), dpdt.train(folder / "log-v0", settings=settings, seed=seed), []
    seconds = time.process_time() - began
    for start in range(STARTS):
        agent.reset(seed=start)
        played.append(_play(env, agent.act, 10**6 * (seed + 1) + start))
    yield f"{env_id}: {_score(played)} after {seconds:.0f} s, from a log with {_score(recorded)}"
    for name in peers if isinstance(env.action_space, gymnasium.spaces.Discrete) else ():
        act = _peer(name, [episode for episode, _ in recorded], PEERS_TIME * seconds, seed)
        played = [_play(env, act, 10**6 * (seed + 1) + start) for start in range(STARTS)]
        yield f"{env_id}, {name}: {_score(played)} after {PEERS_TIME * seconds:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(SCRIPTS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", action="store_const", const=PEERS, default=(), help="train d3rlpy's learners too")
    given = parser.parse_args()
    torch.set_num_threads(1)
    gymnasium.register_envs(gymnasium_robotics)
    for env_id in given.envs:
        with tempfile.TemporaryDirectory() as folder:
            for line in measure(env_id, given.seed, Path(folder), given.peers):
                print(line, flush=True)


if __name__ == "__main__":
    main()
