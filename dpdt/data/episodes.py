"""Episodes in memory: one at a time, or a task's laid end to end."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dpdt.errors import DpdtError
from dpdt.limits import DIMENSIONS, check_limit

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int
    from numpy.typing import ArrayLike


def finite_rows(field: str, values: ArrayLike) -> Float[np.ndarray, "steps dims"]:
    """`values` as float32 with one row a step, or an error that names the field."""
    try:
        with np.errstate(over="ignore"):
            rows = np.asarray(values, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise DpdtError(f"{field} must be numbers, the same count at every step") from error
    if rows.ndim == 1:
        rows = rows[:, None]
    if rows.ndim != 2 or rows.size == 0:
        raise DpdtError(f"{field} must hold one vector a step, not an array of shape {rows.shape}")
    check_limit(f"the width of {field}", rows.shape[1], DIMENSIONS)
    finite = np.isfinite(rows).all(axis=1)
    if not finite.all():
        raise DpdtError(f"{field} holds NaN or infinity at step {finite.argmin()}; repair or drop that episode")
    return rows


@dataclass(frozen=True, eq=False)
class Episode:
    """One row a step: the state seen, the action taken in it and, if known, the reward that followed.

    `terminated` says that the task itself ended the episode; otherwise it was cut short.
    """

    observations: Float[np.ndarray, "steps state"]
    actions: Float[np.ndarray, "steps action"]
    rewards: Float[np.ndarray, " steps"] | None = None
    terminated: bool = False

    def __post_init__(self) -> None:
        fields = {"observations": self.observations, "actions": self.actions}
        if self.rewards is not None:
            fields["rewards"] = self.rewards
        rows = {field: finite_rows(field, values) for field, values in fields.items()}
        if len({len(values) for values in rows.values()}) > 1:
            lengths = ", ".join(f"{len(values)} {field}" for field, values in rows.items())
            raise DpdtError(f"an episode has {lengths}; give each field one row a step")
        if "rewards" in rows:
            if rows["rewards"].shape[1] != 1:
                raise DpdtError(f"rewards must be one number a step, not {rows['rewards'].shape[1]}")
            rows["rewards"] = rows["rewards"][:, 0]
        for field, values in rows.items():
            object.__setattr__(self, field, values)

    def __len__(self) -> int:
        return len(self.actions)

    def is_held_out(self, fraction: float) -> bool:
        """Decided by content alone, so that new files never move an old episode across."""
        digest = hashlib.sha256(self.observations.tobytes() + self.actions.tobytes()).digest()
        return int.from_bytes(digest[:8]) / 2**64 < fraction


@dataclass(frozen=True, eq=False)
class Trajectories:
    """A task's episodes in flat arrays, as the store holds them."""

    observations: Float[np.ndarray, "steps state"]
    actions: Float[np.ndarray, "steps action"]
    rewards: Float[np.ndarray, " steps"] | None
    episode_ends: Int[np.ndarray, " episodes"]
    terminated: Bool[np.ndarray, " episodes"]

    @classmethod
    def of(cls, episodes: Iterable[Episode]) -> Trajectories:
        listed = list(episodes)
        rewards = [episode.rewards for episode in listed if episode.rewards is not None]
        return cls(
            np.concatenate([episode.observations for episode in listed]),
            np.concatenate([episode.actions for episode in listed]),
            np.concatenate(rewards) if len(rewards) == len(listed) else None,
            np.cumsum([len(episode) for episode in listed], dtype=np.int64),
            np.array([episode.terminated for episode in listed], dtype=bool),
        )

    @property
    def episode_starts(self) -> Int[np.ndarray, " episodes"]:
        return np.concatenate([[0], self.episode_ends[:-1]])

    @property
    def returns(self) -> Float[np.ndarray, " episodes"] | None:
        if self.rewards is None:
            return None
        return np.add.reduceat(self.rewards, self.episode_starts, dtype=np.float64)

    def __len__(self) -> int:
        return len(self.episode_ends)

    def __iter__(self) -> Iterator[Episode]:
        for start, end, terminated in zip(self.episode_starts, self.episode_ends, self.terminated, strict=True):
            rewards = None if self.rewards is None else self.rewards[start:end]
            yield Episode(self.observations[start:end], self.actions[start:end], rewards, bool(terminated))
