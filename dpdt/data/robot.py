"""Describes the robot, in one place: the kind of each action and state dimension.

The user's settings come first, then the format's metadata and the names, and only then the data. A kind decides how
the network sees a value, how it is resampled and what the guard limits. It never changes a recorded action.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from dpdt.data.episodes import Trajectories, joined_ends
from dpdt.data.poses import Steps, are_speeds, are_velocities, integrating, setpoints
from dpdt.data.rotations import Rotations, circular_mean, find_quaternions, find_rotations, full_turn, wrapped
from dpdt.data.sampling import sampled
from dpdt.errors import DpdtError, nearest_choice
from dpdt.limits import DIMENSIONS

# A position is a target, and an angle one that wraps around. A delta adds up over steps. A velocity and a force, such
# as a torque or a throttle, are held during a step. A switch takes only a few values. A discrete action is one of
# several choices, whose numbers have no order. An integral action is a controller's output that builds up for as long
# as an error lasts, as a PI controller's does.
ACTION_KINDS = ("position", "angle", "quaternion", "delta", "velocity", "force", "switch", "discrete", "integral")
STATE_KINDS = ("number", "angle")
# The words in a name that give its kind away. The first kind that fits is taken.
NAMED_KINDS = {
    "delta": r"delta|displacement|d[xyz]|d(roll|pitch|yaw)",
    "velocity": r"vel|velocity|speed|v[xyz]",
    "force": r"torque|effort|force|thrust|throttle",
    "quaternion": r"quat|quaternion|q[wxyz]",
}
MOST_LEVELS = 5
# Integer actions that span less than this are discrete; servo ticks and PWM values span more.
DISCRETE_SPAN = 64
# In a store's provenance: whether any of its files held the actions as integers.
INTEGER_ACTIONS = "integer_actions"


@dataclass(frozen=True)
class Action:
    kind: str = "force"
    # A position's pose is `gain * state[dim] + offset`. With no such dimension in the state, `dim` is None.
    dim: int | None = None
    gain: float = 1.0
    offset: float = 0.0
    # An angle's full turn, and the middle of the turn that it is recorded in.
    turn: float = 0.0
    middle: float = 0.0
    # The values that it takes, if they are few.
    levels: Sequence[float] = ()
    # An angle's mean; or in the first dimension of a quaternion, its usual four values.
    usual: Sequence[float] = ()
    # Whether a discrete action is held for a while, as a person holds a key.
    is_held: bool = False

    def __post_init__(self) -> None:
        # One form of each value, whether or not it has been through JSON.
        for name in ("gain", "offset", "turn", "middle"):
            object.__setattr__(self, name, float(getattr(self, name)))
        object.__setattr__(self, "levels", tuple(self.levels))
        object.__setattr__(self, "usual", tuple(self.usual))

    @property
    def is_position(self) -> bool:
        return self.kind in ("position", "angle")


@dataclass(frozen=True)
class Kinds:
    """Holds the stated kinds of dimensions, each as `PATTERN:KIND`. The last entry that matches a dimension wins."""

    states: Sequence[str] = ()
    actions: Sequence[str] = ()

    def __or__(self, later: "Kinds") -> "Kinds":
        return Kinds([*self.states, *later.states], [*self.actions, *later.actions])

    def of_actions(self, names: Sequence[str]) -> dict[int, str]:
        return _stated(names, self.actions, ACTION_KINDS, "action_kinds")


NOTHING_STATED = Kinds()


@dataclass(frozen=True)
class Robot:
    actions: Sequence[Action] = ()
    # The angles and quaternions in the state.
    rotations: Rotations = field(default_factory=Rotations)

    @property
    def integrates(self) -> bool:
        return any(action.kind == "integral" for action in self.actions)

    def without(self, hidden_dims: Sequence[int]) -> "Robot":
        """Returns the description for a policy that may not read these dimensions of the state."""
        seen = Rotations(
            [each for each in self.rotations.circles if each[0] not in hidden_dims],
            [each for each in self.rotations.arcs if each[0] not in hidden_dims],
            [each for each in self.rotations.quaternions if set(hidden_dims).isdisjoint(range(each[0], each[0] + 4))],
        )
        blind = [replace(a, dim=None, gain=1, offset=0) if a.dim in hidden_dims else a for a in self.actions]
        return Robot(blind, seen)

    def in_words(self, state_names: Sequence[str], action_names: Sequence[str]) -> list[str]:
        kinds: dict[str, list[str]] = {}
        for name, action in zip(action_names, self.actions, strict=True):
            kinds.setdefault(action.kind, []).append(name)
        states = {
            "angle": sorted(self.rotations.turns),
            "quaternion": [first for first, _ in self.rotations.quaternions],
        }
        lines = ["the actions' kinds are " + "; ".join(f"{kind}: {', '.join(each)}" for kind, each in kinds.items())]
        if found := [f"{kind}: {', '.join(state_names[d] for d in dims)}" for kind, dims in states.items() if dims]:
            lines.append("the state's rotations are " + "; ".join(found))
        return lines


def pose_matrix(actions: Sequence[Action], state_dim: int) -> np.ndarray:
    """Returns a (state, action) matrix: `states @ matrix` is the pose of each position action in the state's units."""
    matrix = np.zeros((state_dim, len(actions)), np.float32)
    for index, action in enumerate(actions):
        if action.dim is not None and (action.gain, action.offset) == (1, 0):
            matrix[action.dim, index] = 1
    return matrix


