"""Acting in a batch of environments: history, return-to-go and the user's units."""

import numpy as np
import torch
from torch import Tensor

from dpdt.data.windows import Windows
from dpdt.model.backbone import Memory
from dpdt.model.conditioning import Conditioning
from dpdt.model.policy import Policy

LAST_TOKEN = slice(-1, None)


class Actor:
    """Acts for `envs` environments of each task in `conditioning`; rows are ordered task by task.

    Exact, it recomputes the last K steps for each action. Cached, it keeps the window's keys and values and
    computes only the new tokens. Those hold their positions, so the window cannot slide: it grows to K
    steps and then restarts from its last quarter. Training covers every such length.
    """

    @torch.no_grad()
    def __init__(
        self,
        policy: Policy,
        conditioning: Conditioning,
        targets: Tensor,
        envs: int,
        *,
        cached: bool = False,
    ) -> None:
        self.policy, self.cached = policy, cached
        spec = policy.spec
        self._task_memory = policy.remember(conditioning)
        self._window_memory: Memory | None = None
        self._targets = targets.to(policy.device)[:, None].expand(-1, envs)
        self._to_go = self._targets.clone()
        shape = (len(targets), envs, spec.context)
        self._states = self._targets.new_zeros(*shape, spec.observation_dim)
        self._actions = self._targets.new_zeros(*shape, spec.action_dim)
        self._returns = self._targets.new_zeros(shape)
        # How many of each row's last steps are in its window.
        self._lengths = np.zeros(shape[:2], dtype=int)

    @property
    def rows(self) -> int:
        return self._lengths.size

    def restart(self, rows: np.ndarray) -> None:
        """Begin new episodes in some rows. The cache holds windows of one length, so it is given up."""
        self._lengths.reshape(-1)[rows] = 0
        self.cached = False

    @torch.no_grad()
    def act(self, observations: np.ndarray, rewards: np.ndarray | None = None) -> np.ndarray:
        """`rewards` followed the previous actions. Without them, the episode is taken to be on target."""
        self._record(observations, rewards)
        outputs = self._extend_window() if self.cached else self._recompute_window()
        actions = self.policy.scaling.to_user_units(outputs)
        self._actions[:, :, -1] = actions
        return actions.flatten(0, 1).cpu().numpy()

    def _record(self, observations: np.ndarray, rewards: np.ndarray | None) -> None:
        def batched(values: np.ndarray, like: Tensor) -> Tensor:
            return torch.tensor(values, dtype=like.dtype, device=like.device).view(like.shape)

        on_target = self._targets / self.policy.scaling.episode_steps
        earned = on_target if rewards is None else batched(rewards, self._to_go)
        is_first = batched(self._lengths == 0, self._to_go).bool()
        self._to_go = torch.where(is_first, self._targets, self._to_go - earned)
        self._states, self._actions, self._returns = (
            history.roll(-1, dims=2) for history in (self._states, self._actions, self._returns)
        )
        self._states[:, :, -1] = batched(observations, self._states[:, :, -1])
        self._returns[:, :, -1] = self._to_go
        self._lengths += 1

    def _tokens(self, steps: int) -> Tensor:
        history = Windows(self._states, self._actions, self._returns)
        return self.policy.tokens(history.map(lambda values: values[:, :, -steps:]))

    def _predict(self, tokens: Tensor, memory: Memory) -> Tensor:
        outputs, self._window_memory = self.policy.transform(tokens, memory, LAST_TOKEN)
        return self.policy.read_actions(outputs)[:, :, 0]

    def _recompute_window(self) -> Tensor:
        self._lengths = np.minimum(self._lengths, self.policy.spec.context)
        longest, *shorter = sorted(set(self._lengths.flat), reverse=True)
        actions = self._predict(self._tokens(longest), self._task_memory)
        for length in shorter:
            rows = torch.from_numpy(self._lengths == length).to(actions.device)
            actions[rows] = self._predict(self._tokens(length), self._task_memory)[rows]
        return actions

    def _extend_window(self) -> Tensor:
        spec = self.policy.spec
        if self._lengths.max() > spec.context:
            self._lengths[:] = spec.context // 4 + 1
            self._window_memory = None
        if self._window_memory is None:
            return self._predict(self._tokens(self._lengths.max()), self._task_memory)
        return self._predict(self._tokens(2)[:, :, -len(spec.layout) :], self._window_memory)
