"""Makes the logs that no reference file holds."""

from collections.abc import Iterator
from pathlib import Path

import gymnasium
import numpy as np
import torch
from safetensors.torch import save_file
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from data_prep.collect import STEPS_AFTER_SUCCESS, Collector, Job
from data_prep.experts import expert_of
from data_prep.experts.controllers import ScriptedExpert, TrainedExpert
from data_prep.experts.ppo import train_expert
from dpdt.config.schema import Params, SuiteChoice
from dpdt.data.episodes import Episode
from dpdt.envs.locomotion import FAMILIES
from dpdt.envs.registry import build_suite
from dpdt.envs.simulators import EPISODES_A_BATCH, OneEnv, Simulators, UntilSuccess
from dpdt.resume import Saves
from dpdt.rollout import roll_out

TRIES = 10


def ppo(task: str, env_id: str, steps: int, _: Path) -> dict[str, list[Episode]]:
    """The best two of a few episodes of an expert that is trained here, and acts with no noise."""
    envs = VecNormalize(make_vec_env(env_id, 32, seed=0))
    model = PPO(
        "MlpPolicy",
        envs,
        learning_rate=lambda left: 1e-3 * left,
        n_steps=128,
        batch_size=512,
        n_epochs=5,
        policy_kwargs={"net_arch": [128, 128], "activation_fn": torch.nn.ELU, "log_std_init": -1.0},
        seed=0,
        device="cpu",
    ).learn(steps)
    env = gymnasium.make(env_id)

    def act(states: np.ndarray) -> np.ndarray:
        return model.predict(envs.normalize_obs(states), deterministic=True)[0]

    played = [roll_out(OneEnv(env, env.spec.max_episode_steps), [("", seed)], act)[0] for seed in range(TRIES)]
    return {task: [rollout.episode for rollout in sorted(played, key=lambda rollout: -rollout.total_reward)[:2]]}


def ant(folder: Path) -> dict[str, list[Episode]]:
    suite, weights = build_suite(SuiteChoice(name="ant_dir")), folder / "brief_ant_dir.safetensors"
    save_file(train_expert(suite.name, 1_000_000, 0, Saves(None), lambda _: None), weights)
    with Simulators(suite, 1) as envs:
        collector, task = Collector(suite, envs, TrainedExpert(suite.name, weights), 0, 0, False), suite.tasks[0]
        return {task: [rollout.episode for rollout in collector.play([Job(task, number, 1) for number in range(2)])]}


def _without_speed() -> gymnasium.Env:
    """Its state is the angle alone, which wraps around at the bottom."""
    space = gymnasium.spaces.Box(-np.pi, np.pi, [1])
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("Pendulum-v1"), lambda s: np.arctan2(s[1:2], s[:1]), space
    )


gymnasium.register("gauntlet/Swing-v0", _without_speed, max_episode_steps=200, disable_env_checker=True)


def pendulum(_: Path) -> dict[str, list[Episode]]:
    env = _without_speed()

    def act(states: np.ndarray) -> np.ndarray:
        angle, speed = states[0, 0], env.unwrapped.state[1]
        lacking = 15 * (1 - np.cos(angle)) - speed**2 / 2
        return np.clip(
            [[-10 * angle - 2 * speed if np.cos(angle) > 0.85 else speed * lacking]], -2, 2, dtype=np.float32
        )

    return {"pendulum": [roll_out(OneEnv(env, 200), [("", seed)], act)[0].episode for seed in range(TRIES)]}


def filmed(name: str, episodes: int) -> dict[str, Iterator[Episode]]:
    """What the data stage collects of a Meta-World suite with a camera."""
    params = Params(suite=name)
    suite, own = build_suite(params.suite_choice), params.suite_params
    envs = UntilSuccess(suite, 1, more=STEPS_AFTER_SUCCESS)
    collector = Collector(suite, envs, ScriptedExpert(), params.data.seed, own.action_noise, own.store_clean_actions)

    def of(task: str) -> Iterator[Episode]:
        # One at a time, so that one environment serves them all.
        for job in (Job(task, number, 1) for number in range(episodes)):
            yield collector.filmed(job, collector.play([job])[0].episode, "corner")

    return {task: of(task) for task in suite.tasks}


def collected(name: str, quality: str, folder: Path) -> dict[str, list[Episode]]:
    """What the pipeline's data stage collects by default."""
    params = Params(suite=name)
    suite, own = build_suite(params.suite_choice), params.suite_params
    expert = expert_of(name, weights := folder / f"{name}.safetensors")
    if name in FAMILIES and not weights.exists():
        steps = round(params.data.expert_steps * own.expert_scale)
        save_file(train_expert(name, steps, params.data.seed, Saves(None), lambda _: None), weights)
    episodes: dict[str, list[Episode]] = {task: [] for task in suite.tasks}
    with Simulators(suite, 1) as envs:
        collector = Collector(suite, envs, expert, params.data.seed, own.action_noise, own.store_clean_actions)
        skill = None if quality == "expert" else collector.medium_skill()
        jobs = list(collector.jobs(quality, params.data.episodes, skill))
        for first in range(0, len(jobs), EPISODES_A_BATCH):
            batch = jobs[first : first + EPISODES_A_BATCH]
            for job, rollout in zip(batch, collector.play(batch), strict=True):
                episodes[job.task].append(rollout.episode)
    return episodes