def _stated(names: Sequence[str], entries: Sequence[str], kinds: Sequence[str], key: str) -> dict[int, str]:
    """Returns the kind of each dimension that its name or an entry states.

    An entry's pattern matches a name or the name's last words. A pattern with no letter matches the index, from 0.
    """
    stated = {}
    for dim, name in enumerate(names):
        words = re.split(r"[^a-z]+", name.lower())
        named = (kind for kind, usual in NAMED_KINDS.items() if any(re.fullmatch(usual, word) for word in words))
        if (kind := next(named, "")) in kinds:
            stated[dim] = kind
    for entry in entries:
        pattern, _, kind = (part.strip() for part in entry.lower().rpartition(":"))
        if kind not in kinds or not pattern:
            raise DpdtError(
                f"{key} takes entries such as NAME:{kinds[0]}, not {entry!r}; {nearest_choice(kind, kinds)}"
            )
        keys = names if any(map(str.isalpha, pattern)) else map(str, range(len(names)))
        fits = [
            d for d, key in enumerate(keys) if any(fnmatchcase(key.lower(), f + pattern) for f in ("", "*[!a-z0-9]"))
        ]
        if not fits:
            raise DpdtError(f"{key} names no dimension with {pattern!r}; {nearest_choice(pattern, names)}")
        stated |= dict.fromkeys(fits, kind)
    return stated


def kinds_in(stated: Mapping[str, Any], actions: Sequence[np.ndarray]) -> Kinds:
    """Returns the kinds that a provenance states: by the files' metadata, an integer type, or the reading options."""
    values, options = np.concatenate(actions) if stated.get(INTEGER_ACTIONS) else None, stated.get("options", {})
    are_choices = values is not None and not (values % 1).any() and np.ptp(values) < DISCRETE_SPAN
    of_files = [*stated.get("action_kinds", ()), *(["*:discrete"] if are_choices else [])]
    return Kinds(options.get("state_kinds", ()), [*of_files, *options.get("action_kinds", ())])


def _rotations(tasks: Sequence[Trajectories], states: np.ndarray, stated: dict[int, str]) -> Rotations:
    found = find_rotations(tasks, list(stated))
    angles = [(dim, full_turn(states[:, dim])) for dim, kind in stated.items() if kind == "angle"]
    return replace(found, circles=[*found.circles, *angles])


def _unwound(steps: Steps, turns: dict[int, float], rotations: Rotations) -> Steps:
    """Unwraps the angles, so that a commanded angle and its pose can be compared like any other numbers."""
    states, actions = steps.states.copy(), steps.actions.copy()
    for dim, turn in rotations.turns.items():
        states[:, dim] = np.concatenate([np.unwrap(each, period=turn) for each in steps.episodes(states[:, dim])])
    for index, turn in turns.items():
        gaps = wrapped(actions[:, index, None] - states, turn)
        nearest = np.abs(gaps).mean(0).argmin()
        actions[:, index] = states[:, nearest] + gaps[:, nearest]
    return replace(steps, states=states, actions=actions)


