"""stable-baselines3's PPO, with the actor and the critic learning on a core each. The result is the same to the bit."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.type_aliases import RolloutBufferSamples

CLIP_RANGE = 0.2


class TwoCorePPO(PPO):
    """For separate networks, and no entropy bonus."""

    def _update_info_buffer(self, infos: Any, dones: Any = None) -> None:
        """Nothing reads it."""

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
