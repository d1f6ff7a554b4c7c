"""Detects a camera that is black, padded, frozen or has red and blue swapped, by comparison with training."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from dpdt.data.frames import Frames
from dpdt.policy.parts import Helper

IMAGES_AN_EPISODE, COLOUR_GRID = 12, 32
# Brightness runs from 0 to 1. A dead sensor's noise stays below the first, and padding below the second.
BLACK, PADDING = 0.1, 0.008
# The floor on the standard deviation of a pixel's red minus blue, so that a steady pixel cannot outweigh the rest.
LEAST_COLOUR_SPREAD = 0.05
# The motion, in standard deviations of the state, that any camera which sees the robot must show.
VISIBLE_MOTION = 0.25
# An image counts as noisy if more than this share of its values change in a step.
NOISY_SHARE = 0.5
FAULTS = (
    "is black",
    "has black bars that it never had in training; send the image without padding",
    "has red and blue swapped; send RGB and not BGR",
    "is frozen: its image has not changed while the robot moved",
)


def _brightest(images: Tensor) -> Tensor:
    """Returns the peak brightness, (images, 3), of the whole image, its top and bottom rows, and its side columns."""
    parts = images, images[:, :, [0, -1]], images[:, :, :, [0, -1]]
    return torch.stack([part.flatten(1).amax(1) for part in parts], 1)


def _redness(images: Tensor) -> Tensor:
    """Returns red minus blue on a coarse grid. Swapping red and blue changes the sign."""
    stride = -(-images.shape[-1] // COLOUR_GRID)
    return (images[:, 0] - images[:, 2])[:, ::stride, ::stride].flatten(1)


class CameraCheck(Helper):
    """Checks resized images for faults. `patience` is the number of steps for which an image may repeat."""

    # The first four have a row for each camera.
    least_brightness: Tensor
    colour_weights: Tensor
    least_colour: Tensor
    most_motion: Tensor
    gain: Tensor

    def __init__(self, cameras: Sequence[str], size: int, observation_dim: int, patience: int) -> None:
        super().__init__(cameras=list(cameras), size=size, observation_dim=observation_dim, patience=patience)
        self.cameras, self.patience = list(cameras), patience
        # For each camera: its last image, the state when that was new, and the steps since.
        self.layout = [3 * size**2, observation_dim, 1]
        for name, initial in {
            "least_brightness": torch.zeros(len(cameras), 3),
            "colour_weights": _redness(torch.zeros(len(cameras), 3, size, size)),
            "least_colour": -torch.ones(len(cameras)),
            "most_motion": torch.full([len(cameras)], torch.inf),
            "gain": torch.ones(observation_dim),
        }.items():
            self.register_buffer(name, initial)

    def no_memory(self, rows: int) -> Tensor:
        return self.gain.new_zeros(rows, len(self.cameras), sum(self.layout))

    def forward(self, camera: str, images: Tensor, states: Tensor, memory: Tensor, steps: int) -> tuple[list, Tensor]:
        """Returns which rows have each of FAULTS, and the camera's next memory. `steps` passed since the last call."""
        index = self.cameras.index(camera)
        last, anchor, count = memory[:, index].split(self.layout, 1)
        is_same = (images.flatten(1) - last).abs().amax(1, keepdim=True) == 0
        anchor, count = torch.where(is_same, anchor, states), (count + steps) * is_same
        is_dark = _brightest(images) < self.least_brightness[index]
        faults = [
            is_dark[:, 0],
            is_dark[:, 1] | is_dark[:, 2],
            _redness(images) @ self.colour_weights[index] < self.least_colour[index],
            (count[:, 0] >= self.patience) & (self._motion(states, anchor) > self.most_motion[index]),
        ]
        return faults, torch.cat([images.flatten(1), anchor, count], 1)

    def _motion(self, states: Tensor, earlier: Tensor) -> Tensor:
        return ((states - earlier) * self.gain).abs().amax(-1)

    def fit(
        self, camera: str, episodes: Sequence[tuple[Frames, np.ndarray]], resize: Callable[[Iterable], Tensor]
    ) -> None:
        """Fits one camera's thresholds to episodes of images and states, a few of which may themselves be faulty."""
        index, darkest, colours, unseen, seen = self.cameras.index(camera), [], [], [], [VISIBLE_MOTION]
        for frames, states in episodes:
            images = resize(frames[row] for row in range(0, len(frames), -(-len(frames) // IMAGES_AN_EPISODE)))
            darkest.append((brightness := _brightest(images)).amin(0))
            if (is_lit := brightness[:, 0] > BLACK).any():
                colours.append(_redness(images[is_lit]))
            # A robot is most likely to rest at an episode's ends.
            clips = [slice(2 * self.patience), slice(-2 * self.patience, None)]
            found = [self._motions(resize(frames[clip]), torch.from_numpy(states[clip])) for clip in clips]
            unseen.append(max(most for most, _ in found))
            seen += [least for _, least in found]
        usual = torch.stack(darkest).quantile(0.25, 0)
        self.least_brightness[index] = torch.minimum(usual / 4, torch.tensor([BLACK, PADDING, PADDING]))
        if colours:
            self._fit_colours(index, colours)
        # A camera that does not see the robot cannot be told from a frozen one.
        hidden = float(np.quantile(unseen, 0.7, method="lower"))
        self.most_motion[index] = torch.inf if hidden > VISIBLE_MOTION else max(2 * hidden, min(seen))

    def _motions(self, images: Tensor, states: Tensor) -> tuple[float, float]:
        """Returns the most motion that left the image unchanged for long, and the least during which it flickered.

        A real camera's noise changes much of the image, so the second value is near zero. A rendered scene has no
        noise, and hides motion of less than a pixel.
        """
        changed = (images[1:] != images[:-1]).flatten(1).float().mean(1)
        is_new, is_noisy = changed > 0, changed > NOISY_SHARE
        bounds, span = [0, *(is_new.nonzero()[:, 0] + 1).tolist(), len(images)], min(self.patience, len(is_new))
        runs = [self._motion(states[a:b], states[a]).max() for a, b in pairwise(bounds) if b - a > span]
        lively = [
            self._motion(states[first : first + self.patience + 1], states[first]).max()
            for first in range(len(images) - self.patience)
            if is_noisy[first : first + self.patience].float().mean() > 0.5
        ]
        return float(max(runs, default=0)), float(min(lively, default=VISIBLE_MOTION))

    def _fit_colours(self, index: int, episodes: Sequence[Tensor]) -> None:
        """Fits a linear score, about 1 in training and so -1 for swapped colours. Odd episodes only test the score."""
        fitted, every = torch.cat(list(episodes[::2])), torch.cat(list(episodes))
        weights = fitted.mean(0) / (fitted.var(0, correction=0) + LEAST_COLOUR_SPREAD**2)
        # A grey scene is the same either way.
        if fitted.mean(0).abs().max() > LEAST_COLOUR_SPREAD:
            self.colour_weights[index] = weights / (fitted @ weights).mean()
            lowest = float((every @ self.colour_weights[index]).min())
            self.least_colour[index] = min(-lowest / 2, 2 * lowest, -0.1)
