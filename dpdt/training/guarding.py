"""Fits a trained policy's guard on the recorded episodes of its training tasks."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import torch

from dpdt.data.windows import TaskWindows
from dpdt.errors import DpdtError
from dpdt.policy.camera_check import CameraCheck
from dpdt.policy.encoders.vision import ImageEncoder
from dpdt.policy.guard import Guard
from dpdt.policy.policy import Policy

# The value of `guard.max_change`.
MaxChange = str | float | tuple[float, ...] | None
# How long an image may repeat. Where the data has no rate, it is taken to be a slow one.
FROZEN_SECONDS, SLOW_RATE = 0.75, 10
CAMERA_EPISODES, NAMES_LISTED = 24, 12


def declared_change(max_change: MaxChange, action_dim: int) -> list[float]:
    """Returns the declared limit for each action dimension, or an empty list if the user gave no numbers."""
    if max_change is None or isinstance(max_change, str):
        return []
    values = list(max_change) if isinstance(max_change, tuple) else [max_change] * action_dim
    if len(values) != action_dim:
        raise DpdtError(f"guard.max_change needs one number, or one for each of the {action_dim} action dimensions")
    return values


def _listed(texts: Iterable[str]) -> str:
    first, rest = np.split(np.array(list(texts)), [NAMES_LISTED])
    return ", ".join(first) + (f" and {len(rest)} more" if len(rest) else "")


def _notices(policy: Policy, guard: Guard, is_position: np.ndarray) -> list[str]:
    names = np.array(policy.origin.action_names or [f"action {dim}" for dim in range(len(is_position))])
    limits, is_shown = guard.max_change.numpy(), guard.pose_matrix.any(0).numpy()
    is_limited = np.isfinite(limits)
    notices = []
    if is_limited.any():
        changes = (f"{name} {limit:.3g}" for name, limit in zip(names[is_limited], limits[is_limited], strict=True))
        notices.append(f"the most that an action may change in a step: {_listed(changes)}")
    if not is_limited.all():
        notices.append(f"there is no limit on the change of {_listed(names[~is_limited])}; guard.max_change sets one")
    if (is_hidden := is_position & ~is_shown).any():
        notices.append(f"the policy reads no pose of {_listed(names[is_hidden])}, so its first action has no limit")
    return notices


def _camera_check(policy: Policy, encoder: ImageEncoder, data: Sequence[TaskWindows]) -> CameraCheck:
    patience = max(2, int(FROZEN_SECONDS * (policy.origin.rate or SLOW_RATE)))
    check = CameraCheck(list(encoder.cameras), encoder.size, policy.spec.observation_dim, patience)
    check.gain.copy_(policy.scaling.observation_gain[: len(check.gain)].cpu())
    for camera in encoder.cameras:
        episodes = []
        for task in data:
            each = list(zip(task.data.images[camera], np.split(task.observations, task.ends[:-1]), strict=True))
            episodes += each[:: -(-len(each) * len(data) // CAMERA_EPISODES)]
        check.fit(camera, episodes, partial(encoder.resize_all, camera))
    return check


@torch.no_grad()
def add_guard(policy: Policy, data: Sequence[TaskWindows], max_change: MaxChange) -> list[str]:
    """Fits a guard and any camera check, and attaches them to the policy. Returns notices for the user."""
    spec = policy.spec
    angles = [(action.turn, action.middle) for action in spec.actions] if policy.chunking.has_angles else []
    guard = Guard(spec.observation_dim, spec.action_dim, spec.numeric_dims, angles)
    guard.fit_states(data, spec, policy.scaling)
    # A position is limited even where the policy may not see it.
    is_position = np.array([action.is_position for action in spec.actions])
    if declared := declared_change(max_change, spec.action_dim):
        guard.max_change.copy_(torch.tensor(declared))
    else:
        guard.fit_limit(data, is_position, everywhere=max_change is not None)
    # A limit would turn one choice into another.
    guard.max_change[list(spec.choices)] = torch.inf
    notices = _notices(policy, guard, is_position)
    policy.guard = guard.to(policy.device)
    if encoder := policy.image_encoder:
        check = _camera_check(policy, encoder, data)
        for camera, weights, most in zip(check.cameras, check.colour_weights, check.most_motion, strict=True):
            if not weights.any():
                notices.append(f"the camera {camera} shows little colour, so BGR for RGB is not noticed")
            if most.isinf():
                notices.append(f"the camera {camera} does not show the robot move, so a freeze is not noticed")
        policy.camera_check = check.to(policy.device)
    return notices
