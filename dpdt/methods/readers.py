"""These networks give auxiliary losses on an image encoder's keypoints, since actions say too little of a scene."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from dpdt.data.windows import TaskWindows
from dpdt.policy.encoders.keypoints import POINTS
from dpdt.policy.layers import small_network

THUMBNAIL = 16
# The floor on the standard deviation of pixels in [0, 1], so that a still scene is not amplified.
LEAST_SPREAD = 0.005
# How far ahead states are forecast, in shares of an episode.
HORIZONS = (1 / 8, 1 / 4, 1 / 2, 1)


def _thumbnails(images: Tensor) -> Tensor:
    planes = images.flatten(0, -4).permute(0, 3, 1, 2).contiguous().float()
    return functional.adaptive_avg_pool2d(planes, THUMBNAIL).flatten(1) / 255


class Reader(nn.Module):
    """Trains one camera's keypoints: it embeds them for the policy, and reconstructs a thumbnail from them."""

    usual: Tensor
    spread: Tensor

    def __init__(self, samples: Sequence[np.ndarray], width: int) -> None:
        super().__init__()
        self.embed, self.task = nn.Linear(2 * POINTS, width), nn.Embedding(len(samples), 2 * POINTS)
        self.draw = nn.Sequential(small_network(4 * POINTS, 256, 256), nn.GELU(), nn.Linear(256, 3 * THUMBNAIL**2))
        small = [torch.cat([_thumbnails(some) for some in torch.from_numpy(each).split(64)]) for each in samples]
        self.register_buffer("usual", torch.stack([each.mean(0) for each in small]))
        self.register_buffer("spread", torch.stack([(each - each.mean(0)).std() for each in small]).clamp(LEAST_SPREAD))

    def miss(self, points: Tensor, images: Tensor, tasks: Tensor) -> Tensor:
        """Returns the loss of reconstructing, from the keypoints, how an image differs from the task's mean scene."""
        tasks = tasks.repeat_interleave(images.shape[1])
        goal = (_thumbnails(images) - self.usual[tasks]) / self.spread[tasks, None]
        return functional.huber_loss(self.draw(torch.cat([points, self.task(tasks)], 1)), goal, delta=2) * 2


class Forecast(nn.Module):
    """Predicts later states from the keypoints alone, since the next actions mostly follow from the present motion."""

    usual: Tensor
    gain: Tensor

    def __init__(self, data: Sequence[TaskWindows], is_read: Tensor, cameras: int) -> None:
        super().__init__()
        spread = torch.from_numpy(np.mean([task.deviation for task in data], 0)).float()
        self.register_buffer("usual", torch.from_numpy(np.stack([task.observations.mean(0) for task in data])))
        self.register_buffer("gain", torch.where(is_read & (spread > 0), 1 / spread, 0))
        self.task, inputs = nn.Embedding(len(data), 2 * POINTS), 2 * POINTS * (cameras + 1)
        self.layers = nn.Sequential(
            small_network(inputs, 256, 256), nn.GELU(), nn.Linear(256, len(HORIZONS) * len(spread))
        )

    def miss(self, points: Sequence[Tensor], later: Tensor, tasks: Tensor) -> Tensor:
        tasks = tasks.repeat_interleave(later.shape[1])
        goal = (later.flatten(0, 1) - self.usual[tasks, None]) * self.gain
        misses = (self.layers(torch.cat([*points, self.task(tasks)], 1)).view_as(goal) - goal).abs().mean((0, 1))
        return (misses * (self.gain > 0)).sum() / (self.gain > 0).sum().clamp(min=1)
