"""An image encoder turns each camera's images into a column of features that the policy reads."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dpdt.data.columns import SIGHT
from dpdt.data.frames import checked_image
from dpdt.errors import DpdtError
from dpdt.policy.parts import Helper

IMAGES_A_PASS = 16
# An image is refused past this side in pixels, or this factor between its aspect ratio and training's.
LONGEST_SIDE, MOST_STRETCH = 16_384, 4
# The brightest byte of a black bar.
BAR = 8


def _shrinking(given: int, size: int, like: Tensor) -> Tensor:
    """Returns a (size, given) matrix that resizes by area averaging. A matrix gives the same result in ONNX."""
    edges, pixels = np.linspace(0, given, size + 1)[:, None], np.arange(given)
    shares = (np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)).clip(0)
    return torch.from_numpy((shares * size / given).astype(np.float32)).to(like.device)


def _without_bars(images: Tensor, stretch: float) -> Tensor:
    """Crops the black bars that openpi's clients add. `stretch` is height / width, divided by that in training."""
    axis = 1 if stretch > 1 else 2
    size = int(images.shape[axis])
    kept = int(size / max(stretch, 1 / stretch) + 1e-6)
    start = (size - kept) // 2
    # Sizes were rounded, so a bar's inner edge is unsure.
    if start < 3 or any(images.narrow(axis, first, start - 2).max() > BAR for first in (0, size - start + 2)):
        return images
    return images.narrow(axis, start, kept)


def centres(masses: Tensor) -> Tensor:
    """Returns each channel's centre of mass in [-1, 1]: (images, channels, side, side) to (images, 2 * channels)."""
    places = (2 * torch.arange(masses.shape[-1], device=masses.device) + 1) / masses.shape[-1] - 1
    rows, columns = masses.sum(3), masses.sum(2)
    return torch.cat([rows @ places, columns @ places], 1) / (rows.sum(2).repeat(1, 2) + 1e-6)


class ImageEncoder(Helper):
    """A subclass turns a camera's resized images into its column. `cameras` gives each camera's height and width."""

    def __init__(self, cameras: Mapping[str, Sequence[int]], size: int, **config: Any) -> None:
        super().__init__(cameras=dict(cameras), size=size, **config)
        self.cameras, self.size = dict(cameras), size
        self.register_buffer("white", torch.tensor(255.0))

    @property
    def columns(self) -> dict[str, str]:
        """Maps each column's name to its camera."""
        return {SIGHT + camera: camera for camera in self.cameras}

    def resized(self, camera: str, images: Tensor) -> Tensor:
        """Converts (images, height, width, 3) bytes to (images, 3, size, size) floats in [0, 1]."""
        (height, width), trained = map(int, images.shape[1:3]), self.cameras[camera]
        stretch = height * trained[1] / (width * trained[0])
        if max(height, width) > LONGEST_SIDE or max(stretch, 1 / stretch) > MOST_STRETCH:
            raise DpdtError(
                f"the camera {camera} is {height} x {width}, but was {trained[0]} x {trained[1]} in training"
            )
        values = _without_bars(images, stretch).permute(0, 3, 1, 2) / self.get_buffer("white")
        if tuple(values.shape[2:]) == (self.size, self.size):
            return values
        rows, columns = (_shrinking(int(given), self.size, values) for given in values.shape[2:])
        return rows @ values @ columns.T

    def _passes(self, camera: str, images: Iterable[Any]) -> Iterable[Tensor]:
        checked = (checked_image(f"the camera {camera}", image) for image in images)
        while some := list(islice(checked, IMAGES_A_PASS)):
            yield self.resized(camera, torch.from_numpy(np.stack(some)).to(self.get_buffer("white").device))

    def resize_all(self, camera: str, images: Iterable[Any]) -> Tensor:
        return torch.cat(list(self._passes(camera, images))).cpu()

    @torch.no_grad()
    def look(self, camera: str, images: Iterable[Any]) -> np.ndarray:
        """Encodes a camera's images, and returns a row of features for each."""
        return torch.cat([self(camera, some) for some in self._passes(camera, images)]).cpu().numpy()
