"""Holds episodes in memory, either singly or as a task's episodes laid end to end."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dpdt.data.columns import COLUMNS, CORE, MARKS, RESERVED
from dpdt.data.frames import Frames
from dpdt.errors import DpdtError
from dpdt.plugins import NAME

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int
    from numpy.typing import ArrayLike


def finite_rows(name: str, values: ArrayLike) -> Float[np.ndarray, "steps dims"]:
    """Returns `values` as float32 with one row per step, or raises an error that names the field."""
    try:
        with np.errstate(over="ignore"):
            rows = np.asarray(values, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise DpdtError(f"{name} must be numbers, the same count at every step") from error
    if rows.ndim == 1:
        rows = rows[:, None]
    if rows.ndim != 2 or rows.size == 0:
        raise DpdtError(f"{name} must hold one vector a step, not an array of shape {rows.shape}")
    finite = np.isfinite(rows).all(axis=1)
    if not finite.all():
        raise DpdtError(f"{name} holds NaN or infinity at step {finite.argmin()}; repair or drop that episode")
    return rows


def _checked_column(name: str, values: ArrayLike) -> np.ndarray:
    if name in RESERVED or not re.fullmatch(NAME, str(name)):
        raise DpdtError(f"a column cannot be named {name!r}; choose other lower-case letters, digits and underscores")
    rows = finite_rows(name, values)
    if COLUMNS[name].vector if name in COLUMNS else np.ndim(values) > 1:
        return rows
    if rows.shape[1] != 1:
        raise DpdtError(f"{name} must be one number a step, not {rows.shape[1]}")
    return rows[:, 0]


def _checked_frames(name: str, frames: Any, steps: int) -> Frames:
    if name == "state" or not re.fullmatch(NAME, str(name)):
        raise DpdtError(f"a camera cannot be named {name!r}; choose other lower-case letters, digits and underscores")
    if len(frames) != steps:
        raise DpdtError(f"the camera {name} has {len(frames):,} frames for {steps:,} steps; give one a step")
    return Frames.of(name, frames)


def as_fields(columns: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Returns the arguments of `Episode` that hold these columns."""
    extras = {name: values for name, values in columns.items() if name not in CORE}
    return {name: columns.get(name) for name in CORE} | {"extras": extras}


