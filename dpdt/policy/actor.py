"""The actor steps a policy in a batch of environments: input transforms, the network, then output transforms."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dpdt.data.memory import MEMORY, memory_size, next_memory
from dpdt.data.windows import Windows
from dpdt.errors import DpdtError
from dpdt.policy.backbone import Memory
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy
from dpdt.policy.spec import ModelSpec
from dpdt.policy.transforms import TOO_FAR, Step, apply, input_transforms, output_transforms

LAST_TOKEN = slice(-1, None)


@dataclass(frozen=True)
class ActionQueue:
    """Holds the weighted sum of the action chunks over each coming step, (rows, chunk, action), and the weights."""

    sums: Tensor
    counts: Tensor

    def adding(self, chunks: Tensor, due: Tensor, is_first: Tensor, spec: ModelSpec) -> "ActionQueue":
        """Returns the queue with new chunks in the `due` rows, which blend with the earlier chunks or fade them out."""
        rising = (torch.arange(1, spec.chunk + 1, device=chunks.device)[:, None] / (spec.fade + 1)).clamp(max=1)
        new = due[:, None, None] * rising
        old = ~is_first[:, None, None] * (torch.ones_like(new) if spec.blend else 1 - new)
        # A row that was refused may hold NaN.
        sums = torch.where(old > 0, old * self.sums, 0) + torch.where(new > 0, new * chunks, 0)
        return ActionQueue(sums, old * self.counts + new)

    @property
    def action(self) -> Tensor:
        return self.sums[:, 0] / self.counts[:, 0]

    def advanced(self) -> "ActionQueue":
        return ActionQueue(*(torch.nn.functional.pad(each[:, 1:], (0, 0, 0, 1)) for each in (self.sums, self.counts)))


class Actor:
    """Acts for `envs` environments of each task in `conditioning`; rows are ordered task by task.

    By default it recomputes the last K steps for each action. With `cached`, it keeps a KV cache and computes only the
    new tokens. Cached tokens hold their positions, so the window cannot slide: it grows to K steps and then restarts
    from its last quarter. Training covers every such length.

    A step that a transform refuses raises an error, and is not recorded. With `stops`, only the refused row ends: it
    gets NaN actions from then on, and `stopped` holds the cause.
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
        spec, self.rows = policy.spec, len(targets) * envs
        # The KV cache must see every step, and steps within an action chunk never reach the transformer.
        self.policy, self.cached = policy, cached and spec.execute == 1 and spec.heads > 0
        self.stops, self.stopped = stops, dict[int, str]()
        self._generator = torch.Generator().manual_seed(seed)
        self._task_memory = policy.remember(conditioning)
        self._window_memory: Memory | None = None
        self._targets = targets.to(policy.device).repeat_interleave(envs)
        self._by_task, zeros = (len(targets), envs), self._targets.new_zeros
        shapes = {**spec.sensed, "actions": [spec.action_dim], "returns": []}
        shapes |= {MEMORY: [memory_size(spec.observation_dim, spec.action_dim)]} if spec.memory else {}
        self._history = Windows(**{name: zeros(self.rows, spec.context, *row) for name, row in shapes.items()})
        # How many of each row's last steps are in its window.
        self._lengths = np.zeros(self.rows, dtype=int)
        self._steps_taken = np.zeros_like(self._lengths)
        self._queue = ActionQueue(zeros(self.rows, spec.chunk, spec.action_dim), zeros(self.rows, spec.chunk, 1))
        # The state and the action of the last recorded step.
        self._state, self._action = zeros(self.rows, spec.state_dim), zeros(self.rows, spec.action_dim)
        self.camera_memory: Tensor | None = None
        # The number of steps since the cameras were last seen, which is normally 1.
        self.elapsed = 1
        self.distance: Tensor | None = None

    @classmethod
    def of(cls, policy: Policy, rows: int = 1, *, seed: int = 0, stops: bool = True) -> "Actor":
        """Returns an actor with the policy's own prompt and target return."""
        return cls(policy, policy.conditioning(), policy.target_return[None], rows, seed=seed, stops=stops)

    def restart(self, rows: np.ndarray) -> None:
        """Begins new episodes in some rows. This turns off the KV cache, which needs windows of equal length."""
        self._lengths[rows] = self._steps_taken[rows] = 0
        self.camera_memory, self.distance = (
            None if kept is None else kept.index_fill(0, self._marked(rows), 0)
            for kept in (self.camera_memory, self.distance)
        )
        self.stopped = {row: cause for row, cause in self.stopped.items() if self._steps_taken[row]}
        self.cached = False

    @torch.no_grad()
    def switch(self, conditioning: Conditioning) -> None:
        """Continues with another prompt. This turns off the KV cache, which was computed with the old prompt."""
        self._task_memory, self.cached = self.policy.remember(conditioning), False

    @torch.no_grad()
    def act(self, observation: Mapping[str, np.ndarray] | np.ndarray, rewards: np.ndarray | None = None) -> np.ndarray:
        """Returns each row's action. `observation` holds columns by name, or side by side as a simulator gives them.

        `rewards` followed the previous actions. Without them, the episode is assumed to earn its target return evenly.
        """
        policy, is_first = self.policy, self._marked(self._steps_taken == 0)
        if isinstance(observation, Mapping):
            named = {name: torch.tensor(values, device=policy.device) for name, values in observation.items()}
        else:
            named = policy.spec.apart(self._targets.new_tensor(observation).view(self.rows, -1))
        step = Step(named, is_first, self._state, self._action, self.camera_memory, self.elapsed)
        self._refuse(apply(input_transforms(policy, has_images=isinstance(observation, Mapping)), step))

        before = self._history, self._lengths.copy(), self._window_memory
        self._record(step, rewards)
        queue = self._with_due_chunks(step)
        step.action = queue.action
        try:
            self._refuse(apply(output_transforms(policy), step))
        except DpdtError:
            self._history, self._lengths, self._window_memory = before
            raise
        self._history["actions"][:, -1] = step.action
        self._queue, self._state, self._action = queue.advanced(), step.state, step.action
        self.camera_memory, self.distance = step.camera_memory, step.distance
        self._steps_taken, self.elapsed = self._steps_taken + 1, 1
        actions = step.action.cpu().numpy().copy()
        actions[list(self.stopped)] = np.nan
        return actions

    @torch.no_grad()
    def planned(self, count: int) -> np.ndarray:
        """Returns the next actions without replanning, (count, rows, action). A chunk's last action is held."""
        queue, action, guard, actions = self._queue, self._action, self.policy.guard, []
        for _ in range(count):
            wanted = torch.where(queue.counts[:, 0] > 0, queue.action, action)
            action = guard.limited(wanted, action) if guard else wanted
            queue = queue.advanced()
            actions.append(action)
        return torch.stack(actions).cpu().numpy()

    def _refuse(self, step: Step) -> None:
        for row in set(np.flatnonzero(step.is_refused.cpu().numpy()).tolist()) - self.stopped.keys():
            cause = next(cause for cause, rows in step.faults.items() if rows[row])
            if not self.stops:
                size = f" (its largest value is {step.state[row].abs().max():.3g})" if cause == TOO_FAR else ""
                raise DpdtError(f"{f'in row {row}, ' if self.rows > 1 else ''}{cause}{size}")
            self.stopped[row] = cause

    def _marked(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows).to(self.policy.device)

    def _record(self, step: Step, rewards: np.ndarray | None) -> None:
        targets = self._targets
        earned = (
            targets / self.policy.scaling.episode_steps if rewards is None else targets.new_tensor(rewards).view(-1)
        )
        to_go = torch.where(step.is_first, targets, self._history["returns"][:, -1] - earned)
        latest = self.policy.spec.apart(step.state) | {"returns": to_go}
        if self.policy.spec.memory:
            change = latest["observations"] - self._history.observations[:, -1]
            memory = next_memory(self._history[MEMORY][:, -1], change, step.previous_action)
            latest[MEMORY] = torch.where(step.is_first[:, None], 0, memory)
        self._history = self._history.map(lambda values: values.roll(-1, dims=1))
        for name, values in latest.items():
            self._history[name][:, -1] = values
        self._lengths += 1

    def _with_due_chunks(self, step: Step) -> ActionQueue:
        spec = self.policy.spec
        if not (due := self._steps_taken % spec.execute == 0).any():
            return self._queue
        outputs = self._extend_window() if self.cached else self._recompute_window()
        chunks = self.policy.chunks(outputs, step.observation["observations"], step.previous)
        return self._queue.adding(chunks, self._marked(due), step.is_first, spec)

    def _tokens(self, steps: int) -> Tensor:
        return self.policy.tokens(self._history.map(lambda values: values[:, -steps:].unflatten(0, self._by_task)))

    def _predict(self, tokens: Tensor, memory: Memory) -> Tensor:
        outputs, self._window_memory = self.policy.transform(tokens, memory, LAST_TOKEN)
        features = self.policy.read_features(outputs)
        return self.policy.head.predict(features, self._generator)[:, :, 0].flatten(0, 1)

    def _recompute_window(self) -> Tensor:
        self._lengths = np.minimum(self._lengths, self.policy.spec.context)
        longest, *shorter = sorted(set(self._lengths), reverse=True)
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
