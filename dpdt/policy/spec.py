"""The spec gives the shape of a policy and the order of its tokens."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from dpdt.data.columns import PIXELS, SIGHT
from dpdt.data.robot import Action
from dpdt.data.rotations import Rotations
from dpdt.errors import DpdtError


@dataclass(frozen=True)
class ModelSpec:
    observation_dim: int = 1
    action_dim: int = 1
    blocks: int = 2
    heads: int = 12
    width: int = 768
    context: int = 2
    # The longest prefix that the position table must hold.
    prefix_len: int = 0
    # Hidden units of the state encoder and the action head; 0 makes them linear.
    io_hidden: int = 256
    returns: bool = True
    past_actions: bool = False
    head: str = "mean_squared"
    # An action chunk is predicted every `execute` steps, and replaces the previous chunk or blends with it.
    chunk: int = 1
    execute: int = 1
    blend: bool = False
    # The number of steps over which a new chunk fades in.
    fade: int = 0
    relative_actions: bool = False
    state_change: bool = False
    memory: bool = False
    # False where the backbone is a `StepNetwork`, which needs no input or output layers.
    embeds: bool = True
    # The scale of the noise that `denoising` samples from. Below 1, it keeps to the commoner modes.
    temperature: float = 0.5
    # Each action dimension's description, from `Robot`. A checkpoint before format 4 has none.
    actions: Sequence[Action] = ()
    # The state's rotations, as in `Rotations`. The scaling turns the angles into radians.
    angle_dims: Sequence[int] = ()
    arcs: Sequence[tuple[int, float, float]] = ()
    quaternions: Sequence[tuple[int, Sequence[float]]] = ()
    # Only checkpoints of format 2 set these two, which format_2.py reads.
    fourier_features: int = 0
    object_pose: Sequence[int] = ()
    # The shape of a row of each sensed column besides the observations.
    sensors: Mapping[str, Sequence[int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "actions", tuple(Action(**a) if isinstance(a, dict) else a for a in self.actions))

    @property
    def can_average(self) -> bool:
        """Says whether the mean of two actions is valid, which it may not be for switches, angles or quaternions."""
        return not any(action.levels or action.usual for action in self.actions)

    @property
    def sensed(self) -> dict[str, Sequence[int]]:
        return {"observations": [self.observation_dim], **self.sensors}

    @property
    def rotations(self) -> Rotations:
        return Rotations([(dim, math.tau) for dim in self.angle_dims], self.arcs, self.quaternions)

    @property
    def choices(self) -> dict[int, Sequence[float]]:
        """Maps each discrete action dimension to its values."""
        return {dim: action.levels for dim, action in enumerate(self.actions) if action.kind == "discrete"}

    @property
    def integral_dims(self) -> list[int]:
        """Returns the actions that are predicted as an offset from an `IntegralLaw`, which needs the state's change."""
        is_able = self.relative_actions and self.state_change and self.context > 1
        return [dim for dim, action in enumerate(self.actions) if is_able and action.kind == "integral"]

    @property
    def is_discrete(self) -> bool:
        return len(self.choices) == self.action_dim

    @property
    def encoded_dim(self) -> int:
        """Returns the size of one encoded action, which has a score for each choice of a discrete dimension."""
        return self.action_dim + sum(map(len, self.choices.values()))

    @property
    def output_dim(self) -> int:
        """Returns the number of values that a head predicts."""
        return self.chunk * self.encoded_dim

    @property
    def state_dim(self) -> int:
        """Returns the number of values that the state token reads, over all sensed columns."""
        return sum(math.prod(shape) for shape in self.sensed.values())

    @property
    def cameras(self) -> dict[str, str]:
        """Maps each column of image features to its camera."""
        return {name: name.partition("_")[2] for name in self.sensors if name.startswith((SIGHT, PIXELS))}

    @property
    def numeric_dims(self) -> list[int]:
        """Returns the dimensions of a whole state that do not come from a camera."""
        names = [name for name, shape in self.sensed.items() for _ in range(math.prod(shape))]
        return np.flatnonzero(~np.isin(names, list(self.cameras))).tolist()

    def side_by_side(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Joins rows of the sensed columns into whole states."""
        for name, shape in self.sensed.items():
            if name not in columns:
                raise DpdtError(f"the policy also senses the column {name}, which is not given")
            if columns[name][0].size != math.prod(shape):
                what = "state" if name == "observations" else name
                raise DpdtError(
                    f"the policy takes rows of {math.prod(shape)} {what} values, not {columns[name][0].size}"
                )
        return np.column_stack([columns[name] for name in self.sensed]) if self.sensors else columns["observations"]

    def apart(self, states: Tensor) -> dict[str, Tensor]:
        """Splits whole states into their columns."""
        parts = states.split([math.prod(shape) for shape in self.sensed.values()], dim=-1)
        return {name: p if shape else p[..., 0] for (name, shape), p in zip(self.sensed.items(), parts, strict=True)}

    @property
    def layout(self) -> tuple[str, ...]:
        """Names a step's tokens, except those that are always blank. For export, no name is a Python keyword."""
        return ("to_go",) * self.returns + ("state",) + ("action",) * self.past_actions

    @property
    def positions(self) -> int:
        return self.prefix_len + self.context * len(self.layout)
