"""Checkpoints of format 2 hold these two encoders. They still run, but training no longer makes them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dpdt.data.columns import PIXELS, SIGHT
from dpdt.policy.encoders.resnet import ResNet
from dpdt.policy.encoders.vision import ImageEncoder, centres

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
