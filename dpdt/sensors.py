"""Describes what a policy senses besides the state, which a simulator must therefore provide."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import torch

from dpdt.data.frames import checked_image
from dpdt.envs.sensing import Senses
from dpdt.policy.policy import Policy
from dpdt.policy.transforms import IMAGE, Step, apply, image_transforms


def cameras_of(policy: Policy) -> list[str]:
    return list(policy.spec.cameras.values())


class _Cameras:
    """Copies a policy's image transforms to the CPU, for simulators, which may run in other processes."""

    def __init__(self, policy: Policy) -> None:
        self.transforms, self.columns = deepcopy(image_transforms(policy)), policy.spec.cameras
        for transform in self.transforms:
            transform.args[0].cpu()  # type: ignore[attr-defined]

    @torch.no_grad()
    def __call__(self, state: np.ndarray, images: Mapping[str, Any], memory: Any, elapsed: int) -> tuple[dict, Any]:
        """Returns each camera's features, and the next memory. A refused camera gives NaN, which the actor refuses."""
        named = {IMAGE + camera: checked_image(f"the camera {camera}", image) for camera, image in images.items()}
        named["observations"], unused = np.asarray(state, np.float32), torch.empty(0)
        observation = {name: torch.tensor(np.array([values])) for name, values in named.items()}
        step = apply(self.transforms, Step(observation, unused, unused, unused, memory, elapsed))
        columns = {}
        for column, camera in self.columns.items():
            is_refused = any(rows for cause, rows in step.faults.items() if cause.startswith(f"the camera {camera} "))
            columns[column] = step.observation[column][0].numpy() + (np.nan if is_refused else 0)
        return columns, step.camera_memory


def senses_of(policy: Policy) -> Senses:
    spec = policy.spec
    return Senses(list(spec.sensors), cameras_of(policy), _Cameras(policy), spec.context, spec.execute)
