"""Trains one goal-conditioned PPO expert for a locomotion suite, keeping snapshots along the way."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import RolloutBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from data_prep.experts.batched_env import BatchedLocomotion
from dpdt.envs.locomotion import FAMILIES, AntDir
from dpdt.resume import Saves
from dpdt.seeding import generator_for, seed_for

ENVS = 256
STEPS_A_ROUND = 16 * ENVS
SNAPSHOTS = 48
CLIP_RANGE = 0.2


class TwoCorePPO(PPO):
    """Trains the actor and the critic on a core each, since the critic's gradients take a third of an update.

    With separate networks and no entropy bonus, the result is bit-identical to that of `PPO`.
    """

    def _update_info_buffer(self, infos: Any, dones: Any = None) -> None:
        """Does nothing, since nothing reads the info buffer."""

    def _critic_gradients(self, batch: RolloutBufferSamples) -> None:
        values = self.policy.predict_values(batch.observations).flatten()
        (self.vf_coef * torch.nn.functional.mse_loss(batch.returns, values)).backward()

    def _actor_gradients(self, batch: RolloutBufferSamples) -> None:
        log_prob = self.policy.get_distribution(batch.observations).log_prob(batch.actions)
        advantages = (batch.advantages - batch.advantages.mean()) / (batch.advantages.std() + 1e-8)
        ratio = torch.exp(log_prob - batch.old_log_prob)
        (-torch.min(advantages * ratio, advantages * ratio.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE)).mean()).backward()

    def train(self) -> None:
        optimiser, parameters = self.policy.optimizer, list(self.policy.parameters())
        self._update_learning_rate(optimiser)
        # A new thread does not inherit the limit of one torch thread.
        with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,)) as other_core:
            for _ in range(self.n_epochs):
                for batch in self.rollout_buffer.get(self.batch_size):
                    optimiser.zero_grad()
                    critic = other_core.submit(self._critic_gradients, batch)
                    self._actor_gradients(batch)
                    critic.result()
                    torch.nn.utils.clip_grad_norm_(parameters, self.max_grad_norm)
                    optimiser.step()


def train_expert(
    suite: str, steps: int, seed: int, saves: Saves, report: Callable[[int], None]
) -> dict[str, torch.Tensor]:
    """Trains the expert. Returns the actor's weights and observation statistics, stacked by snapshot in order."""
    # The network is tiny, and idle torch threads would spin on the cores that the simulator needs.
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    rounds = -(-steps // STEPS_A_ROUND)
    family = FAMILIES[suite]
    batch = BatchedLocomotion(family, ENVS)
    env = VecNormalize(batch, norm_reward=False)
    model = TwoCorePPO(
        "MlpPolicy",
        env,
        learning_rate=lambda _: 1e-3 * (1 - done / rounds),
        n_steps=STEPS_A_ROUND // ENVS,
        batch_size=STEPS_A_ROUND // 4,
        n_epochs=4,
        gamma=0.97,
        gae_lambda=0.9,
        policy_kwargs={
            "net_arch": [128, 128],
            "activation_fn": torch.nn.ELU,
            "log_std_init": -1.0 if family is AntDir else -0.5,
        },
        seed=seed,
        device="cpu",
        _init_setup_model=False,
    )
    done = 0
    model._setup_model()
    model.set_logger(Logger(None, []))
    batch.random = generator_for("expert starts", seed)
    model._last_obs = env.reset()
    model._last_episode_starts = np.ones(ENVS, dtype=bool)
    moments: Any = env.obs_rms
    # Every array that carries over from one round to the next, by its owner and name.
    carried = [
        (batch, "states"), (batch, "tasks"), (batch, "ages"),
        (moments, "mean"), (moments, "var"), (moments, "count"),
        (model, "_last_obs"), (model, "_last_episode_starts"),
    ]  # fmt: skip
    snapshots: list[dict[str, torch.Tensor]] = []
    if saved := saves.load():
        done, snapshots = saved["done"], saved["snapshots"]
        model.policy.load_state_dict(saved["policy"])
        model.policy.optimizer.load_state_dict(saved["optimizer"])
        for owner, name in carried:
            setattr(owner, name, saved[name].numpy())

    def progress_so_far() -> dict[str, Any]:
        arrays = {name: torch.from_numpy(np.array(getattr(owner, name))) for owner, name in carried}
        weights = {"policy": model.policy.state_dict(), "optimizer": model.policy.optimizer.state_dict()}
        return {"done": done, "snapshots": snapshots, **weights, **arrays}

    # Skill grows fastest at first, which is where the medium policy is found.
    snapshot_rounds = set(np.geomspace(1, rounds, SNAPSHOTS).round().astype(int))
    while done < rounds:
        # Seeded by round, so that no generator's state has to be saved.
        batch.random = generator_for("expert starts", seed, done)
        torch.manual_seed(seed_for("expert actions", seed, done))
        np.random.seed(seed_for("expert batches", seed, done) % 2**32)
        model.learn(STEPS_A_ROUND, reset_num_timesteps=False, log_interval=None)  # type: ignore[arg-type]
        done += 1
        if done in snapshot_rounds:
            snapshots.append(_snapshot(model, moments))
        saves.save_when_due(progress_so_far)
        report(min(done * STEPS_A_ROUND, steps))
    env.close()
    return {name: torch.stack([snapshot[name] for snapshot in snapshots]) for name in snapshots[0]}


def _snapshot(model: PPO, moments: Any) -> dict[str, torch.Tensor]:
    hidden = model.policy.mlp_extractor.policy_net
    tensors = {"mean": torch.tensor(moments.mean), "scale": torch.tensor(np.sqrt(moments.var + 1e-8))}
    for index, layer in enumerate([hidden[0], hidden[2], model.policy.action_net]):
        tensors |= {f"{name}{index}": value.detach().clone() for name, value in layer.named_parameters()}
    return tensors
