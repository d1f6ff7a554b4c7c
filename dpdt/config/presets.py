"""Named sizes. A preset sets these keys and leaves the rest of params.yaml alone."""

from collections.abc import Mapping
from typing import Any

from dpdt.errors import DpdtError, nearest_choice

NAMES = ("smoke", "quick", "gpt2", "paper")
_VALUES: dict[str, tuple[Any, Any, Any, Any]] = {
    "prompt_len":              (4,     30,        30,        30),
    "max_steps":               (12,    None,      None,      None),
    "data.episodes":           (3,     20,        20,        200),
    "data.expert_steps":       (8192,  3_000_000, 3_000_000, 10_000_000),
    "model.pretrained":        (False, True,      True,      True),
    "model.blocks":            (2,     2,         12,        12),
    "model.heads":             (2,     12,        12,        12),
    "model.width":             (32,    768,       768,       768),
    "model.context":           (2,     2,         2,         20),
    "model.io_hidden":         (32,    256,       256,       256),
    "model.past_actions":      (False, False,     False,     True),
    "train.teacher_steps":     (6,     550,       550,       50_000),
    "train.student_steps":     (4,     300,       300,       50_000),
    "rewards.reward_steps":    (20,    1500,      1500,      20_000),
    "rewards.dynamics_steps":  (10,    5000,      5000,      100_000),
    "rewards.coach_steps":     (2,     700,       700,       10_000),
    "batch.tasks":             (4,     6,         6,         8),
    "batch.windows":           (2,     16,        16,        16),
    "teachers.lr":             (0.01,  0.01,      0.01,      0.001),
    "teachers.lr_io":          (0.003, 0.003,     0.003,     0.0001),
    "student.lr_shared":       (0.003, 0.003,     0.003,     0.0001),
    "student.lr_factors":      (0.01,  0.01,      0.01,      0.0001),
    "student.lr_io":           (0.001, 0.001,     0.001,     0.0001),
    "adapt.align.steps":       (1,     5,         5,         5),
    "adapt.explore.episodes":  (2,     10,        6,         10),
    "adapt.finetune.episodes": (2,     5,         5,         5),
    "adapt.finetune.steps":    (2,     50,        30,        500),
    "adapt.finetune.windows":  (4,     32,        32,        32),
    "evaluate.episodes":       (1,     10,        2,         20),
    "suites.cheetah_vel.evidence_curve": ([], [1, 5], [], [1, 5]),
}  # fmt: skip
PRESETS = {name: {key: values[index] for key, values in _VALUES.items()} for index, name in enumerate(NAMES)}
# Keys that only `robot` sets: their value there, and the one that they get back when a project leaves it.
_ROBOT_ONLY: dict[str, tuple[Any, Any]] = {
    "model.head":              ("flow", "auto"),
    "model.chunk":             (16,     1),
    "model.execute":           (8,      1),
    "model.relative_actions":  (True,   False),
    "model.fourier_features":  (64,     0),
    "train.patience":          (5,      0),
    "train.most_passes":       (120,    None),
    "train.simplify_one_task": (True,   False),
    "batch.state_noise":       (0.06,   0.0),
    "rewards.imagine":         (False,  "auto"),
    "guard.enabled":           (True,   True),
    "guard.max_change":        ("data", None),
}  # fmt: skip
PRESETS["robot"] = PRESETS["quick"] | {key: value for key, (value, _) in _ROBOT_ONLY.items()} | {
    "prompt_len": 4, "model.pretrained": False, "model.blocks": 1, "model.heads": 4, "model.width": 96,
    "train.teacher_steps": 15_000, "train.student_steps": 15_000, "batch.tasks": 4, "batch.windows": 32,
    "model.io_hidden": 160, "teachers.lr_io": 0.002, "student.lr_io": 0.002, "evaluate.episodes": 100,
}  # fmt: skip
_LIGHT_ONLY: dict[str, tuple[Any, Any]] = {"model.fourier_features": (64, 0), "adapt.finetune.lr_io": (0.001, 0)}
PRESETS["light"] = PRESETS["quick"] | {key: value for key, (value, _) in _LIGHT_ONLY.items()} | {
    "prompt_len": 4, "model.pretrained": False, "model.blocks": 1, "model.heads": 4, "model.width": 96,
    "train.teacher_steps": 1500, "train.student_steps": 1500, "batch.tasks": 10, "student.lr_io": 0.002,
    "adapt.finetune.steps": 600, "adapt.finetune.windows": 64,
}  # fmt: skip


def preset_values(name: str) -> dict[str, Any]:
    if name.lower() not in PRESETS:
        raise DpdtError(f"there is no preset {name!r}; {nearest_choice(name, PRESETS)}")
    return dict(PRESETS[name.lower()])


def switched_to(name: str, flat_params: Mapping[str, Any]) -> dict[str, Any]:
    """The keys to set in params that now hold `flat_params`."""
    is_robot = all(flat_params.get(key) == _ROBOT_ONLY[key][0] for key in ("train.simplify_one_task", "model.head"))
    is_light = all(flat_params.get(key) == value for key, (value, _) in _LIGHT_ONLY.items())
    left = (_ROBOT_ONLY if is_robot else {}) | (_LIGHT_ONLY if is_light else {})
    return {key: usual for key, (_, usual) in left.items()} | preset_values(name)


def nearest_preset(flat_params: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The preset that params are closest to, and how they differ. A stored label could go stale."""
    changes = {
        name: {key: flat_params[key] for key, value in values.items() if flat_params.get(key, value) != value}
        for name, values in PRESETS.items()
    }
    return min(changes.items(), key=lambda item: len(item[1]))
