"""Brings the manifests and tensors of checkpoints that earlier releases wrote to the current format."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dpdt.policy.guard import JUMP, ROOM, margins
from dpdt.policy.origin import Origin
from dpdt.policy.parts import Part
from dpdt.policy.policy import Policy
from dpdt.policy.spec import ModelSpec


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    about = dict(old["about"])
    params = about.get("params", {})
    known = {key: params[key] for key in ("suite", "held_out", "focus_steps") if key in params}
    adapted = {} if old["adapted"] is None else {"adapted": {"kind": "Fixed", "config": old["adapted"]}}
    return {key: old[key] for key in ("format_version", "spec", "tasks", "tensors_sha256")} | {
        "backbone_stored": old["backbone"]["stored"],
        "pretrained": old["backbone"]["pretrained"],
        "parts": {"conditioner": old["conditioner"], **adapted},
        "origin": known | {key: value for key, value in about.items() if key in Origin.__dataclass_fields__},
    }


def _from_format_2(old: dict[str, Any]) -> dict[str, Any]:
    renamed = {"Eyes": "FrozenEncoder", "ImaginingCoach": "ModelBasedPolicy"}
    parts = {name: part | {"kind": renamed.get(part["kind"], part["kind"])} for name, part in old["parts"].items()}
    spec = ModelSpec(**old["spec"])
    if "guard" in parts and parts["guard"]["kind"] == "Guard":
        config = {"observation_dim": spec.observation_dim, "action_dim": spec.action_dim, "dims": spec.numeric_dims}
        parts["guard"]["config"] = config
    return old | {"parts": parts, "spec": old["spec"] | {"state_change": bool(spec.fourier_features)}}


def _attributes(fields: dict[str, Any]) -> dict[str, str | None]:
    """Maps each part's stored attribute to its attribute now, or to None if the part is no longer used."""
    # Release 0.3 gave improved policies a failure alarm, on which no action depended.
    now = {"FrozenEncoder": "image_encoder", "ModelBasedPolicy": "planner"} | dict.fromkeys({"Alarm"} - set(Part.kinds))
    return {name: now.get(part["kind"], name) for name, part in fields.get("parts", {}).items()}


def _upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    for migrate in (_from_format_1, _from_format_2)[stored["format_version"] - 1 :]:
        stored = migrate(stored)
    return stored


def current_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    fields = _upgraded(stored)
    return fields | {"parts": {now: fields["parts"][name] for name, now in _attributes(fields).items() if now}}


def _guard_from_format_2(policy: Policy, tensors: dict[str, Tensor], *, limits_change: bool) -> None:
    """Migrates a format 2 guard. It covered camera features, refused nothing, and knew only relative actions' pose."""
    guard = policy.guard
    assert guard is not None
    del tensors["guard.first_action"]
    poses, change = tensors.get("chunking.pose_matrix", guard.pose_matrix), tensors["guard.max_change"]
    low, high = tensors["guard.state_range"][:, guard.dims]
    is_pose = functional.pad(poses.any(1), (0, len(low) - len(poses)))
    is_seen, jumps = tensors["scaling.observation_gain"][guard.dims] != 0, JUMP / ROOM * poses @ change
    migrated = {
        "landmarks": tensors["guard.landmarks"][:, guard.dims],
        "state_range": torch.stack([low, high]),
        "margin": torch.where(is_seen, margins(low, high, is_pose), torch.inf),
        "max_jump": torch.where(jumps > 0, jumps, torch.inf),
        "max_change": change if limits_change else guard.max_change,
        "pose_matrix": poses,
    }
    tensors |= {f"guard.{name}": value for name, value in migrated.items()}


def current_tensors(stored: dict[str, Any], policy: Policy, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Returns the tensors under today's names. `stored` is the manifest as it was written."""
    version, owners = stored["format_version"], _attributes(_upgraded(stored))
    owners |= {"lifting": "state_encoder"} if version < 3 else {}
    owners |= {"head": "head.layers"} if version == 1 else {}
    renamed = {}
    for name, value in tensors.items():
        owner, dot, rest = name.partition(".")
        if now := owners.get(owner, owner):
            renamed[now + dot + rest] = value
    if version < 3 and "chunking.pose_matrix" in renamed:
        renamed["chunking.pose_offset"] = policy.chunking.pose_offset
    if version == 1 and (adapted := policy.origin.adaptation) and adapted.task:
        policy.aim = float(renamed["scaling.task_targets"][policy.tasks.index(adapted.task)])
    if "guard.first_action" in renamed:
        _guard_from_format_2(policy, renamed, limits_change=stored["parts"]["guard"]["config"]["limits_change"])
    return renamed
