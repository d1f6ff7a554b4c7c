"""Holds the one batched environment loop, which collection, adaptation and evaluation share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dpdt.data.episodes import Episode


class Envs(Protocol):
    horizon: int
    # The most episodes to play at once.
    batch: int

    def reset(self, starts: Sequence[tuple[str, int]]) -> list[np.ndarray]: ...

    def step(self, actions: Sequence[np.ndarray | None]) -> list: ...


# Maps a batch of observations to actions. It gets no reward, since a robot has none. NaN means that the guard refused.
Act = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Rollout:
    episode: Episode
    total_reward: float
    success: bool | None
    # Whether the guard refused a step. The robot then gets zero actions to the end, so stopping cannot spare it a cost.
    stopped: bool = False
    # Why it refused, where that is known.
    cause: str = ""


def roll_out(
    envs: Envs,
    starts: Sequence[tuple[str, int]],
    act: Act,
    on_step: Callable[[int], None] | None = None,
    on_rewards: Callable[[np.ndarray], None] | None = None,
) -> list[Rollout]:
    """Plays one episode for each (task, seed).

    Finished episodes keep their row in the batch: a change of shape would change the rounding of the
    others, and one task's result would then depend on another's.
    """
    observations = np.array(envs.reset(starts), dtype=np.float32)
    count = len(starts)
    running, (terminated, stopped) = np.ones(count, dtype=bool), np.zeros((2, count), dtype=bool)
    lengths = np.zeros(count, dtype=int)
    successes: list[bool | None] = [None] * count
    seen, taken, earned = [], [], []
    for step in range(envs.horizon):
        actions = act(observations)
        stopped |= running & np.isnan(actions).any(axis=1)
        actions = np.nan_to_num(actions)
        # A refused observation may itself be NaN, which no episode can hold.
        observations = np.nan_to_num(observations, posinf=0, neginf=0)
        seen.append(observations)
        taken.append(actions)
        outcomes = envs.step([action if live else None for action, live in zip(actions, running, strict=True)])
        observations, rewards = observations.copy(), np.zeros(count)
        for row in np.flatnonzero(running):
            observations[row], rewards[row], terminated[row], truncated, success = outcomes[row]
            if success is not None:
                successes[row] = successes[row] or (success and not stopped[row])
            running[row] = not (terminated[row] or truncated)
            lengths[row] += 1
        earned.append(rewards)
        if on_rewards:
            on_rewards(rewards)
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
                final_observation=observations[row] if np.isfinite(observations[row]).all() else None,
                success=successes[row],
            ),
            float(gains[row, :n].sum()),
            successes[row],
            bool(stopped[row]),
        )
        for row, n in enumerate(lengths)
    ]


def figures_of(rollouts: Sequence[Rollout]) -> dict[str, list[float]]:
    """Returns each episode's success, if any has one, and its return. A simulator may report only the successes."""
    has_success = any(each.success is not None for each in rollouts)
    success = {"success": [float(bool(each.success)) for each in rollouts]} if has_success else {}
    return success | {"return": [each.total_reward for each in rollouts]}
