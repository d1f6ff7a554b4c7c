"""The image encoder runs the first layers of a ResNet for each camera, and then finds keypoints by spatial softmax."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dpdt.data.columns import SIGHT_NOISE
from dpdt.policy.encoders.resnet import ResNet
from dpdt.policy.encoders.vision import ImageEncoder, centres

CHANNELS, POINTS, SHARPNESS = 32, 32, 2
# The stem's stride when no stage follows. It skips what pooling would drop, and so takes a quarter of the time.
LONE_STRIDE = 4
# ImageNet's pixel mean and standard deviation, averaged over the colours.
GREY, SPREAD = 0.45, 0.226
# The least noise variance assumed in any direction, as a share of the keypoints' mean variance.
LEAST_NOISE = 1e-4
# The largest standard deviation that a feature may have.
MOST_SPREAD = 3


class View(nn.Module):
    """Turns one camera's images into features."""

    mean: Tensor
    axes: Tensor

    def __init__(self, network: Mapping[str, Any], features: int) -> None:
        super().__init__()
        stem, blocks = network["stem"], network["blocks"]
        self.resnet = ResNet(stem if blocks else [*stem[:3], LONE_STRIDE], blocks)
        self.narrow = nn.Conv2d(blocks[-1][0][-1][1] if blocks else stem[1], CHANNELS, 1)
        self.mix = nn.Sequential(nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1), nn.GroupNorm(1, CHANNELS), nn.ReLU())
        self.score = nn.Conv2d(CHANNELS, POINTS, 1)
        # Each channel is normalised over one image, so that a small object stands out in any light.
        self.narrow_norm, self.score_norm = nn.GroupNorm(CHANNELS, CHANNELS), nn.GroupNorm(POINTS, POINTS)
        self.register_buffer("mean", torch.zeros(2 * POINTS))
        self.register_buffer("axes", torch.zeros(2 * POINTS, features))

    def points(self, images: Tensor) -> Tensor:
        """Returns spatial-softmax keypoints, (images, 2 * POINTS), with a standard deviation near 1."""
        resnet = self.resnet
        maps = resnet(images)[-1] if resnet.blocks else resnet.stem((images - GREY).div_(SPREAD)).relu_()
        # Convolutions are fastest with the channels last, and these norms with them first.
        maps = self.narrow_norm(self.narrow(maps).contiguous()).relu()
        maps = maps.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        scores = self.score_norm(self.score(maps + self.mix(maps)).contiguous()).float()
        with torch.autocast(images.device.type, enabled=False):
            return 3 * centres((SHARPNESS * scores).flatten(2).softmax(2).view_as(scores))

    def forward(self, images: Tensor) -> Tensor:
        return (self.points(images) - self.mean) @ self.axes

    @torch.no_grad()
    def fit_axes(self, tasks: Sequence[Tensor], disturbed: Tensor) -> None:
        """Finds the directions in which a task's images vary most, relative to how far augmentation moves them.

        A shift moves all keypoints alike, so the directions mostly describe their relative positions. Each direction is
        scaled so that augmentation moves it by at most SIGHT_NOISE.
        """
        points = torch.cat(list(tasks))
        noise = (disturbed - points).cpu().double()
        # The prompt already tells tasks apart.
        signal = torch.cov(torch.cat([each - each.mean(0) for each in tasks]).cpu().double().T, correction=0)
        floor = LEAST_NOISE * signal.diag().mean().clamp(min=LEAST_NOISE) * torch.eye(len(signal))
        whitening = torch.linalg.inv(torch.linalg.cholesky(noise.T @ noise / len(noise) + floor))
        ratios, directions = torch.linalg.eigh(whitening @ signal @ whitening.T)
        gains = SIGHT_NOISE / (1 + ratios.clamp(min=0) * (SIGHT_NOISE / MOST_SPREAD) ** 2).sqrt()
        kept = (whitening.T @ directions * gains).flip(1)[:, : self.axes.shape[1]]
        self.mean.copy_(points.mean(0))
        self.axes[:, : kept.shape[1]] = kept.to(self.axes)


class KeypointEncoder(ImageEncoder):
    """Encodes each camera with its own `View`. `network` holds the arguments of `ResNet`."""

    def __init__(self, cameras: Mapping[str, Sequence[int]], size: int, features: int, network: dict[str, Any]) -> None:
        super().__init__(cameras, size, features=features, network=network)
        self.views = nn.ModuleList(View(network, features) for _ in cameras)

    def view(self, camera: str) -> View:
        view = self.views[list(self.cameras).index(camera)]
        assert isinstance(view, View)
        return view

    def forward(self, camera: str, resized: Tensor) -> Tensor:
        return self.view(camera)(resized)
