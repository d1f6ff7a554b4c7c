"""Transforms run before and after the network at each step. Python, the server and an ONNX file all use these lists.

A transform changes a `Step` in place, by tensor operations alone. It raises nothing: it marks the rows that it refuses.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from dpdt.policy.camera_check import FAULTS, CameraCheck
from dpdt.policy.encoders.vision import ImageEncoder
from dpdt.policy.guard import Guard
from dpdt.policy.policy import Policy

# The prefix of a camera's name in an observation.
IMAGE = "image_"
# In the data's standard deviations. With no guard, only a state that would overflow the network is refused.
OVERFLOW = 1e9
TOO_FAR = "the state is absurdly far from the training data; check its units and its order"
NO_ACTION = "the policy has no finite action for this step"


@dataclass
class Step:
    """Holds one step of several episodes, with a row for each, in the user's units."""

    # The sensed columns by name. A camera's may be given as its images, of bytes: (rows, height, width, 3).
    observation: dict[str, Tensor]
    is_first: Tensor
    # The previous step's state and action, which are ignored where `is_first`.
    previous_state: Tensor
    previous_action: Tensor
    camera_memory: Tensor | None = None
    # The number of steps since the cameras were last checked.
    elapsed: int = 1

    # The sensed columns side by side.
    state: Tensor = field(init=False)
    action: Tensor = field(init=False)
    distance: Tensor | None = None
    # Maps each cause, in words, to the rows that it refuses. A row's first cause is the one reported.
    faults: dict[str, Tensor] = field(default_factory=dict)

    @property
    def previous(self) -> Tensor:
        """Returns the previous step as `Windows.previous` does."""
        observations = self.previous_state[:, : self.observation["observations"].shape[-1]]
        return torch.where(self.is_first[:, None], torch.nan, torch.cat([self.previous_action, observations], -1))

    @property
    def is_refused(self) -> Tensor:
        return torch.stack(list(self.faults.values())).any(0)


Transform = Callable[[Step], None]


def resize_images(encoder: ImageEncoder, step: Step) -> None:
    for camera in encoder.cameras:
        step.observation[IMAGE + camera] = encoder.resized(camera, step.observation[IMAGE + camera])


def check_cameras(check: CameraCheck, step: Step) -> None:
    states, memories = step.observation["observations"], []
    memory = check.no_memory(len(states)) if step.camera_memory is None else step.camera_memory
    for camera in check.cameras:
        faults, kept = check(camera, step.observation[IMAGE + camera], states, memory, step.elapsed)
        step.faults |= {f"the camera {camera} {fault}": rows for fault, rows in zip(FAULTS, faults, strict=True)}
        memories.append(kept)
    step.camera_memory = torch.stack(memories, 1)


def encode_images(encoder: ImageEncoder, step: Step) -> None:
    for column, camera in encoder.columns.items():
        step.observation[column] = encoder(camera, step.observation.pop(IMAGE + camera))


def check_state(policy: Policy, step: Step) -> None:
    """Refuses bad states. These causes come first, since a bad state also looks like motion to the camera check."""
    spec, guard, faults = policy.spec, policy.guard, {}
    columns = {name: step.observation[name].reshape(len(step.is_first), -1) for name in spec.sensed}
    for name, values in columns.items():
        what = "the state" if name == "observations" else f"the column {name}"
        cause = (
            f"the camera {spec.cameras[name]} is faulty" if name in spec.cameras else f"{what} holds NaN or infinity"
        )
        faults[cause] = ~values.isfinite().all(1)
    step.state = torch.cat(list(columns.values()), 1)
    scaled = policy.scaling.observations(step.state)
    faults[TOO_FAR] = (scaled.abs() > OVERFLOW).any(1)
    if guard:
        faults[TOO_FAR] = faults[TOO_FAR] | guard.is_beyond(step.state, step.previous_state, step.is_first).any(1)
        step.distance = guard.distance(scaled)
    step.faults = faults | step.faults


def limit_change(guard: Guard, step: Step) -> None:
    """Limits the action's change. An episode starts from the pose, so a pose out of bounds returns gradually."""
    start = torch.where(guard.pose_matrix.any(0), step.observation["observations"] @ guard.pose_matrix, step.action)
    previous = torch.where(step.is_first[:, None], start, step.previous_action)
    step.action = guard.limited(step.action, previous)


def check_action(step: Step) -> None:
    step.faults[NO_ACTION] = ~step.action.isfinite().all(1)


def image_transforms(policy: Policy) -> list[Transform]:
    """Returns the input transforms for images. A simulator runs them itself, and sends only their result."""
    if (encoder := policy.image_encoder) is None:
        return []
    checks = [partial(check_cameras, check)] if (check := policy.camera_check) else []
    return [partial(resize_images, encoder), *checks, partial(encode_images, encoder)]


def input_transforms(policy: Policy, *, has_images: bool = True) -> list[Transform]:
    """Returns the transforms from an observation to the network's input. The network does its own normalisation."""
    return [*(image_transforms(policy) if has_images else []), partial(check_state, policy)]


def output_transforms(policy: Policy) -> list[Transform]:
    """Returns the transforms from the network's action, which is within the bounds, to the robot's command."""
    return [check_action, *([partial(limit_change, guard)] if (guard := policy.guard) else [])]


def apply(transforms: list[Transform], step: Step) -> Step:
    for transform in transforms:
        transform(step)
    return step
