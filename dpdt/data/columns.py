"""Declares the columns of a step, once. Readers, stores, windows, scaling, the actor and export iterate over them."""

from dataclasses import dataclass
from typing import Literal

from dpdt.controller import GOAL
from dpdt.plugins import register


@dataclass(frozen=True)
class Column:
    """Describes a column that holds one float32 vector per step, or one number with `vector=False`."""

    vector: bool = True
    # The fields of a user's file that hold it, besides one of its own name.
    fields: tuple[str, ...] = ()
    # A sensed column is known before the action: the policy reads it beside the state, and so needs it to act.
    sensed: bool = False
    # How a sensed column is normalised: to mean 0 and standard deviation 1 over the training tasks, or not at all.
    scaling: Literal["standard", "none"] = "standard"
    # The least kind of evidence in which an adaptation sees the column. A sensed column is in all evidence.
    shown_with: Literal["demonstrations", "nothing"] = "demonstrations"


COLUMNS: dict[str, Column] = {
    "observations": Column(sensed=True),
    "actions": Column(),
    "rewards": Column(vector=False),
}
# These are attributes of an episode, and each format has its own ways to find them. All others are `extras`.
CORE = tuple(COLUMNS)
# What the controller meant to do, where noise was added to it. Training clones this in the action's place.
COLUMNS["clean_actions"] = Column()
# 1 at the steps where a person had taken over from a policy.
COLUMNS["intervention"] = Column(vector=False)
# 1 at the intervention steps where the recording was never told the person's action.
ACTION_UNKNOWN = "action_unknown"
# An episode that lacks one of these has 0 at every step, so demonstrations and recordings can share a store.
MARKS = ("intervention", ACTION_UNKNOWN)
# How much an episode counts in training, where sources have weights. No reader looks for it.
SOURCE_WEIGHT = "source_weight"
# In training windows: the observations that the network reads, when noise is added only to its input.
AS_READ = "observations_as_read"
# Prefixes of a camera's column: an encoder's features or, in checkpoints of format 2, the shrunken image.
SIGHT, PIXELS = "sight_", "pixels_"
# How far a nudged camera or new lighting moves a feature. Training adds this much noise, so no policy relies on less.
SIGHT_NOISE = 0.1
_OF_CAMERAS = {SIGHT: Column(sensed=True, scaling="none"), PIXELS: Column(sensed=True, scaling="none")}
# What stores, windows and the actor derive from the columns.
RESERVED = (
    "terminations", "truncations", "episode_ends", "final_observations", "episode_numbers",
    "returns", "returns_to_go", "next_observations", "has_next", "mask", "weights", "length", "state", "action",
    "chunks", "chunk", "noise", "distance", "memory", AS_READ,
)  # fmt: skip


def register_column(name: str, column: Column) -> None:
    """Registers a plugin's column. Files that have the field are then stored with it, and windows hold it."""
    register("column", COLUMNS, name, column, reserved=RESERVED)


def column_of(name: str) -> Column:
    """Returns a column's declaration. An undeclared column is not sensed, and is shown to no adaptation."""
    if name == GOAL:
        return Column(sensed=True)
    return COLUMNS.get(name) or _OF_CAMERAS.get(name.partition("_")[0] + "_", Column(shown_with="nothing"))


def is_sensed(name: str) -> bool:
    return column_of(name).sensed


def in_demonstrations(name: str) -> bool:
    return is_sensed(name) or column_of(name).shown_with == "demonstrations"
