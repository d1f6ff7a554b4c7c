"""Checkpoints of format 2 may hold these parts. They still act and adapt, but training no longer makes them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from dpdt.data.columns import PIXELS, SIGHT
from dpdt.data.scaling import Scaling
from dpdt.data.windows import Windows
from dpdt.policy.chunking import Chunking
from dpdt.policy.encoders.resnet import ResNet
from dpdt.policy.encoders.vision import ImageEncoder, centres
from dpdt.policy.policy import Policy
from dpdt.policy.spec import ModelSpec
from dpdt.policy.state_encoder import StateEncoder

POINTS = 16


class _View(nn.Module):
    """Locates where each channel differs from a camera's usual scene, and projects onto the principal components."""

    mean: Tensor
    axes: Tensor

    def __init__(self, levels: Sequence[Tensor], features: int) -> None:
        super().__init__()
        for number, maps in enumerate(levels):
            self.register_buffer(f"background_{number}", torch.zeros_like(maps[0]))
        self.register_buffer("mean", torch.zeros(2 * sum(maps.shape[1] for maps in levels)))
        self.register_buffer("axes", torch.zeros(len(self.mean), features))

    def places(self, levels: Sequence[Tensor]) -> Tensor:
        return torch.cat(
            [centres((maps - self.get_buffer(f"background_{n}")).abs()) for n, maps in enumerate(levels)], 1
        )

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        return (self.places(levels) - self.mean) @ self.axes


class FrozenEncoder(ImageEncoder):
    """Encodes images with a frozen ResNet. With no `network`, it gives the shrunken image, for `PixelKeypoints`."""

    def __init__(
        self, cameras: Mapping[str, Sequence[int]], size: int, features: int, network: dict[str, Any] | None
    ) -> None:
        super().__init__(cameras, size, features=features, network=network)
        self.network = ResNet(**network).requires_grad_(False) if network else None
        levels = self.network(torch.zeros(1, 3, size, size)) if self.network else []
        self.views = nn.ModuleList(_View(levels, features) for _ in cameras if levels)

    @property
    def columns(self) -> dict[str, str]:
        return {(SIGHT if self.network else PIXELS) + camera: camera for camera in self.cameras}

    def forward(self, camera: str, resized: Tensor) -> Tensor:
        if self.network is None:
            return resized.flatten(1)
        return self.views[list(self.cameras).index(camera)](self.network(resized))


class PixelKeypoints(nn.Module):
    output_dim = 2 * POINTS

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 16, 4, 2, 1), nn.GroupNorm(1, 16), nn.ReLU(),
            nn.Conv2d(16, 32, 4, 2, 1), nn.GroupNorm(1, 32), nn.ReLU(),
            nn.Conv2d(32, POINTS, 3, 1, 1),
        )  # fmt: skip

    def forward(self, pixels: Tensor) -> Tensor:
        """Returns the keypoints of flattened images of shape (..., 3 * side * side)."""
        side = math.isqrt(int(pixels.shape[-1]) // 3)
        maps = self.layers(pixels.reshape(-1, 3, side, side) - 0.5)
        # A centre lies within -1 and 1, and mostly near 0; a normalised state has a standard deviation of 1.
        return 3 * centres(maps.flatten(2).softmax(2).view_as(maps)).view(*pixels.shape[:-1], -1)


class _StateEncoder(StateEncoder):
    """Also appends the pose in an object's frame, Fourier features, and the keypoints of raw images."""

    frequencies: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        numbers = {name: shape for name, shape in spec.sensors.items() if not name.startswith(PIXELS)}
        super().__init__(replace(spec, sensors=numbers))
        self.whole, size = spec, self.spec.state_dim + len(spec.angle_dims) + 2 * bool(spec.object_pose)
        self.keypoints = nn.ModuleDict({name: PixelKeypoints() for name in spec.sensors if name not in numbers})
        points = PixelKeypoints.output_dim * len(self.keypoints)
        self.output_dim = size * (1 + spec.state_change) + 2 * spec.fourier_features + points
        if spec.fourier_features:
            self.register_buffer("frequencies", torch.zeros(size, spec.fourier_features))
            self.change_gain = torch.ones(size)

    def forward(self, states: Tensor, from_object: Tensor | None = None) -> Tensor:
        columns = self.whole.apart(states)
        numbers = self._unwrapped(torch.cat([columns[n].reshape(*states.shape[:-1], -1) for n in self.spec.sensed], -1))
        numbers = numbers if from_object is None else torch.cat([numbers, from_object], -1)
        parts = self._with_change(numbers)
        if self.spec.fourier_features:
            parts += [(phases := numbers @ self.frequencies).sin(), phases.cos()]
        return torch.cat([*parts, *(network(columns[name]) for name, network in self.keypoints.items())], -1)


class _Chunking(Chunking):
    """Encodes the first two action dimensions in the frame of an object, whose x, y and angle are `object_pose`."""

    reach: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.register_buffer("reach", torch.ones(()), persistent=bool(spec.object_pose))

    def _turned(self, vectors: Tensor, observations: Tensor, sense: int) -> Tensor:
        """Rotates (..., chunk, action) into the object's frame, or out of that frame if `sense` is -1."""
        if not self.spec.object_pose:
            return vectors
        angle = sense * observations[..., None, self.spec.object_pose[2], None]
        x, y, cos, sin = vectors[..., :1], vectors[..., 1:2], angle.cos(), angle.sin()
        return torch.cat([x * cos + y * sin, y * cos - x * sin, vectors[..., 2:]], -1)

    def from_object(self, observations: Tensor) -> Tensor | None:
        if not self.spec.object_pose:
            return None
        away = self.pose(observations)[..., :2] - torch.stack(
            [observations[..., dim] for dim in self.spec.object_pose[:2]], -1
        )
        return self._turned(away[..., None, :], observations, 1)[..., 0, :] / self.reach

    def _offsets(self, windows: Windows, scaling: Scaling) -> Tensor:
        return self._turned(super()._offsets(windows, scaling), windows.observations, 1)

    def to_user_units(self, outputs: Tensor, observations: Tensor, scaling: Scaling, previous: Tensor | None) -> Tensor:
        offsets = self._turned(outputs.unflatten(-1, self.mean.shape) * self.spread + self.mean, observations, -1)
        actions = scaling.to_user_units(offsets + self._origin(observations, scaling))
        return actions.clamp(scaling.action_low, scaling.action_high)


class _Policy(Policy):
    codecs = _StateEncoder, _Chunking
    chunking: _Chunking

    def _encoded(self, states: Tensor, windows: Windows) -> Tensor:
        return self.state_encoder(states, self.chunking.from_object(windows.observations))


def policy_class(spec: ModelSpec) -> type[Policy]:
    has_pixels = any(name.startswith(PIXELS) for name in spec.sensors)
    return _Policy if spec.fourier_features or spec.object_pose or has_pixels else Policy
