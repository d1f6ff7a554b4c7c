"""The one batched environment loop, for collection, adaptation and evaluation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dpdt.data.episodes import Episode

# Enough to keep the matrix products efficient; a Meta-World environment takes 25 MB.
EPISODES_A_BATCH = 50


class Envs(Protocol):
    horizon: int

    def reset(self, starts: Sequence[tuple[str, int]]) -> list[np.ndarray]: ...

    def step(self, actions: Sequence[np.ndarray | None]) -> list: ...


# From a batch of observations, and the rewards of the step before (None at first), to actions.
Act = Callable[[np.ndarray, np.ndarray | None], np.ndarray]


@dataclass(frozen=True)
class Rollout:
    episode: Episode
    total_reward: float
    success: bool | None


def roll_out(
    envs: Envs, starts: Sequence[tuple[str, int]], act: Act, on_step: Callable[[int], None] | None = None
) -> list[Rollout]:
    """One episode for each (task, seed).

    Finished episodes keep their row in the batch: a change of shape would change the rounding of the
    others, and one task's result would then depend on another's.
    """
    observations = np.array(envs.reset(starts), dtype=np.float32)
    count = len(starts)
    running, terminated = np.ones(count, dtype=bool), np.zeros(count, dtype=bool)
    lengths = np.zeros(count, dtype=int)
    successes: list[bool | None] = [None] * count
    seen, taken, earned = [], [], []
    rewards: np.ndarray | None = None
    for step in range(envs.horizon):
        actions = act(observations, rewards)
        seen.append(observations)
        taken.append(actions)
        outcomes = envs.step([action if live else None for action, live in zip(actions, running, strict=True)])
        observations, rewards = observations.copy(), np.zeros(count)
        for row in np.flatnonzero(running):
            observations[row], rewards[row], terminated[row], truncated, success = outcomes[row]
            if success is not None:
                successes[row] = successes[row] or success
            running[row] = not (terminated[row] or truncated)
            lengths[row] += 1
        earned.append(rewards)
        if on_step:
            on_step(step + 1)
        if not running.any():
            break
    states, controls, gains = (np.stack(steps, axis=1) for steps in (seen, taken, earned))
    return [
        Rollout(
            Episode(
                states[row, :n],
                controls[row, :n],
                gains[row, :n],
                terminated=bool(terminated[row]),
                final_observation=observations[row],
                success=successes[row],
            ),
            float(gains[row, :n].sum()),
            successes[row],
        )
        for row, n in enumerate(lengths)
    ]
