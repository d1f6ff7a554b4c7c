"""Holds a camera's images, one per step. They are read on demand, so an episode of any length fits in memory."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dpdt.controller import depth_as_rgb, is_depth
from dpdt.errors import DpdtError
from dpdt.limits import IMAGE_PIXELS, check_limit

BLOCK_VALUES = 2**23


def checked_image(name: str, values: Any) -> np.ndarray:
    """Returns the image as uint8 of shape (height, width, 3). Float input may run from 0 to 1, or from 0 to 255."""
    image = np.asarray(values)
    if is_depth(name, image.shape) and image.dtype.kind in "iuf":
        return depth_as_rgb(image)
    if image.ndim == 3 and image.shape[-1] != 3 and image.shape[0] == 3:
        image = image.transpose(1, 2, 0)
    if image.ndim != 3 or image.shape[-1] != 3 or not image.size or image.dtype.kind not in "iuf":
        raise DpdtError(f"{name} must give RGB images of shape (height, width, 3), not {image.shape}")
    if image.dtype == np.uint8:
        return image
    low, high = image.min(), image.max()
    if not 0 <= low <= high <= 255:
        raise DpdtError(f"{name} holds values from {low:g} to {high:g}; an image's run from 0 to 1, or to 255")
    return np.rint(image * 255 if image.dtype.kind == "f" and high <= 1 else image).astype(np.uint8)


def decoded(content: bytes) -> np.ndarray:
    from PIL import Image

    return np.asarray(Image.open(io.BytesIO(content), formats=["PNG", "JPEG"]).convert("RGB"))


@dataclass(frozen=True, eq=False)
class Frames:
    """Gives a sequence of images that are read on demand. Iterate over it, or index it like an array."""

    read: Callable[[range], Iterator[np.ndarray]]
    rows: range
    # Returns a text that changes whenever the given rows' images may have; None where that cannot be known.
    version: Callable[[range], str] | None = None

    @staticmethod
    def of(name: str, array: Any, version: Callable[[], str] | None = None) -> Frames:
        """Wraps any array-like object that has a length and can be sliced."""
        if isinstance(array, Frames):
            return array
        count, *row = getattr(array, "shape", None) or (len(array), *np.shape(array[0]))
        check_limit(f"the size of an image of {name}", int(np.prod(row)) // 3, IMAGE_PIXELS)
        size = max(1, BLOCK_VALUES // max(1, int(np.prod(row))))

        def read(rows: range) -> Iterator[np.ndarray]:
            for first in rows[::size]:
                yield from (checked_image(name, each) for each in array[first : min(first + size, rows.stop)])

        return Frames(read, range(count), (lambda rows: f"{version()} {name} {rows}") if version else None)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[np.ndarray]:
        whole = range(self.rows.start, self.rows[-1] + 1) if self.rows else range(0)
        return (image for place, image in enumerate(self.read(whole)) if place % self.rows.step == 0)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return replace(self, rows=self.rows[index])
        return next(self.read(range(self.rows[index], self.rows[index] + 1)))

    def picked(self, places: np.ndarray) -> Frames:
        """Returns the images at these indices, which may repeat but must never decrease."""
        wanted = self.rows.start + self.rows.step * places

        def read(rows: range) -> Iterator[np.ndarray]:
            own = wanted[rows.start : rows.stop]
            if hasattr(self.read, "at"):
                yield from self.read.at(own)
            elif len(own):
                for count, image in zip(np.bincount(own - own[0]), self.read(range(own[0], own[-1] + 1)), strict=True):
                    yield from [image] * count

        version = self.version
        return Frames(
            read, range(len(places)), version and (lambda rows: f"{version(self.rows)} {wanted[rows].tolist()}")
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(list(self), dtype)
