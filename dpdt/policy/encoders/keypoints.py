"""A small network that learns, with the policy, which places in an image matter."""

import math

from torch import Tensor, nn

from dpdt.policy.encoders.vision import centres

POINTS = 16


class Keypoints(nn.Module):
    output_dim = 2 * POINTS

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 16, 4, 2, 1), nn.GroupNorm(1, 16), nn.ReLU(),
            nn.Conv2d(16, 32, 4, 2, 1), nn.GroupNorm(1, 32), nn.ReLU(),
            nn.Conv2d(32, POINTS, 3, 1, 1),
        )  # fmt: skip

    def forward(self, pixels: Tensor) -> Tensor:
        """(..., 3 * side * side)"""
        side = math.isqrt(int(pixels.shape[-1]) // 3)
        maps = self.layers(pixels.reshape(-1, 3, side, side) - 0.5)
        # A centre lies within -1 and 1, and mostly near 0; a scaled state has a deviation of 1.
        return 3 * centres(maps.flatten(2).softmax(2).view_as(maps)).view(*pixels.shape[:-1], -1)