@dataclass(frozen=True, eq=False)
class Episode:
    """Holds one row per step: the state seen, the action taken in it and, if known, the reward that followed.

    `terminated` says that the task itself ended the episode; otherwise it was cut short.
    """

    observations: Float[np.ndarray, "steps state"]
    actions: Float[np.ndarray, "steps action"]
    rewards: Float[np.ndarray, " steps"] | None = None
    terminated: bool = False
    # The state after the last action.
    final_observation: Float[np.ndarray, " state"] | None = None
    # Further columns, by name.
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)
    # What its source calls it, where that is a whole number.
    number: int | None = None
    # By camera, an image a step: an array of (steps, height, width, 3), which becomes `Frames`.
    images: Mapping[str, Any] = field(default_factory=dict)
    # Whether it did its task; None where that is unknown.
    success: bool | None = None
    # Whether the actions were given as integers, which marks them as discrete.
    has_integer_actions: bool = field(default=False, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.success is not None:
            if np.ndim(self.success) or self.success not in (0, 1):
                raise DpdtError(f"success must be True, False or None for the whole episode, not {self.success!r:.40}")
            object.__setattr__(self, "success", bool(self.success))
        if core := set(CORE) & set(self.extras):
            raise DpdtError(f"{min(core)} is an argument of its own, and cannot be among the extras")
        columns = {name: _checked_column(name, values) for name, values in self.columns.items()}
        if "success" in columns:
            # Given a step at a time. The steps are kept only for a plugin that declares the column.
            marks = columns["success"] if "success" in COLUMNS else columns.pop("success")
            object.__setattr__(self, "success", bool(marks.max() >= 0.5) if self.success is None else self.success)
        for name in ("observations", "actions"):
            if name not in columns:
                raise DpdtError(f"an episode needs {name}")
        if len({len(values) for values in columns.values()}) > 1:
            lengths = ", ".join(f"{len(values)} {name}" for name, values in columns.items())
            raise DpdtError(f"an episode has {lengths}; give each field one row a step")
        if columns.get("clean_actions", columns["actions"]).shape != columns["actions"].shape:
            raise DpdtError("clean_actions must be as wide as actions")
        object.__setattr__(self, "has_integer_actions", np.asarray(self.actions).dtype.kind in "biu")
        for name in CORE:
            object.__setattr__(self, name, columns.pop(name, None))
        object.__setattr__(self, "extras", dict(sorted(columns.items())))
        images = {name: _checked_frames(name, frames, len(self)) for name, frames in sorted(self.images.items())}
        object.__setattr__(self, "images", images)
        if self.final_observation is not None:
            final = finite_rows("the final observation", self.final_observation).ravel()
            if final.shape != self.observations.shape[1:]:
                raise DpdtError(f"the final observation has {len(final)} values, not {self.observations.shape[1]}")
            object.__setattr__(self, "final_observation", final)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {name: values for name in CORE if (values := getattr(self, name)) is not None} | dict(self.extras)

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def memory(self) -> int:
        """Returns its size in bytes. The constant stands for the Python objects, which outweigh a short episode."""
        return sum(values.nbytes for values in self.columns.values()) + 1000

    def part(self, start: int, stop: int) -> Episode:
        """Returns the steps from `start` to `stop`. A part that ends early is truncated, with no final observation."""
        return replace(
            self,
            **as_fields({name: values[start:stop] for name, values in self.columns.items()}),
            terminated=self.terminated and stop == len(self),
            final_observation=self.final_observation if stop == len(self) else None,
            images={name: frames[start:stop] for name, frames in self.images.items()},
        )

    def digest(self) -> bytes:
        return hashlib.sha256(self.observations.tobytes() + self.actions.tobytes()).digest()


@dataclass(frozen=True, eq=False)
class Trajectories:
    """Holds a task's episodes in flat arrays, as the store does."""

    columns: Mapping[str, np.ndarray]
    episode_ends: Int[np.ndarray, " episodes"]
    terminated: Bool[np.ndarray, " episodes"]
    # These are NaN and -1 respectively where an episode has none.
    final_observations: Float[np.ndarray, "episodes state"]
    episode_numbers: Int[np.ndarray, " episodes"]
    # By camera, each episode's images.
    images: Mapping[str, Sequence[Frames]] = field(default_factory=dict)
    # 1, 0, or -1 where the outcome is unknown.
    success: Int[np.ndarray, " episodes"] = field(default_factory=lambda: np.empty(0, np.int8))

    def __post_init__(self) -> None:
        if not len(self.success):
            object.__setattr__(self, "success", np.full(len(self), -1, np.int8))

    @classmethod
    def of(cls, episodes: Iterable[Episode]) -> Trajectories:
        """Concatenates the columns that all the episodes have. Missing `MARKS` are filled with zeros."""
        listed = list(episodes)
        each = [episode.columns for episode in listed]
        for mark in MARKS:
            for columns in each if any(mark in columns for columns in each) else ():
                columns.setdefault(mark, np.zeros(len(columns["actions"]), np.float32))
        shared = [name for name in each[0] if all(name in columns for columns in each)]
        unknown = np.full_like(listed[0].observations[0], np.nan)
        return cls(
            {name: np.concatenate([columns[name] for columns in each]) for name in shared},
            np.cumsum([len(episode) for episode in listed], dtype=np.int64),
            np.array([episode.terminated for episode in listed], dtype=bool),
            np.stack([unknown if e.final_observation is None else e.final_observation for e in listed]),
            np.array([-1 if episode.number is None else episode.number for episode in listed], dtype=np.int64),
            {n: [e.images[n] for e in listed] for n in listed[0].images if all(n in e.images for e in listed)},
            np.array([-1 if episode.success is None else episode.success for episode in listed], dtype=np.int8),
        )

    @property
    def observations(self) -> Float[np.ndarray, "steps state"]:
        return self.columns["observations"]

    @property
    def actions(self) -> Float[np.ndarray, "steps action"]:
        return self.columns["actions"]

    @property
    def rewards(self) -> Float[np.ndarray, " steps"] | None:
        return self.columns.get("rewards")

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
        return iter(self._episodes)

    @cached_property
    def _episodes(self) -> list[Episode]:
        """Returns views of the arrays. They are kept, since building an episode checks all its values."""
        return list(self._cut())

    def _cut(self) -> Iterator[Episode]:
        for index, (start, end) in enumerate(zip(self.episode_starts, self.episode_ends, strict=True)):
            final, number = self.final_observations[index], int(self.episode_numbers[index])
            yield Episode(
                **as_fields({name: values[start:end] for name, values in self.columns.items()}),
                terminated=bool(self.terminated[index]),
                final_observation=None if np.isnan(final[0]) else final,
                number=None if number < 0 else number,
                images={name: frames[index] for name, frames in self.images.items()},
                success=None if self.success[index] < 0 else bool(self.success[index]),
            )


def joined_ends(tasks: Sequence[Trajectories]) -> np.ndarray:
    """Returns the episodes' ends when the tasks are laid end to end."""
    return np.concatenate([task.episode_ends - task.episode_starts for task in tasks]).cumsum()