def _is_delta(steps: Steps, index: int) -> bool:
    """Returns whether a position changes by about this action at each step. If a velocity does, it is a force."""
    actions = steps.actions[steps.rows, index, None]
    dims = np.flatnonzero(np.square(steps.changes - actions).sum(0) < np.square(actions).sum() / 4)
    return bool(len(dims)) and not are_velocities(steps, dims).all()


def _action(
    steps: Steps, index: int, values: np.ndarray, ends: np.ndarray, stated: str | None, found: Action
) -> Action:
    """Describes the action with these `values`. `found` holds the default kind, and any pose or turn in the data."""
    levels = np.unique(values)
    # A value that only differs between episodes, such as each task's speed, may take others on a new task.
    has_levels = len(levels) <= MOST_LEVELS and np.delete(np.diff(values), ends[:-1] - 1).any()
    shown = {
        "angle": found.turn,
        "delta": _is_delta(steps, index),
        # A controller's output may follow the value that it regulates as closely as a commanded position does.
        "position": found.dim is not None and not has_levels and found.kind != "integral",
        "switch": has_levels,
    }
    kind = stated or next((kind for kind, fits in shown.items() if fits), found.kind)
    if kind == "angle":
        usual = [circular_mean(values, found.turn)]
        return replace(found, kind=kind, middle=float(levels[0] + levels[-1]) / 2, usual=usual)
    if kind == "discrete":
        if (levels % 1).any() or len(levels) > DIMENSIONS:
            raise DpdtError(f"action {index} is discrete, so it must take at most {DIMENSIONS:,} whole numbers")
        return Action(kind, levels=levels.tolist(), is_held=bool(steps.are_held[index]))
    if kind == "position":
        return replace(found, kind=kind, turn=0)
    is_few = len(levels) <= MOST_LEVELS if kind == "switch" else kind == "delta" and has_levels
    return Action(kind, levels=levels.tolist() if is_few else (), usual=found.usual)


def describe(
    tasks: Sequence[Trajectories],
    state_names: Sequence[str] = (),
    action_names: Sequence[str] = (),
    kinds: Kinds = NOTHING_STATED,
) -> Robot:
    # A rare level must be known, so the labels are all read.
    labels, ends = [task.columns.get("clean_actions", task.actions) for task in tasks], joined_ends(tasks)
    steps = Steps.of(tasks := sampled(tasks))
    rotations = _rotations(tasks, steps.states, _stated(state_names, kinds.states, STATE_KINDS, "state_kinds"))
    stated = kinds.of_actions(action_names)
    # Small turns beside a gripper of -1 or 1 have unit length too, so the data alone never makes actions a quaternion.
    quaternions = {
        first: usual
        for first, usual in find_quaternions(steps.actions)
        if all(stated.get(first + n) == "quaternion" for n in range(4))
    }
    # A quaternion that keeps its sign is treated as four ordinary positions.
    stated = {d: k for d, k in stated.items() if k != "quaternion" or any(0 <= d - first < 4 for first in quaternions)}
    turns = find_rotations(tasks, list(stated), "actions", quaternions=False).turns
    turns |= {dim: full_turn(steps.actions[:, dim]) for dim, kind in stated.items() if kind == "angle"}
    is_position = {dim: kind in ("position", "angle") for dim, kind in stated.items()}
    matrix, offsets = setpoints(_unwound(steps, turns, rotations), is_position)
    matrix[Rotations(quaternions=rotations.quaternions).rewritten_dims] = 0
    usual_kind = "velocity" if are_speeds(steps) else "force"
    are_integral, actions = integrating(steps), []
    for index in range(len(are_integral)):
        values = np.concatenate([each[:, index] for each in labels])
        kind = "integral" if are_integral[index] else usual_kind
        found = Action(kind, turn=turns.get(index, 0), usual=quaternions.get(index, ()))
        for dim in np.flatnonzero(matrix[:, index]).tolist():
            gain = float(matrix[dim, index])
            # A command that goes round several times cannot be told from a pose that wraps.
            if (turn := gain * rotations.turns.get(dim, 0)) == 0 or np.ptp(values) <= turn:
                found = replace(found, dim=dim, gain=gain, offset=float(offsets[index]), turn=turn or found.turn)
        actions.append(_action(steps, index, values, ends, stated.get(index), found))
    return Robot(actions, rotations)
