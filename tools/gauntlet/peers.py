"""The peers. Each trains for so many seconds of CPU time, and returns how to make an actor for a task.

All are told the task one-hot, get standardised states, and clone the same labels as we do.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import nn

from dpdt.data.episodes import Trajectories
from dpdt.data.scaling import standardiser
from dpdt.data.windows import TaskWindows
from dpdt.rollout import Act

Actors = Callable[[int], Act]
BATCH = 256


def _progress(seconds: float) -> Iterator[float]:
    began = time.process_time()
    while (share := (time.process_time() - began) / seconds) < 1:
        yield share


class Units:
    def __init__(self, tasks: Sequence[Trajectories]) -> None:
        self.mean, self.gain = standardiser([task.observations for task in tasks])
        actions, self.count = np.vstack([task.actions for task in tasks]), len(tasks)
        self.middle, self.half = (actions.max(0) + actions.min(0)) / 2, np.ptp(actions, axis=0).clip(1e-6) / 2

    def states(self, states: np.ndarray, task: int) -> np.ndarray:
        one_hot = np.tile(np.eye(self.count)[task], (len(states), 1))[:, : self.count * (self.count > 1)]
        return np.hstack([(states - self.mean) * self.gain, one_hot]).astype(np.float32)

    def actions(self, actions: np.ndarray) -> np.ndarray:
        return ((actions - self.middle) / self.half).clip(-1, 1).astype(np.float32)

    def actors(self, predict: Callable[[np.ndarray], np.ndarray]) -> Actors:
        return lambda task: lambda states: predict(self.states(states, task)).clip(-1, 1) * self.half + self.middle


def _labels(task: Trajectories) -> np.ndarray:
    return task.columns.get("clean_actions", task.actions)


def mlp(tasks: Sequence[Trajectories], seconds: float) -> Actors:
    """Two ReLU layers of 256, by MSE and Adam, with a rate that falls from 0.001 to nothing over its time."""
    units = Units(tasks)
    states = torch.from_numpy(np.vstack([units.states(task.observations, n) for n, task in enumerate(tasks)]))
    labels = torch.from_numpy(units.actions(np.vstack([_labels(task) for task in tasks])))
    layers = nn.Linear(states.shape[1], 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, labels.shape[1])
    network = nn.Sequential(*layers)
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    for share in _progress(seconds):
        optimiser.param_groups[0]["lr"], rows = 0.001 * (1 - share), torch.randint(len(states), [BATCH])
        optimiser.zero_grad()
        (network(states[rows]) - labels[rows]).square().mean().backward()
        optimiser.step()
    return units.actors(lambda seen: network(torch.from_numpy(seen)).detach().numpy())


def from_d3rlpy(name: str, tasks: Sequence[Trajectories], seconds: float) -> Actors:
    """At the library's defaults, with standardised rewards."""
    import d3rlpy

    units, episodes = Units(tasks), []
    for index, task in enumerate(tasks):
        for each in task:
            # A critic needs the action that earned the reward.
            actions = each.extras.get("clean_actions", each.actions) if name == "BC" else each.actions
            rewards = np.zeros(len(each), np.float32) if each.rewards is None else each.rewards
            columns = units.states(each.observations, index), units.actions(actions), rewards[:, None]
            episodes.append(d3rlpy.dataset.Episode(*columns, each.terminated))
    buffer = d3rlpy.dataset.ReplayBuffer(
        d3rlpy.dataset.InfiniteBuffer(), episodes=episodes, action_space=d3rlpy.ActionSpace.CONTINUOUS
    )
    scalers = {} if name == "BC" else {"reward_scaler": d3rlpy.preprocessing.StandardRewardScaler()}
    for scaler in scalers.values():
        scaler.fit_with_transition_picker(buffer.episodes, buffer.transition_picker)
    learner = getattr(d3rlpy.algos, f"{name}Config")(**scalers).create(device="cpu:0")
    learner.build_with_dataset(buffer)
    for _ in _progress(seconds):
        learner.update(buffer.sample_transition_batch(learner.batch_size))
    return units.actors(learner.predict)


def diffusion_policy(tasks: Sequence[Trajectories], seconds: float) -> Actors:
    """LeRobot's, for one task. Its usual U-Net is far too slow for a CPU, so it is narrower and learns faster."""
    from lerobot.configs.types import FeatureType, PolicyFeature
    from lerobot.policies.diffusion.configuration_diffusion import DiffusionConfig
    from lerobot.policies.diffusion.modeling_diffusion import DiffusionPolicy

    (task,), units = tasks, Units(tasks)
    size, windows = task.actions.shape[1], TaskWindows(task)
    inputs = {
        "observation.state": PolicyFeature(FeatureType.STATE, (size,)),
        "observation.environment_state": PolicyFeature(FeatureType.ENV, (task.observations.shape[1] - size,)),
    }
    config = DiffusionConfig(
        input_features=inputs,
        output_features={"action": PolicyFeature(FeatureType.ACTION, (size,))},
        down_dims=(32, 64),
        noise_scheduler_type="DDIM",
        num_inference_steps=10,
        device="cpu",
    )
    policy, states = DiffusionPolicy(config), units.states(task.observations, 0)
    optimiser = torch.optim.AdamW(policy.parameters(), betas=config.optimizer_betas, weight_decay=1e-6, fused=True)

    def named(seen: np.ndarray) -> dict[str, torch.Tensor]:
        return dict(zip(inputs, torch.from_numpy(seen).tensor_split([size], dim=-1), strict=True))

    random = np.random.default_rng(torch.initial_seed())
    for share in _progress(seconds):
        rows, _ = windows.draw_rows(random, 64, config.n_obs_steps)
        actions = torch.from_numpy(units.actions(windows.chunks(rows[:, 0], config.horizon)))
        batch = named(states[rows]) | {"action": actions, "action_is_pad": torch.zeros(actions.shape[:2], dtype=bool)}
        optimiser.param_groups[0]["lr"] = 0.002 * min(20 * share, 1 - share)
        optimiser.zero_grad()
        policy(batch)[0].backward()
        optimiser.step()

    def actor(index: int) -> Act:
        policy.eval().reset()
        return units.actors(lambda seen: policy.select_action(named(seen)).numpy())(index)

    return actor


def random_actions(tasks: Sequence[Trajectories], _: float) -> Actors:
    """The bottom of the range."""
    random, size = np.random.default_rng(torch.initial_seed()), tasks[0].actions.shape[1]
    return Units(tasks).actors(lambda seen: random.uniform(-1, 1, (len(seen), size)))


PEERS = {
    "random": random_actions,
    "mlp": mlp,
    "d3rlpy_bc": partial(from_d3rlpy, "BC"),
    "d3rlpy_iql": partial(from_d3rlpy, "IQL"),
    "d3rlpy_td3bc": partial(from_d3rlpy, "TD3PlusBC"),
    "lerobot_dp": diffusion_policy,
}
