"""Acting in a batch of environments: history, return-to-go and the user's units."""

import numpy as np
import torch
from torch import Tensor

from dpdt.data.windows import Windows
from dpdt.errors import DpdtError
from dpdt.policy.action_queue import ActionQueue
from dpdt.policy.backbone import Memory
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy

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
        seed: int = 0,
        stops: bool = False,
    ) -> None:
        spec = policy.spec
        # With `stops`, a refused row gets NaN actions from then on, and this says why.
        self.stops, self.stopped = stops, dict[int, str]()
        # The cache must see every step, and steps within a chunk never reach the transformer.
        self.policy, self.cached = policy, cached and spec.execute == 1
        self._generator = torch.Generator().manual_seed(seed)
        self._task_memory = policy.remember(conditioning)
        self._window_memory: Memory | None = None
        self._targets = targets.to(policy.device)[:, None].expand(-1, envs)
        shapes = {**spec.sensed, "actions": [spec.action_dim], "returns": []}
        self._history = Windows(
            **{name: self._targets.new_zeros(len(targets), envs, spec.context, *row) for name, row in shapes.items()}
        )
        # How many of each row's last steps are in its window.
        self._lengths = np.zeros((len(targets), envs), dtype=int)
        self._steps_taken = np.zeros_like(self._lengths)
        self._agenda = ActionQueue.empty(self._targets, spec.chunk, spec.action_dim)
        self._previous = self._targets.new_zeros(*self._lengths.shape, spec.action_dim)

    @property
    def rows(self) -> int:
        return self._lengths.size

    def restart(self, rows: np.ndarray) -> None:
        """Begin new episodes in some rows. The cache holds windows of one length, so it is given up."""
        self._lengths.reshape(-1)[rows] = self._steps_taken.reshape(-1)[rows] = 0
        self.cached = False

    @torch.no_grad()
    def act(self, states: np.ndarray, rewards: np.ndarray | None = None) -> np.ndarray:
        """`states` holds the sensed columns side by side, and `rewards` followed the previous actions.

        Without rewards, the episode is taken to be on target.
        """
        before = self._history, self._lengths.copy(), self._window_memory
        self._record(states, rewards)
        seen, is_first = self._history.observations[:, :, -1], self._marked(self._steps_taken == 0)
        agenda = self._with_due_chunks(seen, is_first)
        actions = self.policy.guarded(agenda.action, self._previous, is_first[..., None], seen)
        self._history["actions"][:, :, -1] = actions
        chosen = actions.flatten(0, 1).cpu().numpy()
        if self.stops:
            refused = np.flatnonzero(~np.isfinite(chosen).all(1)).tolist()
            self.stopped = dict.fromkeys(refused, "the policy has no finite action") | self.stopped
            chosen = np.where(np.isin(range(self.rows), list(self.stopped))[:, None], np.nan, chosen)
        elif not np.isfinite(chosen).all():
            self._history, self._lengths, self._window_memory = before
            raise DpdtError(
                f"the policy has no finite action for a state whose largest value is {np.abs(states).max():.3g}; "
                "check the state and its units (the step was not recorded)"
            )
        self._agenda, self._previous = agenda.advanced(), actions.clone()
        self._steps_taken += 1
        return chosen

    def _marked(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows).to(self.policy.device)

    def _with_due_chunks(self, observations: Tensor, is_first: Tensor) -> ActionQueue:
        spec = self.policy.spec
        if not (due := self._steps_taken % spec.execute == 0).any():
            return self._agenda
        chunks = self.policy.chunks(self._extend_window() if self.cached else self._recompute_window(), observations)
        return self._agenda.adding(chunks, self._marked(due), is_first if spec.blend else self._marked(due))

    def _record(self, states: np.ndarray, rewards: np.ndarray | None) -> None:
        def batched(values: np.ndarray, *row: int) -> Tensor:
            return self._targets.new_tensor(values).view(*self._lengths.shape, *row)

        earned = self._targets / self.policy.scaling.episode_steps if rewards is None else batched(rewards)
        is_first = batched(self._lengths == 0).bool()
        to_go = torch.where(is_first, self._targets, self._history["returns"][:, :, -1] - earned)
        self._history = self._history.map(lambda values: values.roll(-1, dims=2))
        for name, values in (self.policy.spec.apart(batched(states, -1)) | {"returns": to_go}).items():
            self._history[name][:, :, -1] = values
        self._lengths += 1

    def _tokens(self, steps: int) -> Tensor:
        return self.policy.tokens(self._history.map(lambda values: values[:, :, -steps:]))

    def _predict(self, tokens: Tensor, memory: Memory) -> Tensor:
        outputs, self._window_memory = self.policy.transform(tokens, memory, LAST_TOKEN)
        return self.policy.read_actions(outputs, self._generator)[:, :, 0]

    def _recompute_window(self) -> Tensor:
        self._lengths = np.minimum(self._lengths, self.policy.spec.context)
        longest, *shorter = sorted(set(self._lengths.flat), reverse=True)
        actions = self._predict(self._tokens(longest), self._task_memory)
        for length in shorter:
            rows = self._marked(self._lengths == length)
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
