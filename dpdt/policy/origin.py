"""A checkpoint uses these records to say how its policy came about. Every field has a default."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# The file of a checkpoint that holds these records, and the digest of its tensors.
MANIFEST = "checkpoint.json"


@dataclass(frozen=True)
class Adapted:
    name: str = "none"
    # Its evidence, in words.
    saw: str = "nothing"
    # Which mechanism it chose, if it has several.
    way: str = ""
    # The training task whose own prompt it took.
    task: str | None = None
    # How many values of the evidence's actions lay past the policy's bounds.
    clipped: int = 0
    # The training tasks, with weights, whose rewards are like the new task's.
    blend: Mapping[str, float] = field(default_factory=dict)
    # What the adaptation decided, in words for the user.
    notice: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Origin:
    method: str = ""
    seed: int = 0
    observation_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    # Steps a second, where the data or the suite says.
    rate: float | None = None
    # The fields of a `SuiteChoice`, which a bare GPU host cannot import.
    suite: Mapping[str, Any] = field(default_factory=lambda: {"name": "custom"})
    held_out: float = 0.25
    # Short digests of the episodes that training could use. A warm start is never evaluated on them.
    trained_on: tuple[str, ...] | None = None
    focus_steps: int | None = None
    adaptation: Adapted | None = None
    # Whether the layers were tuned after the training tasks' feature statistics were measured, which makes those stale.
    is_retuned: bool = False
    # By adaptation, the settings that the run was scored with. `Agent.adapt` starts from them.
    adapt_settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # What the data decided, and why.
    choices: tuple[str, ...] = ()
    # The resolved settings of each training stage.
    params: Mapping[str, Any] = field(default_factory=dict)
    teacher_params: Mapping[str, Any] | None = None
